/* searches.h: remembers range searches, since each round meets most clusters unchanged. */
#ifndef CAL_PASSES_PARTS_SEARCHES_H
#define CAL_PASSES_PARTS_SEARCHES_H

#include "solver/passes/parts/state.h"

/* `cal_method_range` of the first `n` of the solver's `samples`, which are those of a cluster that
 * starts with `tensor`. Gives false without memory. */
bool cal_search_range(struct cal_solver *s, uint32_t tensor, const struct cal_grid *grid, size_t n,
                      struct cal_range *out);

#endif
