/* observe.h: from a tensor's values to its summary. */
#ifndef CAL_OBSERVE_H
#define CAL_OBSERVE_H

#include "solver/kernels/kernels.h"

/* `cal_summary_add` and `cal_summary_add_gain` with a chosen variant of the kernels. */
int cal_summary_add_with(const struct cal_kernels *kernels, struct cal_summary *summary,
                         const struct cal_tensor *tensor, const struct cal_observe_options *options,
                         struct cal_error *err);
int cal_summary_add_gain_with(const struct cal_kernels *kernels, struct cal_summary *summary,
                              const struct cal_tensor *gradient, bool has_axis, int axis,
                              struct cal_error *err);

#endif
