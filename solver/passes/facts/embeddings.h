/* embeddings.h: the ops that make a transformer's tokens, from words or from patches. Each yields
 * to any override of the op or its tensors. */
#ifndef CAL_PASSES_FACTS_EMBEDDINGS_H
#define CAL_PASSES_FACTS_EMBEDDINGS_H

#include "solver/passes/parts/state.h"

void cal_find_embeddings(struct cal_solver *s);

/* Whether a constant has the shape of a table, and its rows are looked up. */
bool cal_looks_like_table(const struct cal_solver *s, uint32_t tensor);

#endif
