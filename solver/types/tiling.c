#include "solver/types/tiling.h"

#include "solver/base/array.h"

static void push(struct cal_tiling *tiling, size_t n, size_t step)
{
    if (n == 1)
        return;
    struct cal_pair_axis *last = &tiling->axes[CAL_MAX(tiling->rank, 1) - 1];
    if (tiling->rank && step == last->step * last->n)
        last->n *= n;
    else
        tiling->axes[tiling->rank++] = (struct cal_pair_axis){n, step};
}

void cal_tiling_init(struct cal_tiling *tiling, const struct cal_type *type, int rank,
                     const int64_t *shape)
{
    tiling->rank = 0;
    tiling->axes[0] = tiling->axes[1] = (struct cal_pair_axis){1, 0};
    size_t step = 1;
    for (int d = rank - 1; d >= 0; d--) {
        size_t n_pairs = type->kind == CAL_TYPE_SUB_CHANNEL ? (size_t)type->shape[d]
                         : d == type->axis                  ? type->n
                                                            : 1;
        push(tiling, (size_t)shape[d] / n_pairs, 0);
        push(tiling, n_pairs, step);
        step *= n_pairs;
    }
}

size_t cal_tiling_first_pair(const struct cal_tiling *tiling, size_t panel)
{
    size_t pair = 0;
    for (int d = 2; d < tiling->rank; panel /= tiling->axes[d++].n)
        pair += panel % tiling->axes[d].n * tiling->axes[d].step;
    return pair;
}
