#include "solver/summary/view.h"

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

uint64_t cal_view_repeats(const struct cal_tensor *tensor, const struct cal_placement *place)
{
    uint64_t repeats = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (is_repeated(tensor, place->slicing, axis))
            repeats *= (uint64_t)tensor->shape[axis];
    return repeats;
}

static void insert(struct cal_view *view, struct cal_dim dim)
{
    if (dim.n == 1)
        return;
    if (dim.stride < 0) {
        view->data += (ptrdiff_t)(dim.n - 1) * dim.stride;
        view->slice += (ptrdiff_t)(dim.n - 1) * dim.step;
        dim = (struct cal_dim){dim.n, -dim.stride, -dim.step};
    }
    /* Less 1 and unsigned, a stride of 0 sorts last, and leaves adjacent elements innermost. */
    int at = view->rank++;
    for (; at > 0 && (size_t)view->dims[at - 1].stride - 1 > (size_t)dim.stride - 1; at--)
        view->dims[at] = view->dims[at - 1];
    view->dims[at] = dim;
}

static bool insert_blocks(struct cal_view *view, struct cal_dim axis,
                          const struct cal_placement *place, int part)
{
    size_t size = place->slicing.block_size;
    size_t head = (size - place->block_offset % size) % size;
    head = head < axis.n ? head : axis.n;
    const size_t cuts[] = {0, head, head + (axis.n - head) / size * size, axis.n};
    size_t start = cuts[part], n = cuts[part + 1] - start;
    if (!n)
        return false;
    view->data += (ptrdiff_t)start * axis.stride;
    view->slice += (ptrdiff_t)((place->block_offset + start) / size);
    insert(view, (struct cal_dim){n < size ? n : size, axis.stride, 0});
    if (n > size)
        insert(view, (struct cal_dim){n / size, axis.stride * (ptrdiff_t)size, 1});
    return true;
}

static void join(struct cal_view *view)
{
    struct cal_dim *last = view->dims;
    for (int d = 1; d < view->rank; d++) {
        struct cal_dim dim = view->dims[d];
        if (dim.stride == last->stride * (ptrdiff_t)last->n &&
            dim.step == last->step * (ptrdiff_t)last->n)
            last->n *= dim.n;
        else
            *++last = dim;
    }
    view->rank = (int)(last - view->dims) + 1;
}

bool cal_view_init(struct cal_view *view, const struct cal_tensor *tensor,
                   const struct cal_placement *place, int part)
{
    struct cal_slicing slicing = place->slicing;
    ptrdiff_t size = (ptrdiff_t)cal_dtype_size(tensor->dtype), dense = 1;
    view->data = tensor->data;
    view->slice = (ptrdiff_t)(place->first_channel * slicing.n_blocks);
    view->rank = 0;
    view->dims[0] = (struct cal_dim){1, size, 0}; /* stays if there is a single element */
    for (int axis = tensor->rank - 1; axis >= 0; dense *= tensor->shape[axis--]) {
        struct cal_dim dim = {(size_t)tensor->shape[axis], 0,
                              is_channel_axis(slicing, axis) ? slicing.n_blocks : 0};
        if (dim.n > 1) /* or else the stride may be any number */
            dim.stride = size * (tensor->strides ? tensor->strides[axis] : dense);
        if (is_block_axis(slicing, axis)) {
            if (!insert_blocks(view, dim, place, part))
                return false;
        } else if (!is_repeated(tensor, slicing, axis)) {
            insert(view, dim);
        }
    }
    join(view);
    return true;
}
