/* prediction.h: what a tensor loses in a type. */
#ifndef CAL_PASSES_PARTS_PREDICTION_H
#define CAL_PASSES_PARTS_PREDICTION_H

#include "solver/passes/parts/state.h"

/* The predicted signal-to-noise ratio of a tensor in a type, or that of its values without their
 * outliers if it is lower. */
double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type);

/* The noise in the outputs, over their signal, from rounding a tensor with one scale. */
double cal_activation_noise(struct cal_solver *s, uint32_t tensor, struct cal_storage storage,
                            struct cal_qparams pair);

static inline struct cal_qparams cal_first_pair(const struct cal_type *type)
{
    return (struct cal_qparams){type->scales[0], type->zero_points[0]};
}

/* The magnitude that a tensor's values stay under but for its outliers, or infinity. */
float cal_outlier_limit_of(const struct cal_facts *facts);

/* Whether two tensors are known to fare alike in any type with one scale, as those on both sides of
 * a Reshape do. */
bool cal_hold_same_values(const struct cal_facts *a, const struct cal_facts *b);

#endif
