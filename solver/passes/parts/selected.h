/* selected.h: the types that a solve has selected. */
#ifndef CAL_PASSES_PARTS_SELECTED_H
#define CAL_PASSES_PARTS_SELECTED_H

#include "solver/passes/parts/state.h"

/* A tensor's own type, or NULL in float. */
static inline const struct cal_choice *cal_tensor_choice(const struct cal_solver *solver,
                                                         uint32_t tensor)
{
    return solver->facts[tensor].typed ? solver->anchors[tensor].choice : NULL;
}

/* The type of a use if it is quantized otherwise than its tensor, or else NULL. */
const struct cal_choice *cal_use_choice(const struct cal_solver *solver, uint32_t use);

/* Whether quantizing after the tensor's one reader, a Relu or a Clip, gives the same values, and
 * that op then changes nothing. */
bool cal_is_absorbed(const struct cal_solver *solver, uint32_t tensor);

#endif
