/* layers.h: the products of an activation and a weight whose channels are known. */
#ifndef CAL_PASSES_PARTS_LAYERS_H
#define CAL_PASSES_PARTS_LAYERS_H

#include "solver/passes/parts/state.h"

/* All zero for an op that is no layer. */
struct cal_geometry cal_find_geometry(const struct cal_solver *s, uint32_t op);

/* The layer that a use is the input of, or NULL. */
const struct cal_geometry *cal_use_layer(const struct cal_solver *s, uint32_t use);

/* The weight's axis that has an index for each input channel, or for each group of a convolution
 * whose groups have one channel; CAL_UNKNOWN if there is none. */
int cal_row_axis(const struct cal_solver *s, uint32_t op);

/* The moments of the weights that multiply one input channel. Without statistics of rows they are
 * guessed from the weight's ranges. */
struct cal_weight_row {
    double mean_square, peak;
};

/* One for each input channel, or NULL without memory. */
const struct cal_weight_row *cal_layer_rows(struct cal_solver *s, uint32_t op);

/* The profile of a layer's input, if the run has one along the layer's channels; or NULL. */
const struct cal_profile *cal_input_profile(struct cal_solver *s, uint32_t op);

/* Whether another op reads the values of this one's weight too. */
bool cal_shares_weight(const struct cal_solver *s, uint32_t op);

/* The mean square of a weight. */
double cal_weight_power(struct cal_solver *s, uint32_t weight);

/* How a layer's weight is rounded. */
enum cal_weight_rounding cal_layer_rounding(const struct cal_solver *s, uint32_t op);

#endif
