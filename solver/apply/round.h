/* round.h: the roundings that need no inputs. Each keeps the matrix's pair limit. */
#ifndef CAL_APPLY_ROUND_H
#define CAL_APPLY_ROUND_H

#include "solver/apply/matrix.h"

/* Sets the tile's codes. */
void cal_round_nearest(struct cal_tile *tile);

/* Does so again for one row. `room` has two floats for each column. */
void cal_round_row_nearest(struct cal_tile *tile, size_t r, float *room);

/* After the nearest codes, moves a few weights to their second nearest code, until the errors of
 * each kernel add up to at most half a step. `errors` has room for a kernel of each row. */
void cal_round_balance(struct cal_tile *tile, float *errors);

#endif
