/* placement.h: decides which ops run on quantized values, and so which anchors need a type.
 * A pass forward finds the tensors that come quantized, and one backward those that are wanted so.
 */
#ifndef CAL_PASSES_ROUNDS_PLACEMENT_H
#define CAL_PASSES_ROUNDS_PLACEMENT_H

#include "solver/passes/parts/state.h"

void cal_place_ops(struct cal_solver *s);

#endif
