/* drift.h: how much of a drift to follow. A regression on a few thousand tokens also fits what is
 * peculiar to them, and so would add noise on other text. */
#ifndef CAL_APPLY_BLOCKS_DRIFT_H
#define CAL_APPLY_BLOCKS_DRIFT_H

#include "solver/apply/blocks/layer.h"

/* For a layer with a factor and a drift. For each column in the factor's order, gives what turns
 * inverse(transpose(V)) drift into the change of V times the weights. Fails with CAL_ENOMEM. */
int cal_weigh_drift(const struct cal_blas *blas, const struct cal_block_layer *layer,
                    double *weights, struct cal_error *err);

#endif
