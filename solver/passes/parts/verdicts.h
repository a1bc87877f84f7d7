/* verdicts.h: what a step does where it finds no type. Each keeps the first reason that it is
 * given. */
#ifndef CAL_PASSES_PARTS_VERDICTS_H
#define CAL_PASSES_PARTS_VERDICTS_H

#include "solver/passes/parts/state.h"

/* Each sends to float or, for an integer-only target, refuses. */
void cal_bar_tensor(struct cal_solver *s, uint32_t tensor, const char *why);
void cal_bar_op(struct cal_solver *s, uint32_t op, const char *why);

/* A fault fails the solve if it is found in the last round, and a refusal in any case. */
void cal_fault(struct cal_solver *s, uint32_t tensor, const char *why);
void cal_refuse(struct cal_solver *s, uint32_t tensor, const char *why);

#endif
