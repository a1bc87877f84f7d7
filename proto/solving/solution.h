/* solution.h: the msgpack form of a solution, which docs/solver.md describes. */
#ifndef CAL_PROTO_SOLUTION_H
#define CAL_PROTO_SOLUTION_H

#include "proto/solving/entry.h"

void cal_solution_pack(const struct cal_solver *solver, enum cal_channel_detail detail,
                       bool with_rescales, struct cal_buffer *out);

/* After `cal_solver_prepare`: the slices with which to observe each constant. */
void cal_wanted_slices_pack(struct cal_solver *solver, struct cal_buffer *out);

/* After CAL_EUNSOLVABLE: an array of {"tensor", "cause"}. */
void cal_faults_pack(const struct cal_solver *solver, struct cal_buffer *out);

#endif
