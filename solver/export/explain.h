/* explain.h: says in plain words why a tensor has its type. */
#ifndef CAL_EXPLAIN_H
#define CAL_EXPLAIN_H

#include "solver/base/buffer.h"
#include "solver/solve/solver.h"

/* Appends sentences, each closed by a NUL, about a tensor of a solve that succeeded. */
void cal_explain(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out);

#endif
