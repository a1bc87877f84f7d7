/* solve.h: the `solve` and `explain` messages, from their parameters to their answers. The daemon
 * and the command both answer through these, so they give the same bytes with a daemon or without.
 */
#ifndef CAL_PROTO_SOLVE_H
#define CAL_PROTO_SOLVE_H

#include "proto/pack.h"
#include "solver/plan/solution.h"

enum cal_solve_format {
    CAL_SOLVE_SOLUTION,
    CAL_SOLVE_MLIR,   /* one string */
    CAL_SOLVE_DOT,    /* one string */
    CAL_SOLVE_SLICES, /* the axes and blocks among the needs */
    CAL_SOLVE_NEEDS,
    CAL_SOLVE_BRIEF,
    CAL_SOLVE_PREDICTED, /* that part of the solution alone */
};
#define CAL_FORMAT_WORDS "json mlir dot slices needs brief predicted"

/* All of it points into the parameters, so there is nothing to free. */
struct cal_solve_request {
    struct cal_text run;     /* absent in a solve without a daemon */
    struct cal_text attempt; /* absent for the current one */
    struct cal_span steps;   /* CAL_SPAN_EMPTY for the default */
    struct cal_text tensor;  /* to explain */
    enum cal_solve_format format;
    struct cal_method method;
    const msgpack_object *target, *overrides; /* each may be NULL */
    double floor_db;                          /* NaN for the target's */
    double goal_db, correction_db;            /* the first is NaN for the target's */
    const msgpack_object *avx2_safe, *embeddings,
        *rewrites;          /* booleans, or NULL for the target's */
    double bits_per_weight; /* or 0 */
    enum cal_weight_rounding rounding;
    bool kv_cache, requantize, rescales, any_target;
};

/* Verifies and reads the keys that docs/solver.md lists, all optional. */
int cal_solve_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err);

/* The same for a solve in the caller's process, which refuses a run and its steps. */
int cal_local_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err);

/* A problem with all that it points to. A zeroed one is empty, and it must not be moved. */
struct cal_question {
    struct cal_arena arena;
    struct cal_graph graph; /* unless the caller brings one */
    struct cal_target target;
    struct cal_problem problem;
};

/* The problem borrows all the arguments. `graph`, `read` and `window` may be NULL: without a
 * `graph` it lists the window's tensors, and `read` is `graph` if that was read before. */
int cal_question_read(struct cal_question *question, const struct cal_solve_request *request,
                      const msgpack_object *graph, const struct cal_graph *read,
                      const struct cal_window *window, struct cal_error *err);
void cal_question_fini(struct cal_question *question);

/* Adds the lists `targets`, `methods` and `formats`, each with its default first; and
 * `mixing_targets`, those that take `bits_per_weight`. */
void cal_choices_pack(struct cal_record *record);

/* Verifies all of a graph, so that it can be stored as it was sent. */
int cal_graph_check(const msgpack_object *graph, struct cal_error *err);

/* Solves, and appends the solution to `out`. Without a `graph` each tensor of the window is solved
 * alone; without a `window` the ranges and weights are those in the graph.
 * On CAL_EUNSOLVABLE it appends an array of {"tensor", "cause"}, one for each tensor at fault, and
 * on any other failure nothing. */
int cal_solve_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                     const struct cal_window *window, struct cal_buffer *out,
                     struct cal_error *err);

/* The same, but appends the solution's entry for the request's `tensor`, with an "explanation".
 * Fails with CAL_ENOTFOUND if there is no such tensor. */
int cal_explain_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                       const struct cal_window *window, struct cal_buffer *out,
                       struct cal_error *err);

#endif
