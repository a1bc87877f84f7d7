#include "solver/apply/layer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "solver/base/tensor.h"
#include "solver/types/type.h"

#define REFUSE(...) CAL_FAIL(err, CAL_EINVALID, __VA_ARGS__)

static int verify_axes(const struct cal_layer *layer, struct cal_error *err)
{
    int rank = layer->weight.rank, out = layer->out_axis, in = layer->in_axis;
    if (out < CAL_NO_AXIS || in < CAL_NO_AXIS || out >= rank || in >= rank ||
        (in == out && in >= 0))
        return REFUSE("out_axis is %d and in_axis is %d; use two of the weight's %d axes", out, in,
                      rank);
    bool may_group = (in == 0 && out == 1) || (in == 1 && out == 0);
    if (layer->groups < 1 || (layer->groups > 1 && (!may_group || !layer->weight.shape[0] ||
                                                    layer->weight.shape[0] % layer->groups)))
        return REFUSE("groups is %" PRId64 "; use 1, or a divisor of axis 0 if the channels are "
                      "on axes 0 and 1",
                      layer->groups);
    return 0;
}

static size_t count_channels(const struct cal_layer *layer, int axis, size_t otherwise)
{
    if (axis == CAL_NO_AXIS)
        return otherwise;
    return (size_t)layer->weight.shape[axis] * (axis ? (size_t)layer->groups : 1);
}

static int verify_pairs(const struct cal_layer *layer, struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    if (!cal_storage_is_signed(type->storage) || cal_storage_bits(type->storage) > 8)
        return REFUSE("the pair limit needs signed codes of at most 8 bits");
    for (size_t i = 0; layer->reading.float_channels.n && type->scales && i < type->n; i++)
        if (type->zero_points[i])
            return REFUSE("with float channels, the pair limit needs zero points of 0");
    uint64_t left = layer->in_axis == CAL_NO_AXIS ? 0 : UINT64_C(1) << layer->in_axis;
    for (int d = cal_first_tap(layer); d < layer->weight.rank; d++)
        left |= UINT64_C(1) << d;
    for (size_t i = 0; i < layer->pair_axes.n; i++) {
        uint64_t axis = (uint64_t)layer->pair_axes.values[i];
        left = axis < CAL_MAX_RANK && left >> axis & 1 ? left ^ UINT64_C(1) << axis : UINT64_MAX;
    }
    return left ? REFUSE("pair_axes must name in_axis and the axes of the taps, each once") : 0;
}

static int verify_storage(struct cal_storage storage, const char *name, struct cal_error *err)
{
    struct cal_storage full =
        cal_storage_of(cal_storage_bits(storage), cal_storage_is_signed(storage));
    double middle = cal_storage_middle(full);
    if (cal_storage_least(storage) < cal_storage_least(full) ||
        cal_storage_least(storage) >= middle ||
        cal_storage_greatest(storage) > cal_storage_greatest(full) ||
        cal_storage_greatest(storage) <= middle)
        return REFUSE("%s must have 2 to 32 bits, and bounds on both sides of its middle", name);
    return 0;
}

/* The shape of the scales that are to be found. */
static int shape_open_scales(const struct cal_layer *layer, struct cal_layer_sizes *out,
                             struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    const struct cal_tensor *weight = &layer->weight;
    if (type->expressed < CAL_FLOAT_F32 || type->expressed > CAL_FLOAT_F64)
        return REFUSE("scales are found only in f16, bf16, f32 or f64");
    if (!(layer->least_scale >= 0 && isfinite(layer->least_scale)))
        return REFUSE("least_scale is %g", layer->least_scale);
    if (type->kind == CAL_TYPE_PER_AXIS && (type->axis < 0 || type->axis >= weight->rank))
        return REFUSE("axis is %" PRId32 ", and the weight has %d", type->axis, weight->rank);
    if (type->kind == CAL_TYPE_PER_AXIS)
        out->scale_shape[0] = weight->shape[type->axis];
    for (int d = 0; type->kind == CAL_TYPE_SUB_CHANNEL && d < weight->rank; d++)
        out->scale_shape[d] = 1;
    for (size_t i = 0; type->kind == CAL_TYPE_SUB_CHANNEL && i < type->n_blocks; i++) {
        struct cal_block block = type->blocks[i];
        if (block.axis < 0 || block.axis >= weight->rank || block.size < 1 ||
            weight->shape[block.axis] % block.size)
            return REFUSE("blocks of %" PRId64 " do not divide an axis %" PRId32 " of the weight",
                          block.size, block.axis);
        out->scale_shape[block.axis] = weight->shape[block.axis] / block.size;
    }
    int rc = verify_storage(type->storage, "storage", err);
    if (!rc && !cal_storage_is_signed(type->storage))
        out->zero_point =
            (int64_t)cal_storage_middle(cal_storage_of(cal_storage_bits(type->storage), false));
    return rc;
}

static int copy_scale_shape(const struct cal_layer *layer, struct cal_layer_sizes *out,
                            struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    struct cal_value_type shaped = {.container = CAL_RANKED_TENSOR, .rank = layer->weight.rank};
    for (int d = 0; d < shaped.rank; d++)
        shaped.shape[d] = layer->weight.shape[d];
    int rc = cal_type_check_shape(type, &shaped, err);
    for (int d = 0; !rc && d < out->scale_rank; d++)
        out->scale_shape[d] = type->kind == CAL_TYPE_PER_AXIS ? (int64_t)type->n : type->shape[d];
    return rc;
}

