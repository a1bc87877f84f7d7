/* stored_weights.h: ops that are in float from the start, and whose weights can still be codes. */
#ifndef CAL_PASSES_FACTS_STORED_WEIGHTS_H
#define CAL_PASSES_FACTS_STORED_WEIGHTS_H

#include "solver/passes/parts/state.h"

void cal_find_stored_weights(struct cal_solver *s);

#endif
