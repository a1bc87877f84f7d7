/* budget.h: spends the target's bits for each weight where they remove the most output noise. */
#ifndef CAL_PASSES_FORMATS_BUDGET_H
#define CAL_PASSES_FORMATS_BUDGET_H

#include "solver/passes/formats/groups.h"

/* The mean over all weights, in the formats that are chosen. */
double cal_mean_bits(const struct cal_groups *groups);

/* Chooses each group's format. Fails with CAL_EINVALID if the smallest are over the budget. */
int cal_spend_budget(struct cal_solver *s, struct cal_groups *groups, struct cal_error *err);

#endif
