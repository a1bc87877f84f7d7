/* fixed_results.h: results whose type is that of a kernel, such as a Softmax's 256 steps over [0,
 * 1). */
#ifndef CAL_PASSES_FACTS_FIXED_RESULTS_H
#define CAL_PASSES_FACTS_FIXED_RESULTS_H

#include "solver/passes/parts/state.h"

/* Pins the result of an op whose kernel dictates its type. */
void cal_pin_result(struct cal_solver *s, uint32_t op);

#endif
