#include "solver/apply/verify.h"

#include <inttypes.h>

#include "solver/apply/matrix.h"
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
    if (layer->groups < 1 || (layer->groups > 1 && ((in != 0 && out != 0) || in + out != 1 ||
                                                    layer->weight.shape[0] % layer->groups)))
        return REFUSE("groups is %" PRId64 "; use 1, or a divisor of axis 0 if the channels are "
                      "on axes 0 and 1",
                      layer->groups);
    return 0;
}

static int verify_pairs(const struct cal_layer *layer, struct cal_error *err)
{
    if (!layer->type->storage.is_signed || layer->type->storage.bits > 8)
        return REFUSE("the pair limit needs signed codes of at most 8 bits");
    uint64_t left = layer->in_axis == CAL_NO_AXIS ? 0 : UINT64_C(1) << layer->in_axis;
    for (int d = cal_first_tap(layer); d < layer->weight.rank; d++)
        left |= UINT64_C(1) << d;
    for (size_t i = 0; i < layer->n_pair_axes; i++) {
        uint64_t axis = (uint64_t)layer->pair_axes[i];
        left = axis < CAL_MAX_RANK && left >> axis & 1 ? left ^ UINT64_C(1) << axis : UINT64_MAX;
    }
    return left ? REFUSE("pair_axes must name in_axis and the axes of the taps, each once") : 0;
}

static int verify_type(const struct cal_layer *layer, struct cal_error *err)
{
    const struct cal_type *type = layer->type;
    struct cal_value_type shaped = {.container = CAL_RANKED_TENSOR, .rank = layer->weight.rank};
    for (int d = 0; d < shaped.rank; d++)
        shaped.shape[d] = layer->weight.shape[d];
    if (!cal_type_is_uniform(type))
        return REFUSE("this type has no scale; use a !quant.uniform type");
    int rc = cal_type_check_shape(type, &shaped, err);
    if (rc || layer->in_axis != 0 || type->kind != CAL_TYPE_SUB_CHANNEL || !shaped.shape[0])
        return rc;
    int64_t block = shaped.shape[0] / type->shape[0], group = shaped.shape[0] / layer->groups;
    if (block % group && group % block)
        return REFUSE("blocks of %" PRId64 " input channels straddle groups of %" PRId64, block,
                      group);
    return 0;
}

int cal_layer_verify(const struct cal_layer *layer, uint64_t *n, struct cal_error *err)
{
    int rc = cal_tensor_verify(&layer->weight, n, err);
    if (rc || (rc = verify_axes(layer, err)) || (rc = verify_type(layer, err)))
        return rc;
    if (layer->rounding != CAL_WEIGHTS_EVEN && layer->in_axis == CAL_NO_AXIS)
        return REFUSE("this rounding needs in_axis, to know what is summed");
    return layer->n_pair_axes ? verify_pairs(layer, err) : 0;
}
