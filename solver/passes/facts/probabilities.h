/* probabilities.h: finds the tensors in which a few winners stand far above the rest by design.
 * The rest rightly round to 0, so the winners must not count as outliers. */
#ifndef CAL_PASSES_FACTS_PROBABILITIES_H
#define CAL_PASSES_FACTS_PROBABILITIES_H

#include "solver/passes/parts/state.h"

/* Where no rule says what made a tensor, only its range can tell. */
bool cal_look_like_probabilities(const struct cal_facts *facts);

/* Among an op's results, once their ranges and its operands' facts are known. */
void cal_find_probabilities(struct cal_solver *s, uint32_t op);

#endif
