/* bias.h: the explicit scale of a bias, and room in the accumulator.
 * An integer kernel adds the stored bias to a sum of products, so the bias must have the scale of
 * the input times that of the weight. Where it would not fit, or the sum could then wrap, the
 * weight's scale rises: the bias is never clipped. */
#ifndef CAL_PASSES_ROUNDS_BIAS_H
#define CAL_PASSES_ROUNDS_BIAS_H

#include "solver/passes/parts/drafts.h"

/* Widens the scales of a weight, unless it is NULL, until neither the op's bias nor its sums can
 * overflow, and gives the bias its type. */
void cal_solve_bias(struct cal_solver *s, uint32_t op, struct cal_draft *weight);

#endif
