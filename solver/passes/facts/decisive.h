/* decisive.h: finds the tensors whose greatest values decide the answer, which `auto` never clips.
 */
#ifndef CAL_PASSES_FACTS_DECISIVE_H
#define CAL_PASSES_FACTS_DECISIVE_H

#include "solver/passes/parts/state.h"

/* Comes after `cal_find_masks`, which finds the logits. */
void cal_find_decisive(struct cal_solver *s);

#endif
