/* overrides.h: finds the tensors and ops that each override means, and turns it into facts.
 * Where several meet, one of the solve beats one of the graph, a name beats a glob, and a glob with
 * more plain characters beats one with fewer. Their order in the list never matters. */
#ifndef CAL_PASSES_FACTS_OVERRIDES_H
#define CAL_PASSES_FACTS_OVERRIDES_H

#include "solver/passes/parts/state.h"

/* Fails with CAL_EINVALID if one matches nothing or names a tensor that is no float. */
int cal_apply_overrides(struct cal_solver *s, struct cal_error *err);

#endif
