/* attention.h: keeps in float the product that weighs values by a softmax's result.
 * A row of n weights has a mean of 1/n, so past a few hundred most of them round to 0. Those errors
 * all have one sign and add up in the product, which the weights' own signal-to-noise ratio does
 * not show. Nor do the calibration data, if rows get longer in use. */
#ifndef CAL_PASSES_FACTS_ATTENTION_H
#define CAL_PASSES_FACTS_ATTENTION_H

#include "solver/passes/parts/state.h"

void cal_find_attention(struct cal_solver *s);

#endif
