/* layout.h: which pair of a type serves each element of a dense tensor. */
#ifndef CAL_TYPES_LAYOUT_H
#define CAL_TYPES_LAYOUT_H

#include "solver/types/type.h"

/* `n` indices, each of which moves on by `step` pairs. */
struct cal_pair_axis {
    size_t n, step;
};

/* The elements form panels of rows. Along a row the step is 0 or 1. */
struct cal_layout {
    int rank;
    /* Fastest first: columns, rows, then those that count the panels. Blocks make two of one. */
    struct cal_pair_axis axes[2 * CAL_MAX_RANK];
};

/* The shape must fit the type and not be empty. */
void cal_layout_init(struct cal_layout *layout, const struct cal_type *type, int rank,
                     const int64_t *shape);

size_t cal_layout_first_pair(const struct cal_layout *layout, size_t panel);

#endif
