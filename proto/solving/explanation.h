/* explanation.h: the msgpack form of the answer to `explain`. */
#ifndef CAL_PROTO_EXPLANATION_H
#define CAL_PROTO_EXPLANATION_H

#include "solver/base/buffer.h"
#include "solver/solve/solver.h"

/* One tensor's entry of a solution, with its name and the reasons for its type. */
void cal_explanation_pack(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out);

#endif
