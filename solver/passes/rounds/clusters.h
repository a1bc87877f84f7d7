/* clusters.h: groups the anchors that must share a type, by union-find.
 * A use that shares its tensor's type is no member itself: the tensor stands for it. */
#ifndef CAL_PASSES_ROUNDS_CLUSTERS_H
#define CAL_PASSES_ROUNDS_CLUSTERS_H

#include "solver/passes/parts/state.h"

void cal_form_clusters(struct cal_solver *s);

/* The anchor that stands for a live use in its cluster: its tensor, unless it is solved apart. */
uint32_t cal_use_home(const struct cal_solver *s, uint32_t use);

/* The type that a tensor is pinned to in this round, or NULL. */
const struct cal_choice *cal_tensor_pin(const struct cal_solver *s, uint32_t tensor);

/* Result `i` of an op that ties, if it is in the op's cluster, or else CAL_NO_ID. */
uint32_t cal_tied_result(const struct cal_solver *s, uint32_t op, uint32_t i);
bool cal_is_tied_result(const struct cal_solver *s, uint32_t anchor);

/* The result of the Relu or Clip that is merged into the op before it, or CAL_NO_ID. */
uint32_t cal_fused_into(const struct cal_solver *s, uint32_t t);

/* Whether other members of its cluster already bring this one's values. */
bool cal_is_redundant(const struct cal_solver *s, uint32_t anchor);

/* Whether its tensor's overrides apply to an anchor. They do not reach across a detached use. */
bool cal_bears_overrides(const struct cal_solver *s, uint32_t anchor);
bool cal_has_forced_range(const struct cal_solver *s, uint32_t anchor);

/* Whether an override keeps an anchor out of float. */
bool cal_must_be_quantized(const struct cal_solver *s, uint32_t anchor);

#endif
