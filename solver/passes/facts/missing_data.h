/* missing_data.h: says what a tensor lacks: observations, finite values or a shard. */
#ifndef CAL_PASSES_FACTS_MISSING_DATA_H
#define CAL_PASSES_FACTS_MISSING_DATA_H

#include "solver/passes/parts/state.h"

/* Faults the tensor, and gives false, if it lacks the data for a type. */
bool cal_require_data(struct cal_solver *s, uint32_t tensor);

#endif
