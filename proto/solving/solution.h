/* solution.h: the one encoding of a solution, which docs/solver.md describes. */
#ifndef CAL_PROTO_SOLUTION_H
#define CAL_PROTO_SOLUTION_H

#include "proto/pack.h"
#include "solver/plan/solution.h"

/* The brief form has the number of a type's scales in their place, if there are several. */
void cal_solution_pack(const struct cal_solution *solution, bool brief, struct cal_buffer *out);

/* The solution's `predicted`. Only a graph with ops has one. */
void cal_prediction_pack(const struct cal_prediction *predicted, struct cal_buffer *out);

/* The entry of the tensor that the solution explains, with its uses and its sentences. */
void cal_explanation_pack(const struct cal_solution *solution, uint32_t tensor,
                          struct cal_buffer *out);

/* After CAL_EUNSOLVABLE: an array of {"tensor", "cause"}. */
void cal_faults_pack(const struct cal_solution *solution, struct cal_buffer *out);

void cal_axes_pack(struct cal_buffer *out, struct cal_axes axes);

/* Verifies and reads what a program acts on: types, ranges, the graph's fingerprint and the number
 * of rewrites. Unknown keys are passed over, so that a newer daemon may add some. `out` starts
 * empty, and is for `cal_solution_fini` whatever the result. */
int cal_solution_read(const msgpack_object *map, struct cal_solution *out, struct cal_error *err);

#endif