static int verify_type(const struct cal_layer *layer, struct cal_layer_sizes *out,
                       struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    if (!cal_type_is_uniform(type))
        return REFUSE("this type has no scale; use a !quant.uniform type");
    bool has_blocks = type->kind == CAL_TYPE_SUB_CHANNEL;
    out->scale_rank = has_blocks ? layer->weight.rank : type->kind == CAL_TYPE_PER_AXIS;
    uint64_t n;
    int rc = type->scales ? copy_scale_shape(layer, out, err) : shape_open_scales(layer, out, err);
    if (rc || (rc = cal_shape_count(out->scale_shape, out->scale_rank, &n, err)))
        return rc;
    out->n_scales = n;
    if (has_blocks && layer->in_axis == 0 && out->n_weights) {
        int64_t size = layer->weight.shape[0];
        int64_t block = size / out->scale_shape[0], group = size / layer->groups;
        if (block % group && group % block)
            return REFUSE("blocks of %" PRId64 " input channels straddle groups of %" PRId64, block,
                          group);
    }
    if (layer->rounding != CAL_WEIGHTS_EVEN && layer->in_axis == CAL_NO_AXIS)
        return REFUSE("this rounding needs in_axis, to know what is summed");
    if (layer->rounding == CAL_WEIGHTS_COMPENSATED &&
        !(layer->inputs && layer->inputs->options.blas))
        return REFUSE("compensated rounding needs inputs with their Gram matrix");
    return layer->pair_axes.n ? verify_pairs(layer, err) : 0;
}

#define LISTS_EQUAL(a, b) \
    ((a).n == (b).n && (!(a).n || !memcmp((a).values, (b).values, (a).n * sizeof *(a).values)))

static int verify_inputs(const struct cal_layer *layer, size_t n_inputs, struct cal_error *err)
{
    const struct cal_inputs_options *o = &layer->inputs->options;
    const struct cal_reading *a = &layer->reading, *b = &o->reading;
    struct cal_int_list kernel = {layer->weight.shape + cal_first_tap(layer),
                                  (size_t)(layer->weight.rank - cal_first_tap(layer))};
    if ((size_t)o->channels != n_inputs || o->groups != layer->groups ||
        !LISTS_EQUAL(o->kernel, kernel))
        return REFUSE("the inputs are of a product with other channels, groups or taps");
    if (!LISTS_EQUAL(a->scales, b->scales) || !LISTS_EQUAL(a->shifts, b->shifts) ||
        !LISTS_EQUAL(a->float_channels, b->float_channels) ||
        (a->type && b->type && !cal_type_equal(a->type, b->type)))
        return REFUSE("the inputs were read with another rewrite or type than the layer's");
    return layer->inputs->n_rows ? 0 : REFUSE("the inputs have no rows");
}

static bool is_stacked(const struct cal_layer *layer)
{
    bool stacked = false;
    for (int d = 0; d < cal_first_tap(layer); d++)
        stacked |= d != layer->in_axis && d != layer->out_axis && layer->weight.shape[d] > 1;
    return stacked;
}

static int verify_bias(const struct cal_layer *layer, struct cal_layer_sizes *out,
                       struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    if (layer->bias.n && layer->bias.n != out->n_outputs)
        return REFUSE("bias has %zu values, for %zu channels", layer->bias.n, out->n_outputs);
    out->is_corrected = type && (layer->inputs || layer->means.n);
    bool gains_terms = out->is_corrected || layer->reading.shifts.n;
    if (gains_terms && is_stacked(layer))
        return REFUSE("stacked matrices share one bias, so it cannot be shifted or corrected");
    out->has_bias = gains_terms || layer->bias.n || layer->out_shifts.n;
    out->has_integer_sums = type && layer->reading.type && layer->in_axis != CAL_NO_AXIS &&
                            (type->kind == CAL_TYPE_PER_LAYER ||
                             (type->kind == CAL_TYPE_PER_AXIS && type->axis == layer->out_axis));
    if (layer->accumulator_bits < 0 || layer->accumulator_bits > 64)
        return REFUSE("accumulator_bits is %d; use up to 64", layer->accumulator_bits);
    if (!cal_storage_bits(layer->bias_storage) || !out->n_weights || !out->has_bias ||
        !out->has_integer_sums)
        return 0;
    out->n_bias_scales = type->kind == CAL_TYPE_PER_LAYER ? 1 : out->n_outputs;
    return cal_storage_is_signed(layer->bias_storage)
               ? verify_storage(layer->bias_storage, "bias_storage", err)
               : REFUSE("bias_storage must be signed");
}

int cal_layer_verify(const struct cal_layer *layer, struct cal_layer_sizes *out,
                     struct cal_error *err)
{
    uint64_t n;
    int rc = cal_tensor_verify(&layer->weight, &n, err);
    if (rc || (rc = verify_axes(layer, err)))
        return rc;
    size_t n_inputs = count_channels(layer, layer->in_axis, 0);
    size_t n_outputs = count_channels(layer, layer->out_axis, 1);
    size_t kernel_rank = (size_t)(layer->weight.rank - cal_first_tap(layer));
    *out = (struct cal_layer_sizes){.n_weights = n, n_inputs, n_outputs};
    if ((rc = cal_reading_verify(&layer->reading, n_inputs, layer->groups, kernel_rank, err)) ||
        (rc = cal_float_list_verify(layer->out_scales, "out_scales", n_outputs, true, err)) ||
        (rc = cal_float_list_verify(layer->out_shifts, "out_shifts", n_outputs, false, err)) ||
        (rc = cal_float_list_verify(layer->means, "means", n_inputs, false, err)) ||
        (layer->inputs && (rc = verify_inputs(layer, n_inputs, err))) ||
        (layer->type && (rc = verify_type(layer, out, err))))
        return rc;
    return verify_bias(layer, out, err);
}
