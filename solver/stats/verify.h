/* verify.h: whether a summary from outside could have come from real values.
 * Every summary that observing and merging produce passes. */
#ifndef CAL_VERIFY_H
#define CAL_VERIFY_H

#include "solver/stats/public.h"

/* Fails with CAL_EINVALID if the counts, the slices or the histogram contradict the range. A
 * solver that trusted such slices or bins would cut off values without knowing. */
int cal_summary_verify(const struct cal_summary *summary, struct cal_error *err);

#endif
