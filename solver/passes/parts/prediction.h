/* prediction.h: what a tensor loses in a type. */
#ifndef CAL_PASSES_PARTS_PREDICTION_H
#define CAL_PASSES_PARTS_PREDICTION_H

#include "solver/passes/parts/state.h"

/* The predicted signal-to-noise ratio of a tensor in a type, or that of its values without their
 * outliers if it is lower. */
double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type);

/* The magnitude that a tensor's values stay under but for its outliers, or infinity. */
float cal_outlier_limit_of(const struct cal_facts *facts);

/* Whether two tensors are known to fare alike in any type with one scale, as those on both sides of
 * a Reshape do. */
bool cal_hold_same_values(const struct cal_facts *a, const struct cal_facts *b);

#endif
