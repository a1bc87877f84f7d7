/* tensors.h: what the graph and the statistics say of each tensor. */
#ifndef CAL_PASSES_FACTS_TENSORS_H
#define CAL_PASSES_FACTS_TENSORS_H

#include "solver/passes/parts/state.h"

/* Starts each tensor's facts: its range, its dtype, and whether it is a constant or a view. */
void cal_read_tensors(struct cal_solver *s);

/* The values of a tensor that its range leaves out. */
struct cal_nonfinite cal_count_nonfinite(const struct cal_solver *s, uint32_t tensor);

#endif
