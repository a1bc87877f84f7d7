/* rewrite.h: folds the scales and shifts of a layer's input and output into its weights and bias,
 * and sets the weights of its float channels apart. */
#ifndef CAL_APPLY_REWRITE_H
#define CAL_APPLY_REWRITE_H

#include "solver/apply/matrix.h"

/* For a tile that was just read. Sets its bias, and gives whether all its weights are finite. */
bool cal_tile_rewrite(struct cal_tile *tile);

/* Sets the tile's values and bias to what it now computes, with the rewrites undone. */
void cal_tile_restore(struct cal_tile *tile);

/* Writes the tile's float weights to their places among all the layer's. */
void cal_tile_store_side(const struct cal_tile *tile, float *float_weights);

#endif
