#include "solver/stats/shard.h"

#include <inttypes.h>

#include "solver/base/error.h"
#include "solver/base/tensor.h"
#include "solver/stats/slices.h"

static int verify_shard(const struct cal_tensor *tensor, const struct cal_observe_options *options,
                        uint64_t *whole, struct cal_error *err)
{
    if (!options->whole_shape || !options->offset)
        return CAL_FAIL(err, CAL_EINVALID, "a shard needs both the whole shape and its offset");
    int code = cal_shape_count(options->whole_shape, tensor->rank, whole, err);
    if (code)
        return CAL_FAIL_AT(err, code, "whole shape");
    for (int d = 0; d < tensor->rank; d++)
        if (options->offset[d] < 0 ||
            options->offset[d] > options->whole_shape[d] - tensor->shape[d])
            return CAL_FAIL(err, CAL_EINVALID,
                            "axis %d: a shard of size %" PRId64 " at offset %" PRId64
                            " does not lie within the whole size %" PRId64,
                            d, tensor->shape[d], options->offset[d], options->whole_shape[d]);
    return 0;
}

static uint64_t scramble(int axis, int64_t index)
{
    uint64_t x = ((uint64_t)index * 64 + (uint64_t)axis + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return x ^ x >> 32;
}

/* A count cannot tell one shard sent twice from two. So each element has a random weight, whose sum
 * over a box is a product of differences, and a shard brings its sum less its share of the whole
 * sum. Shards that cover each element equally often bring 0 in all, and others almost never do. */
static uint64_t unevenness(const struct cal_tensor *tensor,
                           const struct cal_observe_options *options, const struct cal_shard *shard)
{
    uint64_t own = shard->whole, share = shard->n;
    for (int d = 0; d < tensor->rank; d++) {
        own *= scramble(d, options->offset[d] + tensor->shape[d]) - scramble(d, options->offset[d]);
        share *= scramble(d, options->whole_shape[d]) - scramble(d, 0);
    }
    return (own - share) & INT64_MAX;
}

int cal_axis_find(const char *name, int axis, int rank, uint32_t *out, struct cal_error *err)
{
    if (axis < -rank || axis >= rank)
        return CAL_FAIL(err, CAL_EINVALID, "%s %d is out of range for a tensor of rank %d", name,
                        axis, rank);
    *out = (uint32_t)(axis < 0 ? axis + rank : axis);
    return 0;
}

static int find_block_axis(int rank, const struct cal_observe_options *options,
                           struct cal_slicing *slicing, struct cal_error *err)
{
    if (options->block_size < 0 || options->block_size > UINT32_MAX)
        return CAL_FAIL(err, CAL_EINVALID, "block size is %" PRId64 "; use 1 to %" PRIu32,
                        options->block_size, UINT32_MAX);
    slicing->block_size = (uint32_t)options->block_size;
    int code = cal_axis_find("block axis", options->block_axis, rank, &slicing->block_axis, err);
    if (!code && slicing->block_axis == slicing->axis)
        return CAL_FAIL(err, CAL_EINVALID,
                        "channels and blocks are both on axis %u; give blocks another axis",
                        slicing->axis);
    return code;
}

static int find_slices(const struct cal_tensor *tensor, const struct cal_observe_options *options,
                       struct cal_shard *out, struct cal_error *err)
{
    struct cal_slicing slicing = {0};
    int code = cal_axis_find("axis", options->axis, tensor->rank, &slicing.axis, err);
    if (!code && options->block_size)
        code = find_block_axis(tensor->rank, options, &slicing, err);
    if (code)
        return code;
    const int64_t *shape = options->whole_shape ? options->whole_shape : tensor->shape;
    uint64_t n_channels = (uint64_t)shape[slicing.axis], n_blocks = 1;
    if (slicing.block_size)
        n_blocks =
            ((uint64_t)shape[slicing.block_axis] + slicing.block_size - 1) / slicing.block_size;
    if (!n_channels || !n_blocks)
        return 0;
    if (n_channels > CAL_MAX_SLICES || n_blocks > CAL_MAX_SLICES ||
        n_channels * n_blocks > CAL_MAX_SLICES)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "%" PRIu64 " x %" PRIu64
                        " slices (channels x blocks) are too many; the limit is %d",
                        n_channels, n_blocks, CAL_MAX_SLICES);
    slicing.n_channels = (uint32_t)n_channels;
    slicing.n_blocks = (uint32_t)n_blocks;
    out->slicing = slicing;
    if (options->offset) {
        out->first_channel = (size_t)options->offset[slicing.axis];
        out->block_offset = slicing.block_size ? (size_t)options->offset[slicing.block_axis] : 0;
    }
    return 0;
}

int cal_shard_find(const struct cal_tensor *tensor, const struct cal_observe_options *options,
                   struct cal_shard *out, struct cal_error *err)
{
    *out = (struct cal_shard){0};
    int code = cal_tensor_verify(tensor, &out->n, err);
    if (!code && (options->whole_shape || options->offset))
        code = verify_shard(tensor, options, &out->whole, err);
    if (code)
        return code;
    if (options->whole_shape && options->offset)
        out->uneven = unevenness(tensor, options, out);
    if (options->per_axis)
        return find_slices(tensor, options, out, err);
    if (options->block_size)
        return CAL_FAIL(err, CAL_EINVALID, "blocks lie within channels; give an axis as well");
    return 0;
}
