/* apply.h: turns one layer's weights into codes, scales and a corrected bias. It runs in the
 * client, so the daemon never holds weights or inputs. Arithmetic on weights is float32.
 * docs/rounding.md describes the methods. */
#ifndef CAL_APPLY_H
#define CAL_APPLY_H

#include "solver/apply/layer.h"

/* The caller's dense arrays. `cal_layer_verify` gives their sizes; the others may be NULL. */
struct cal_applied {
    void *codes;   /* with a type: in the weight's shape, as `cal_quantize` writes them */
    float *scales; /* with a type */
    float *weight; /* without one, or if `effective` */
    /* In the weight's shape, with only the float channels along the input axis, in their order. */
    float *float_weights;
    float *bias; /* for each output channel */
    void *bias_codes;
    float *bias_scales;
};

/* Fails as `cal_layer_verify` does; with CAL_EINVALID if what needs codes is not finite; and with
 * CAL_EUNSOLVABLE if the bias or the sums overflow at the scales. `out` is then undefined. */
int cal_apply(const struct cal_layer *layer, const struct cal_applied *out, struct cal_error *err);

#endif
