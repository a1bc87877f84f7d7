/* wishes.h: what the overrides that were found for a tensor ask of it. */
#ifndef CAL_PASSES_PARTS_WISHES_H
#define CAL_PASSES_PARTS_WISHES_H

#include "solver/passes/parts/state.h"

/* What overrides ask of a type that is still to be solved; each may be NULL. */
struct cal_wish {
    const struct cal_storage *storage;
    const struct cal_override *scheme;
};

struct cal_wish cal_wish_of(const struct cal_facts *facts);

/* Whether an override gives the tensor a type, even if no op needs one. */
bool cal_is_demanded(const struct cal_facts *facts);

/* Whether an override leaves the tensor in float. */
bool cal_is_left_in_float(const struct cal_facts *facts);

#endif
