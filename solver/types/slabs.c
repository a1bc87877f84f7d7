#include "solver/types/slabs.h"

#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/base/error.h"

/* In bytes. */
enum {
    SMALL_SLAB = 16 << 10,
    /* A transposed slab takes a run from each of many rows. Longer runs read memory faster, while
     * the slab fits the second cache. Past that, a run is still worth a whole line. */
    LONG_RUN = 256,
    CACHED_SLAB = 512 << 10,
    LARGEST_SLAB = 16 << 20,
};

static void join_axes(struct cal_slabs *slabs, const struct cal_tensor *tensor)
{
    ptrdiff_t size = (ptrdiff_t)slabs->size, dense = size;
    for (int d = tensor->rank - 1; d >= 0; dense *= tensor->shape[d--]) {
        if (tensor->shape[d] == 1) /* its stride may be any number */
            continue;
        struct cal_slab_axis axis = {(size_t)tensor->shape[d], tensor->strides[d] * size, dense};
        struct cal_slab_axis *last = &slabs->axes[CAL_MAX(slabs->rank, 1) - 1];
        if (slabs->rank && axis.from == last->from * (ptrdiff_t)last->n)
            last->n *= axis.n;
        else
            slabs->axes[slabs->rank++] = axis;
    }
    slabs->axes[slabs->rank] = (struct cal_slab_axis){1, 0, dense};
}

/* The axis along which elements lie closest in the tensor. Broadcasting does not count. */
static int closest_axis(const struct cal_slabs *slabs)
{
    int closest = 0;
    for (int d = 1; d < slabs->rank; d++)
        if (slabs->axes[d].from && labs(slabs->axes[d].from) < labs(slabs->axes[closest].from))
            closest = d;
    return closest;
}

static size_t transposed_slab_size(struct cal_slab_axis closest)
{
    size_t step = (size_t)labs(closest.from), layer = CAL_MIN((size_t)closest.to, LARGEST_SLAB);
    size_t n = CAL_MIN(LONG_RUN / step, closest.n);
    while (n * step > CAL_CACHE_LINE && n * layer > CACHED_SLAB)
        n = CAL_MAX(n / 2, CAL_CACHE_LINE / step);
    return CAL_MIN(n * layer, LARGEST_SLAB);
}

int cal_slabs_init(struct cal_slabs *slabs, const struct cal_kernels *kernels,
                   const struct cal_tensor *tensor, size_t size, size_t n, struct cal_error *err)
{
    /* One by one, since clearing the axes would take as long as quantizing a small tensor. */
    slabs->kernels = kernels;
    slabs->data = slabs->tensor = tensor->data;
    slabs->buffer = NULL;
    slabs->start = slabs->n = 0;
    slabs->size = size;
    slabs->total = n;
    slabs->rank = 0;
    if (n > PTRDIFF_MAX / CAL_MAX_LANES)
        return CAL_FAIL_NOMEM(err);
    if (tensor->strides)
        join_axes(slabs, tensor);
    if (!slabs->rank || (slabs->rank == 1 && slabs->axes[0].from == (ptrdiff_t)size))
        return 0;

    int closest = closest_axis(slabs);
    size_t room = closest ? transposed_slab_size(slabs->axes[closest]) : 0;
    room = CAL_MIN(CAL_MAX(room, SMALL_SLAB), n * size);
    slabs->row_axis = CAL_MAX(closest, 1);
    slabs->split_axis = slabs->rank - 1;
    while ((size_t)slabs->axes[slabs->split_axis].to > room)
        slabs->split_axis--;
    slabs->depth = room / (size_t)slabs->axes[slabs->split_axis].to;
    slabs->buffer = aligned_alloc(CAL_CACHE_LINE,
                                  (room + CAL_CACHE_LINE - 1) / CAL_CACHE_LINE * CAL_CACHE_LINE);
    return slabs->buffer ? 0 : CAL_FAIL_NOMEM(err);
}

void cal_slabs_fini(struct cal_slabs *slabs)
{
    free(slabs->buffer);
}

/* How many indices of an axis the current slab has. */
static size_t extent(const struct cal_slabs *slabs, int d)
{
    if (d == slabs->split_axis)
        return slabs->n * slabs->size / (size_t)slabs->axes[d].to;
    return d < slabs->split_axis ? slabs->axes[d].n : 1;
}

/* Makes the kernel's copy at each index of the other axes from `d` down. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the rank
static void copy_from(const struct cal_slabs *slabs, int d, struct cal_copy copy)
{
    d -= d == slabs->row_axis;
    if (!d) {
        slabs->kernels->copy(&copy);
        return;
    }
    for (ptrdiff_t i = 0, n = (ptrdiff_t)extent(slabs, d); i < n; i++) {
        struct cal_copy moved = copy;
        moved.from += i * slabs->axes[d].from;
        moved.to += i * slabs->axes[d].to;
        copy_from(slabs, d - 1, moved);
    }
}

static void fill(struct cal_slabs *slabs)
{
    const char *from = slabs->tensor;
    for (int d = slabs->split_axis; d < slabs->rank; d++) {
        struct cal_slab_axis axis = slabs->axes[d];
        size_t layer = (size_t)axis.to / slabs->size, index = slabs->start / layer % axis.n;
        from += (ptrdiff_t)index * axis.from;
        if (d == slabs->split_axis)
            slabs->n = CAL_MIN(slabs->depth, axis.n - index) * layer;
    }
    struct cal_slab_axis rows = slabs->axes[slabs->row_axis];
    copy_from(slabs, slabs->split_axis,
              (struct cal_copy){from, slabs->buffer, slabs->size, extent(slabs, 0),
                                extent(slabs, slabs->row_axis), slabs->axes[0].from, rows.from,
                                rows.to});
    slabs->data = slabs->buffer;
}

bool cal_slabs_next(struct cal_slabs *slabs)
{
    slabs->start += slabs->n;
    if (slabs->start == slabs->total) {
        slabs->start = slabs->n = 0;
        return false;
    }
    if (slabs->buffer)
        fill(slabs);
    else
        slabs->n = slabs->total;
    return true;
}
