/* layer.h: one layer's weights, and what a solution says of them. */
#ifndef CAL_APPLY_LAYER_H
#define CAL_APPLY_LAYER_H

#include "solver/types/public.h"

enum { CAL_NO_AXIS = -1 };

/* Without VNNI, x86 adds two products in 16 bits and saturates. 255 * 128 fits. */
enum { CAL_PAIR_LIMIT = 128 };

enum cal_weight_rounding {
    CAL_WEIGHTS_EVEN,     /* each to its nearest code, as `cal_quantize` does */
    CAL_WEIGHTS_BALANCED, /* so that the errors of each kernel cancel */
};

struct cal_layer {
    struct cal_tensor weight;
    /* The weight's axes of output and input channels, or CAL_NO_AXIS. The axes after both are the
     * taps of a kernel, and any other stacks matrices. */
    int out_axis, in_axis;
    int64_t groups; /* which divide axis 0; at least 1 */

    const struct cal_type *type;
    enum cal_weight_rounding rounding;
    /* Nothing, or the input axis and the taps, slowest first. Elements 2i and 2i + 1 of their
     * flattening are a pair, whose codes then add up to at most CAL_PAIR_LIMIT in magnitude. */
    size_t n_pair_axes;
    const int64_t *pair_axes;
};

#endif
