/* slicings.h: how a candidate or an override would slice a weight. */
#ifndef CAL_PASSES_PARTS_SLICINGS_H
#define CAL_PASSES_PARTS_SLICINGS_H

#include "solver/passes/parts/slices.h"

/* Blocks lie along the axis that the op sums over: the first that is not the channels'. */
struct cal_slicing cal_slicing_for(const struct cal_candidate *candidate, int axis);

/* Why the tensor cannot be sliced so, by its shape, or NULL. */
const char *cal_why_unsliceable(struct cal_solver *s, uint32_t t, struct cal_slicing wanted);

/* The axis that an override names for the tensor's scales, or CAL_UNKNOWN. */
int cal_forced_axis(const struct cal_solver *s, const struct cal_facts *facts);

#endif
