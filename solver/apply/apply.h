/* apply.h: turns one layer's weights into codes. It runs in the client, so the daemon never holds
 * weights. All arithmetic on weights is float32. */
#ifndef CAL_APPLY_H
#define CAL_APPLY_H

#include "solver/apply/layer.h"

/* Writes the codes as `cal_quantize` does: dense, in the weight's shape. Fails with CAL_EINVALID
 * if the layer contradicts itself or a weight is not finite; `codes` is then undefined. */
int cal_apply(const struct cal_layer *layer, void *codes, struct cal_error *err);

#endif
