/* gains.h: each tensor's size, power and gain. The gain is the outputs' noise-to-signal ratio for
 * white noise of unit variance in the tensor, summed over the outputs. Where the run has none, it
 * is carried back from the tensors that follow, as if all noise were independent. */
#ifndef CAL_PASSES_FACTS_GAINS_H
#define CAL_PASSES_FACTS_GAINS_H

#include "solver/passes/parts/state.h"

void cal_find_gains(struct cal_solver *s);

/* The gain of noise that only one reader of a tensor sees, estimated from that reader's results. */
double cal_use_gain(const struct cal_solver *s, uint32_t use);

#endif
