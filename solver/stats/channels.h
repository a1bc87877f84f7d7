/* channels.h: from one tensor to its moments, its gain or its pairs.
 * Each call runs in the default float mode. */
#ifndef CAL_CHANNELS_H
#define CAL_CHANNELS_H

#include "solver/stats/scan.h"
#include "solver/stats/slices.h"

/* One tensor's ranges and sums, before they are rounded. */
struct cal_channels {
    struct cal_shard shard;
    struct cal_slicing slicing; /* without channels if the axis has no indices */
    struct cal_scan_arrays arrays;
    char *block;      /* that the arrays lie in, for `free`; NULL without channels */
    uint64_t repeats; /* of each value that was skipped */
    /* The rest is only for moments. */
    size_t n_here;         /* channels that the tensor has, if it is a shard */
    struct cal_range hull; /* of the ranges */
    bool all_finite;       /* and there are values, without which `hull` is unset */
};

int cal_moments_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                     const struct cal_observe_options *options, struct cal_channels *out,
                     struct cal_error *err);
int cal_gain_find(const struct cal_kernels *kernels, const struct cal_tensor *gradient,
                  bool has_axis, int axis, struct cal_channels *out, struct cal_error *err);

/* Each adds what was found to slices with the same slicing, once. */
void cal_moments_add(struct cal_slices *moments, const struct cal_channels *found);
void cal_gain_add(struct cal_slices *gain, const struct cal_channels *found);

/* Leaves new slices in `*out`, for `free`, unless the axis has no indices. */
int cal_pairs_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                   const struct cal_observe_options *options, struct cal_slices **out,
                   struct cal_error *err);

#endif
