/* slices.h: the ranges of a tensor's channels and blocks, from its values or its statistics. */
#ifndef CAL_PASSES_PARTS_SLICES_H
#define CAL_PASSES_PARTS_SLICES_H

#include "solver/passes/parts/state.h"
#include "solver/stats/slices.h"

/* The size of an axis, or CAL_UNKNOWN. */
int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis);

/* The product of the sizes, or NaN if one is unknown. */
double cal_tensor_elements(const struct cal_solver *s, uint32_t tensor);

/* The size of an axis by the graph or else by the statistics, or CAL_UNKNOWN. */
int64_t cal_tensor_channels(struct cal_solver *s, uint32_t tensor, int axis);

/* A summary of the tensor with these slices, or NULL if there is none. It lasts until that tensor
 * is asked for other slices. */
const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor,
                                            struct cal_slicing asked);

/* The same slices in the axes of a view's source. */
struct cal_slicing cal_source_slicing(const struct cal_facts *view, struct cal_slicing asked);
struct cal_axes cal_source_axes(const struct cal_facts *view, struct cal_axes axes);

/* The number of slices if none is empty. */
size_t cal_first_empty_slice(const struct cal_summary *summary);

/* The range under each of a type's `n` pairs: that of its slice, or that of the tensor if there are
 * no such slices. Its columns are NULL without memory. */
struct cal_ranges cal_pair_ranges(struct cal_solver *s, uint32_t tensor, struct cal_slicing asked,
                                  size_t n);

/* Under each of `n` scales along `axis`, whose values lie in `ranges`: the greatest sum of two
 * neighbours along `pair_axes`. NULL if the weight was not observed so. */
const float *cal_pair_peaks(struct cal_solver *s, uint32_t tensor, int axis,
                            struct cal_axes pair_axes, struct cal_ranges ranges, size_t n);

/* For each index of an axis, the sum of the magnitudes of a constant's values; NULL unless the
 * graph has them. All values make one sum if the axis is CAL_UNKNOWN. */
const double *cal_channel_sums(struct cal_solver *s, uint32_t tensor, int axis, size_t *n);

#endif
