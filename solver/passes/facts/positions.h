/* positions.h: finds the floats that stand for sizes and positions, which must stay exact.
 * Exporters compute a Resize's size, or the angles of a rotary embedding, in float. An error that
 * is small against such a tensor's range still changes a shape, or turns a sine over. */
#ifndef CAL_PASSES_FACTS_POSITIONS_H
#define CAL_PASSES_FACTS_POSITIONS_H

#include "solver/passes/parts/state.h"

void cal_find_positions(struct cal_solver *s);

#endif
