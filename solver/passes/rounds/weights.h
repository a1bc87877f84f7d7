/* weights.h: gives each use of a weight a type, and then each constant that of its uses. */
#ifndef CAL_PASSES_ROUNDS_WEIGHTS_H
#define CAL_PASSES_ROUNDS_WEIGHTS_H

#include "solver/passes/parts/state.h"

void cal_solve_weights(struct cal_solver *s);

#endif
