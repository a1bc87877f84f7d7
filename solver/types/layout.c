#include "solver/types/layout.h"

#include <stdlib.h>

#include "solver/base/array.h"

static void push(struct cal_layout *layout, size_t n, size_t step)
{
    if (n == 1)
        return;
    struct cal_pair_axis *last = &layout->axes[CAL_MAX(layout->rank, 1) - 1];
    if (layout->rank && step == last->step * last->n)
        last->n *= n;
    else
        layout->axes[layout->rank++] = (struct cal_pair_axis){n, step};
}

void cal_layout_init(struct cal_layout *layout, const struct cal_type *type, int rank,
                     const int64_t *shape)
{
    layout->rank = 0;
    layout->axes[0] = layout->axes[1] = (struct cal_pair_axis){1, 0};
    size_t step = 1;
    for (int d = rank - 1; d >= 0; d--) {
        size_t n_pairs = type->kind == CAL_TYPE_SUB_CHANNEL ? (size_t)type->shape[d]
                         : d == type->axis                  ? type->n
                                                            : 1;
        push(layout, (size_t)shape[d] / n_pairs, 0);
        push(layout, n_pairs, step);
        step *= n_pairs;
    }
}

size_t cal_layout_first_pair(const struct cal_layout *layout, size_t panel)
{
    size_t pair = 0;
    for (int d = 2; d < layout->rank; panel /= layout->axes[d++].n)
        pair += panel % layout->axes[d].n * layout->axes[d].step;
    return pair;
}

/* A part of a copy. Strides are in bytes. */
struct tile {
    size_t size;
    int rank;
    struct {
        ptrdiff_t n, from, to;
    } axes[CAL_MAX_RANK]; /* fastest in the copy first */
};

enum { TILE_ELEMENTS = 2048 };

static inline void copy_row(size_t size, const char *from, ptrdiff_t stride, char *to, ptrdiff_t n)
{
    for (ptrdiff_t i = 0; i < n; i++)
        memcpy(to + i * size, from + i * stride, size);
}

static void copy_tile(const struct tile *tile, int d, const char *from, char *to)
{
    ptrdiff_t n = tile->axes[d].n, stride = tile->axes[d].from;
    if (d) {
        for (ptrdiff_t i = 0; i < n; i++)
            copy_tile(tile, d - 1, from + i * stride, to + i * tile->axes[d].to);
    } else if (stride == (ptrdiff_t)tile->size) {
        memcpy(to, from, n * tile->size);
    } else if (tile->size == 1) {
        copy_row(1, from, stride, to, n);
    } else if (tile->size == 2) {
        copy_row(2, from, stride, to, n);
    } else if (tile->size == 4) {
        copy_row(4, from, stride, to, n);
    } else {
        copy_row(8, from, stride, to, n);
    }
}

/* Halves the longest axis until both sides fit the cache, which a transposed row does not. */
static void copy_halves(struct tile *tile, size_t n, const char *from, char *to)
{
    if (n <= TILE_ELEMENTS || tile->rank == 1 ||
        labs(tile->axes[0].from) <= labs(tile->axes[1].from)) {
        copy_tile(tile, tile->rank - 1, from, to);
        return;
    }
    int d = 0;
    for (int other = 1; other < tile->rank; other++)
        d = tile->axes[other].n >= tile->axes[d].n ? other : d;
    ptrdiff_t whole = tile->axes[d].n, half = whole / 2;
    tile->axes[d].n = half;
    copy_halves(tile, n / whole * half, from, to);
    tile->axes[d].n = whole - half;
    copy_halves(tile, n / whole * (whole - half), from + half * tile->axes[d].from,
                to + half * tile->axes[d].to);
    tile->axes[d].n = whole;
}

int cal_dense_copy(const struct cal_tensor *tensor, size_t size, size_t n, void **copy,
                   struct cal_error *err)
{
    *copy = NULL;
    if (!tensor->strides)
        return 0;
    if (n > PTRDIFF_MAX / size)
        return CAL_FAIL_NOMEM(err);
    struct tile tile = {.size = size};
    ptrdiff_t dense = (ptrdiff_t)size;
    for (int d = tensor->rank - 1; d >= 0; dense *= tensor->shape[d--]) {
        if (tensor->shape[d] == 1) /* its stride may be any number */
            continue;
        ptrdiff_t stride = tensor->strides[d] * (ptrdiff_t)size;
        int at = tile.rank;
        if (at && stride == tile.axes[at - 1].from * tile.axes[at - 1].n) {
            tile.axes[at - 1].n *= tensor->shape[d];
            continue;
        }
        tile.axes[at].n = tensor->shape[d];
        tile.axes[at].from = stride;
        tile.axes[at].to = dense;
        tile.rank++;
    }
    if (!tile.rank || (tile.rank == 1 && tile.axes[0].from == (ptrdiff_t)size))
        return 0;
    if (!(*copy = malloc((size_t)dense)))
        return CAL_FAIL_NOMEM(err);
    copy_halves(&tile, n, tensor->data, *copy);
    return 0;
}
