/* poles.h: keeps in float what is divided by, or of which the logarithm is taken.
 * A small value that rounds to 0 there gives an infinity, however good its tensor's
 * signal-to-noise ratio is. */
#ifndef CAL_PASSES_FACTS_POLES_H
#define CAL_PASSES_FACTS_POLES_H

#include "solver/passes/parts/state.h"

void cal_find_poles(struct cal_solver *s);

#endif
