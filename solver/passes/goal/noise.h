/* noise.h: predicts the noise that each rounding causes in the outputs, over their signal. Noise
 * from different places is taken to be independent, so the powers add. */
#ifndef CAL_PASSES_GOAL_NOISE_H
#define CAL_PASSES_GOAL_NOISE_H

#include "solver/passes/parts/state.h"

/* Once the weights have types: each layer's `weight_noise`, and that of each table. */
void cal_predict_weights(struct cal_solver *s);

/* Once the activations have types: each anchor's `noise`, and their sum. */
void cal_predict_noise(struct cal_solver *s);

/* Of the outputs, with the problem's correction. */
double cal_predicted_db(const struct cal_solver *s);

/* The share of the noise that stands in an anchor's entry. Uses that share one rounding each show
 * all of it, and a constant shows that of its uses. */
double cal_noise_share(const struct cal_solver *s, uint32_t anchor);

/* Of an op's weight or table, after any rewrite. */
double cal_weight_noise(const struct cal_solver *s, uint32_t op);

/* Whether `apply` is to remove the mean error of a layer's result. */
bool cal_corrects_bias(struct cal_solver *s, uint32_t op);

#endif
