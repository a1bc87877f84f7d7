/* widths.h: for a target whose kernels read and give activations of one width.
 * An op runs at the width of its widest operand or result. The others are widened at that op alone,
 * by requantizing on its edges, so one wide tensor does not widen the rest of the model. */
#ifndef CAL_PASSES_ROUNDS_WIDTHS_H
#define CAL_PASSES_ROUNDS_WIDTHS_H

#include "solver/passes/parts/state.h"

void cal_match_widths(struct cal_solver *s);

/* The quantized op that gave an anchor its `bits`, or CAL_NO_ID. */
uint32_t cal_width_setter(const struct cal_solver *s, uint32_t anchor);

#endif
