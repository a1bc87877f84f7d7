/* conflicts.h: where the facts of a cluster cannot all hold, requantizes or says why not. */
#ifndef CAL_PASSES_ROUNDS_CONFLICTS_H
#define CAL_PASSES_ROUNDS_CONFLICTS_H

#include "solver/passes/parts/state.h"

/* Detaches the uses at which a cluster's ties meet a tensor with given facts. Gives false if there
 * are none left, or the target does not allow it. */
bool cal_requantize(struct cal_solver *s, uint32_t first);

/* Faults a member for a demand that cannot hold beside that of another. */
void cal_fault_clash(struct cal_solver *s, uint32_t a, uint32_t b);

/* What the assigned type leaves of a member, or of a part of it that fares worse. */
struct cal_harm {
    uint32_t tensor;
    double db;
};

struct cal_harm cal_find_harm(struct cal_solver *s, uint32_t anchor);

/* Says how far the assigned type leaves a member under the floor, and which other is the cause. */
const char *cal_describe_harm(struct cal_solver *s, uint32_t first, uint32_t victim);

#endif
