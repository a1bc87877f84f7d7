#include "solver/types/layout.h"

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
