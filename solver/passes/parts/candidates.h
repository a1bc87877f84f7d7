/* candidates.h: the types that an anchor may take, in order. */
#ifndef CAL_PASSES_PARTS_CANDIDATES_H
#define CAL_PASSES_PARTS_CANDIDATES_H

#include "solver/passes/parts/wishes.h"

/* The offered candidates as a wish leaves them. Returns their number. */
size_t cal_list_candidates(const struct cal_solver *s, struct cal_candidates offered,
                           struct cal_wish wish, struct cal_candidate out[CAL_MAX_CANDIDATES]);

struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed);
int cal_accumulator_bits(const struct cal_target *target, struct cal_storage storage);

#endif
