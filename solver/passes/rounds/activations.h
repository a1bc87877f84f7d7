/* activations.h: gives each cluster the first candidate that serves all of its members. */
#ifndef CAL_PASSES_ROUNDS_ACTIVATIONS_H
#define CAL_PASSES_ROUNDS_ACTIVATIONS_H

#include "solver/passes/parts/state.h"

void cal_solve_activations(struct cal_solver *s);

#endif
