/* channel_axes.h: a scale for each channel of a cluster of activations.
 * The channels may lie on another axis in each member, so the axis is carried along the ties. An op
 * that cannot carry it goes to float, which parts the cluster. */
#ifndef CAL_PASSES_ROUNDS_CHANNEL_AXES_H
#define CAL_PASSES_ROUNDS_CHANNEL_AXES_H

#include "solver/passes/parts/drafts.h"

/* Gives each member of a cluster the axis of its `n` channels. Gives false if some tie cannot. */
bool cal_spread_axis(struct cal_solver *s, uint32_t seed, int axis, size_t n);

/* NULL with `why` set if the candidate loses, and without if the cluster must be formed anew. */
struct cal_draft *cal_fit_per_axis(struct cal_solver *s, uint32_t first,
                                   const struct cal_candidate *candidate, const char **why);

#endif
