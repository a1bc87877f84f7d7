/* solution.h: the msgpack form of a solution, which docs/solver.md describes. */
#ifndef CAL_PROTO_SOLUTION_H
#define CAL_PROTO_SOLUTION_H

#include "solver/base/buffer.h"
#include "solver/solve/solver.h"

/* What stands for the text, scales and zero points of a type that has several. */
enum cal_channel_detail { CAL_CHANNELS_LISTED, CAL_CHANNELS_COUNTED, CAL_CHANNELS_NIL };

void cal_solution_pack(const struct cal_solver *solver, enum cal_channel_detail detail,
                       bool with_rescales, struct cal_buffer *out);

/* One tensor's entry of a solution, with its name and the reasons for its type. */
void cal_explanation_pack(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out);

/* After `cal_solver_prepare`: the slices with which to observe each constant. */
void cal_wanted_slices_pack(struct cal_solver *solver, struct cal_buffer *out);

/* After CAL_EUNSOLVABLE: an array of {"tensor", "cause"}. */
void cal_faults_pack(const struct cal_solver *solver, struct cal_buffer *out);

#endif
