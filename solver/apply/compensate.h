/* compensate.h: rounding in which each column makes up for the errors of those before it. */
#ifndef CAL_APPLY_COMPENSATE_H
#define CAL_APPLY_COMPENSATE_H

#include "solver/apply/matrix.h"

/* Sets the tile's codes, within the pair limit, and what its float weights absorb. The layer's
 * inputs must be factored. `errors` has room for the widest block of each row. */
void cal_round_compensated(struct cal_tile *tile, float *errors);

#endif
