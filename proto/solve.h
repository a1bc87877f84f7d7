/* solve.h: the `solve` message, from its parameters to its answer. The daemon and the command
 * both answer through it, so a solve gives the same bytes with a daemon and without. */
#ifndef CAL_PROTO_SOLVE_H
#define CAL_PROTO_SOLVE_H

#include <msgpack.h>

#include "solver/base/buffer.h"
#include "solver/methods/methods.h"
#include "solver/steps/window.h"
#include "solver/targets/target.h"

/* All of it points into the parameters, so there is nothing to free. */
struct cal_solve_request {
    struct cal_text run;   /* absent in a solve without a daemon */
    struct cal_span steps; /* CAL_SPAN_EMPTY for the default */
    const struct cal_target *target;
    struct cal_method method;
};

/* Reads the keys `run`, `steps`, `target` and `method`, all optional. */
int cal_solve_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err);

/* Verifies all of a graph, so that it can be stored as it was sent. */
int cal_graph_check(const msgpack_object *graph, struct cal_error *err);

/* Solves, and appends the solution to `out`. Without a `graph` each tensor of the window is solved
 * alone; without a `window` the ranges and weights are those in the graph.
 * On CAL_EUNSOLVABLE it appends an array of {"tensor", "cause"}, one for each tensor at fault, and
 * on any other failure nothing. */
int cal_solve_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                     const struct cal_window *window, struct cal_buffer *out,
                     struct cal_error *err);

#endif
