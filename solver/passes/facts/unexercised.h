/* unexercised.h: finds what never varied in calibration, such as a state that was always zero.
 * Its range is no evidence of what it will hold in use. */
#ifndef CAL_PASSES_FACTS_UNEXERCISED_H
#define CAL_PASSES_FACTS_UNEXERCISED_H

#include "solver/passes/parts/state.h"

void cal_find_unexercised(struct cal_solver *s);

#endif
