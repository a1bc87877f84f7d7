/* missing_data.h: says what a tensor lacks: observations, finite values or a shard. */
#ifndef CAL_PASSES_FACTS_MISSING_DATA_H
#define CAL_PASSES_FACTS_MISSING_DATA_H

#include "solver/passes/parts/state.h"

/* Gives false if the tensor lacks the data for a type. That is its fault, unless it was only ever
 * empty and may stay in float. */
bool cal_require_data(struct cal_solver *s, uint32_t tensor);

#endif
