/* derived.h: what follows for a tensor from the ops around it: the range of one that was not
 * observed, the cut of a Relu after it, and the type that a kernel fixes. */
#ifndef CAL_PASSES_FACTS_DERIVED_H
#define CAL_PASSES_FACTS_DERIVED_H

#include "solver/passes/parts/state.h"

void cal_derive_facts(struct cal_solver *s);

#endif
