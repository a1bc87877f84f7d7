/* tiling.h: which pair of a type serves each element of a dense tensor. */
#ifndef CAL_TYPES_TILING_H
#define CAL_TYPES_TILING_H

#include "solver/types/type.h"

/* `n` indices, each of which moves on by `step` pairs. */
struct cal_pair_axis {
    size_t n, step;
};

/* The elements form panels of rows. Along a row the step is 0 or 1. */
struct cal_tiling {
    int rank;
    /* Fastest first: columns, rows, then those that count the panels. Blocks make two of one. */
    struct cal_pair_axis axes[2 * CAL_MAX_RANK];
};

/* The shape must fit the type and not be empty. */
void cal_tiling_init(struct cal_tiling *tiling, const struct cal_type *type, int rank,
                     const int64_t *shape);

size_t cal_tiling_first_pair(const struct cal_tiling *tiling, size_t panel);

#endif
