/* costs.h: predicts the time of one batch on the target, in nanoseconds. */
#ifndef CAL_PASSES_GOAL_COSTS_H
#define CAL_PASSES_GOAL_COSTS_H

#include "solver/passes/parts/state.h"

/* No change is cheaper than this, and no smaller saving is worth making. */
#define CAL_LEAST_TIME 1e3
#define CAL_NOTABLE_TIME 5e4

/* Those of a product, or 0. */
double cal_op_multiplications(const struct cal_solver *s, uint32_t op);

double cal_op_time(const struct cal_solver *s, uint32_t op, bool quantized);

/* Of one more op that reads and writes all of a tensor. */
double cal_pass_time(const struct cal_solver *s, uint32_t tensor);

/* Of quantizing a tensor, or of dequantizing it. */
double cal_cast_time(const struct cal_solver *s, uint32_t tensor);

/* Of a float product over `n` of a layer's input channels, and of adding its result. */
double cal_split_time(const struct cal_solver *s, uint32_t op, uint32_t n);

/* What is worth giving up to make the file smaller by so many bytes. */
double cal_bytes_time(double bytes);

/* Of the model as it is placed, or all in float. */
double cal_model_time(const struct cal_solver *s, bool placed);

#endif
