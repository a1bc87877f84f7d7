/* channels.h: from one tensor to its moments, its gain or its pairs.
 * Each call runs in the default float mode. It leaves new slices in `*out`, for `free` even if it
 * fails, or NULL if the axis has no indices. */
#ifndef CAL_CHANNELS_H
#define CAL_CHANNELS_H

#include "solver/stats/scan.h"
#include "solver/stats/slices.h"

int cal_moments_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                     const struct cal_observe_options *options, struct cal_slices **out,
                     struct cal_error *err);

int cal_gain_find(const struct cal_kernels *kernels, const struct cal_tensor *gradient,
                  bool has_axis, int axis, struct cal_slices **out, struct cal_error *err);

int cal_pairs_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                   const struct cal_observe_options *options, struct cal_slices **out,
                   struct cal_error *err);

#endif
