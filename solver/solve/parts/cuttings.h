/* cuttings.h: how a candidate or an override would cut a weight into slices. */
#ifndef CAL_SOLVE_PARTS_CUTTINGS_H
#define CAL_SOLVE_PARTS_CUTTINGS_H

#include "solver/solve/parts/slices.h"

/* Blocks lie along the axis that the op sums over: the first that is not the channels'. */
struct cal_cutting cal_cutting_for(const struct cal_candidate *candidate, int axis);

/* Why the tensor cannot be cut so, by its shape, or NULL. */
const char *cal_why_uncut(struct cal_solver *s, uint32_t t, struct cal_cutting cutting);

/* The axis that an override names for the tensor's scales, or CAL_UNKNOWN. */
int cal_forced_axis(const struct cal_solver *s, const struct cal_facts *facts);

/* After `cal_solver_prepare`: for each tensor, the slices that the target would use if it is a
 * constant; NULL without memory. */
struct cal_cutting *cal_wanted_slices(struct cal_solver *solver);

#endif
