/* layer.h: one layer's weights, and what a solution says of them. Set the weight, both axes and the
 * groups; any other field may stay 0. */
#ifndef CAL_APPLY_LAYER_H
#define CAL_APPLY_LAYER_H

#include "solver/apply/inputs.h"
#include "solver/plan/problem.h"

enum { CAL_NO_AXIS = -1 };

/* Without VNNI, x86 adds two products in 16 bits and saturates. 255 * 128 fits. */
enum { CAL_PAIR_LIMIT = 128 };

struct cal_layer {
    struct cal_tensor weight;
    /* The weight's axes of output and input channels, or CAL_NO_AXIS. The axes after both are the
     * taps of a kernel, and any other stacks matrices. */
    int out_axis, in_axis;
    int64_t groups; /* which divide axis 0; at least 1 */
    struct cal_float_list bias;

    struct cal_reading reading;
    /* The layer is to give y' = (y - shift) / scale, with one of each for every output channel. */
    struct cal_float_list out_scales, out_shifts;

    /* NULL for a layer that stays in float. A type's scales are kept exactly. If they are NULL,
     * symmetric ones are found, and only its kind, storage, expressed type, axis and blocks count.
     */
    const struct cal_type *type;
    float least_scale; /* of those that are found */
    enum cal_weight_rounding rounding;
    /* Nothing, or the input axis and the taps, slowest first. Elements 2i and 2i + 1 of their
     * flattening are a pair, whose codes then add up to at most CAL_PAIR_LIMIT in magnitude. */
    struct cal_int_list pair_axes;

    /* If the input has a type and each sum has one scale, the bias and the sums must fit these. */
    int accumulator_bits;            /* 0 for 64 */
    struct cal_storage bias_storage; /* of 0 bits if the bias needs no codes */
    bool float_bias;                 /* it is added after the sums, and takes none of their room */

    /* Either corrects the bias for the mean error of the codes, and `inputs` also for that of the
     * quantized input. Compensating factors them, so only one call at a time may use them. */
    struct cal_float_list means; /* of x, by input channel */
    struct cal_inputs *inputs;

    /* Asks for the weight and bias that the results stand for, as a layer from x to y. */
    bool effective;
};

/* What follows from a layer's fields, for the caller to make room. */
struct cal_layer_sizes {
    size_t n_weights, n_inputs, n_outputs; /* the last two count the channels of all groups */
    size_t n_scales;                       /* 0 without a type */
    int scale_rank;
    int64_t scale_shape[CAL_MAX_RANK];
    int64_t zero_point; /* of scales that are found */
    bool has_integer_sums, is_corrected, has_bias;
    size_t n_bias_scales; /* 0 if the bias has no codes, or else 1 or `n_outputs` */
};

/* Fails with CAL_EINVALID if the layer contradicts itself. */
int cal_layer_verify(const struct cal_layer *layer, struct cal_layer_sizes *out,
                     struct cal_error *err);

/* The first of the axes that are a kernel's taps, or the rank. */
static inline int cal_first_tap(const struct cal_layer *layer)
{
    int last = layer->in_axis > layer->out_axis ? layer->in_axis : layer->out_axis;
    return layer->in_axis == CAL_NO_AXIS ? layer->weight.rank : last + 1;
}

#endif
