#include "solver/stats/traversal.h"

#include "solver/base/tensor.h"

static bool is_channel_axis(struct cal_slicing slicing, int axis)
{
    return slicing.n_channels && slicing.axis == (uint32_t)axis;
}

static bool is_block_axis(struct cal_slicing slicing, int axis)
{
    return slicing.block_size && slicing.block_axis == (uint32_t)axis;
}

static bool is_repeated(const struct cal_tensor *tensor, struct cal_slicing slicing, int axis)
{
    return tensor->strides && tensor->strides[axis] == 0 && !is_channel_axis(slicing, axis) &&
           !is_block_axis(slicing, axis);
}

uint64_t cal_traversal_repeats(const struct cal_tensor *tensor, const struct cal_shard *shard)
{
    uint64_t repeats = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (is_repeated(tensor, shard->slicing, axis))
            repeats *= (uint64_t)tensor->shape[axis];
    return repeats;
}

static void insert(struct cal_traversal *traversal, struct cal_dim dim)
{
    if (dim.n == 1)
        return;
    if (dim.stride < 0) {
        traversal->data += (ptrdiff_t)(dim.n - 1) * dim.stride;
        traversal->slice += (ptrdiff_t)(dim.n - 1) * dim.step;
        dim = (struct cal_dim){dim.n, -dim.stride, -dim.step};
    }
    /* Less 1 and unsigned, a stride of 0 sorts last, and leaves adjacent elements innermost. */
    int at = traversal->rank++;
    for (; at > 0 && (size_t)traversal->dims[at - 1].stride - 1 > (size_t)dim.stride - 1; at--)
        traversal->dims[at] = traversal->dims[at - 1];
    traversal->dims[at] = dim;
}

static bool insert_blocks(struct cal_traversal *traversal, struct cal_dim axis,
                          const struct cal_shard *shard, int part)
{
    size_t size = shard->slicing.block_size;
    size_t head = (size - shard->block_offset % size) % size;
    head = head < axis.n ? head : axis.n;
    const size_t bounds[] = {0, head, head + (axis.n - head) / size * size, axis.n};
    size_t start = bounds[part], n = bounds[part + 1] - start;
    if (!n)
        return false;
    traversal->data += (ptrdiff_t)start * axis.stride;
    traversal->slice += (ptrdiff_t)((shard->block_offset + start) / size);
    insert(traversal, (struct cal_dim){n < size ? n : size, axis.stride, 0});
    if (n > size)
        insert(traversal, (struct cal_dim){n / size, axis.stride * (ptrdiff_t)size, 1});
    return true;
}

static void join(struct cal_traversal *traversal)
{
    struct cal_dim *last = traversal->dims;
    for (int d = 1; d < traversal->rank; d++) {
        struct cal_dim dim = traversal->dims[d];
        if (dim.stride == last->stride * (ptrdiff_t)last->n &&
            dim.step == last->step * (ptrdiff_t)last->n)
            last->n *= dim.n;
        else
            *++last = dim;
    }
    traversal->rank = (int)(last - traversal->dims) + 1;
}

bool cal_traversal_init(struct cal_traversal *traversal, const struct cal_tensor *tensor,
                        const struct cal_shard *shard, int part)
{
    struct cal_slicing slicing = shard->slicing;
    ptrdiff_t size = (ptrdiff_t)cal_dtype_size(tensor->dtype), dense = 1;
    traversal->data = tensor->data;
    traversal->slice = (ptrdiff_t)(shard->first_channel * slicing.n_blocks);
    traversal->rank = 0;
    traversal->dims[0] = (struct cal_dim){1, size, 0}; /* stays if there is a single element */
    for (int axis = tensor->rank - 1; axis >= 0; dense *= tensor->shape[axis--]) {
        struct cal_dim dim = {(size_t)tensor->shape[axis], 0,
                              is_channel_axis(slicing, axis) ? slicing.n_blocks : 0};
        if (dim.n > 1) /* or else the stride may be any number */
            dim.stride = size * (tensor->strides ? tensor->strides[axis] : dense);
        if (is_block_axis(slicing, axis)) {
            if (!insert_blocks(traversal, dim, shard, part))
                return false;
        } else if (!is_repeated(tensor, slicing, axis)) {
            insert(traversal, dim);
        }
    }
    join(traversal);
    return true;
}
