/* scales.h: finds symmetric scales for rewritten weights. */
#ifndef CAL_APPLY_SCALES_H
#define CAL_APPLY_SCALES_H

#include "solver/apply/matrix.h"

/* Whether a scale serves several rows. Every tile must then widen it before any is rounded. */
bool cal_scales_are_shared(const struct cal_matrix *matrix);

/* Widens the scales, which start at 0, to hold the tile's weights, pairs, bias and sums. */
void cal_scales_widen(struct cal_tile *tile, double *scales);

/* Moves scales that are not shared to where rounding errs least, if that is worth its time. */
void cal_scales_search(struct cal_tile *tile, double *scales);

/* Makes the tile's scales values of the expressed type. Gives false if one is too large for it. */
bool cal_scales_settle(struct cal_tile *tile, double *scales);

#endif
