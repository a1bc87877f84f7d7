/* formats.h: the solve for a target with formats, as language models' servers are. It names a
 * format for each layer's weight and input, and leaves the scales of blocks to solver/apply/blocks
 * and to the server. So its work and its answer grow with the layers, and not with their sizes. */
#ifndef CAL_PASSES_FORMATS_FORMATS_H
#define CAL_PASSES_FORMATS_FORMATS_H

#include "solver/passes/parts/state.h"
#include "solver/plan/needs.h"

/* Takes the place of the rounds and the goal. Fails with CAL_EINVALID for a budget that cannot be
 * met, or a KV cache that the graph lacks. */
int cal_select_formats(struct cal_solver *s, struct cal_error *err);

/* What any budget calls for. `needs` starts with nothing asked. */
void cal_ask_for_formats(const struct cal_solver *s, struct cal_need *needs);

#endif
