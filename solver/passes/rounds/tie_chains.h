/* tie_chains.h: follows the ties of a cluster, breadth first, to name the chain between two
 * members. */
#ifndef CAL_PASSES_ROUNDS_TIE_CHAINS_H
#define CAL_PASSES_ROUNDS_TIE_CHAINS_H

#include "solver/passes/parts/state.h"

/* Fills in the solver's `walk` for the cluster of `start`. Gives false without memory. */
bool cal_walk_ties(struct cal_solver *s, uint32_t start);

/* Names the ops that tie `a` to `b`, a member of its cluster. */
const char *cal_tie_chain(struct cal_solver *s, uint32_t a, uint32_t b);

/* The member that sets one end of a cluster's range, or CAL_NO_ID. */
uint32_t cal_find_extreme(const struct cal_solver *s, uint32_t first, bool greatest);

#endif
