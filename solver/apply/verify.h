/* verify.h: the checks of a layer, after which the rest of this folder trusts it. */
#ifndef CAL_APPLY_VERIFY_H
#define CAL_APPLY_VERIFY_H

#include "solver/apply/layer.h"

/* Also counts the weight's elements. */
int cal_layer_verify(const struct cal_layer *layer, uint64_t *n, struct cal_error *err);

#endif
