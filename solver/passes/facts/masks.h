/* masks.h: keeps attention masks, and the scores that they were added to, in float.
 * A range that holds a mask's value flattens the real scores. One that leaves it out saturates a
 * masked score at the least real one, so that it is no longer masked. */
#ifndef CAL_PASSES_FACTS_MASKS_H
#define CAL_PASSES_FACTS_MASKS_H

#include "solver/passes/parts/state.h"

void cal_find_masks(struct cal_solver *s);

/* Whether a tensor reaches as low as only a mask does. */
bool cal_is_surely_masked(const struct cal_facts *facts);

#endif
