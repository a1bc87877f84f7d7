/* slices.h: the ranges of a tensor's channels and blocks, from its values or its statistics. */
#ifndef CAL_SOLVE_PARTS_SLICES_H
#define CAL_SOLVE_PARTS_SLICES_H

#include "solver/solve/parts/state.h"

/* Slices: one for each index of `axis` and, with a `block_size`, each block along `block_axis`. */
struct cal_cutting {
    int axis; /* CAL_UNKNOWN for none */
    int block_axis;
    int64_t block_size;
};

/* The size of an axis, or CAL_UNKNOWN. */
int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis);

/* The size of an axis by the graph or else by the statistics, or CAL_UNKNOWN. */
int64_t cal_tensor_channels(struct cal_solver *s, uint32_t tensor, int axis);

/* A summary of the tensor with these slices, or NULL if there is none. It lasts until that tensor
 * is asked for other slices. */
const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor,
                                            struct cal_cutting cutting);

/* The same slices in the axes of a view's source. */
struct cal_cutting cal_source_cutting(const struct cal_facts *view, struct cal_cutting cutting);

/* The number of slices if none is empty. */
size_t cal_first_empty_slice(const struct cal_summary *summary);

/* The range under each of a type's `n` pairs: that of its slice, or that of the tensor if there are
 * no such slices. Its columns are NULL without memory. */
struct cal_ranges cal_pair_ranges(struct cal_solver *s, uint32_t tensor, struct cal_cutting cutting,
                                  size_t n);

/* For each index of an axis, the sum of the magnitudes of a constant's values; NULL unless the
 * graph has them. All values make one sum if the axis is CAL_UNKNOWN. */
const double *cal_channel_sums(struct cal_solver *s, uint32_t tensor, int axis, size_t *n);

#endif
