/* bias.h: corrects a layer's bias for the mean error of its result, and keeps the bias and the
 * worst sum of products within the accumulator. */
#ifndef CAL_APPLY_BIAS_H
#define CAL_APPLY_BIAS_H

#include "solver/apply/matrix.h"

/* Sets the tile's `least_scales`, at which each row's bias and sums fit. */
void cal_bias_find_least_scales(struct cal_tile *tile);

/* For a rounded tile. Sets `room` to the greatest magnitude that each row's bias may have. */
void cal_bias_find_room(struct cal_tile *tile, double *room);

/* Corrects the bias of a rounded tile, as far as it has room. */
void cal_bias_correct(struct cal_tile *tile, const double *room);

/* Writes the codes and scales of the tile's bias to their places among all the layer's. */
void cal_bias_quantize(struct cal_tile *tile, void *codes, float *scales);

#endif
