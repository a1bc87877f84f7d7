#include "solver/passes/parts/slicings.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/stats/slices.h"

struct cal_slicing cal_slicing_for(const struct cal_candidate *candidate, int axis)
{
    if (candidate->scheme == CAL_PER_LAYER)
        return cal_slicing_along(CAL_UNKNOWN, 0, 0);
    if (candidate->scheme == CAL_PER_AXIS)
        return cal_slicing_along(axis, 0, 0);
    return cal_slicing_along(axis, axis == 0, candidate->block_size);
}

const char *cal_why_unsliceable(struct cal_solver *s, uint32_t t, struct cal_slicing wanted)
{
    if (cal_source_slicing(&s->facts[t], wanted).axis == CAL_AXIS_NONE)
        return wanted.block_size ? "it has no axes for channels and blocks here"
                                 : "it has no axis of channels here";
    if (!wanted.block_size)
        return NULL;
    int64_t size = cal_tensor_size(s, t, wanted.block_axis);
    const struct cal_summary *summary = s->facts[t].summary;
    if (size == CAL_UNKNOWN && summary && summary->slices)
        size = (int64_t)((summary->whole ? summary->whole : summary->count) /
                         summary->slices->slicing.n_channels);
    if (size > 0 && size % wanted.block_size)
        return CAL_SAY(s, "blocks of %" PRIu32 " do not divide its %" PRId64 " inputs",
                       wanted.block_size, size);
    return NULL;
}

int cal_forced_axis(const struct cal_solver *s, const struct cal_facts *facts)
{
    const struct cal_override *scheme = cal_wish_of(facts).scheme;
    if (facts->pin)
        return facts->pin->type.kind == CAL_TYPE_PER_AXIS ? facts->pin->type.axis : CAL_UNKNOWN;
    if (!scheme || !scheme->has_axis)
        return CAL_UNKNOWN;
    int axis = CAL_MAX(scheme->axis < 0 ? scheme->axis + facts->rank : scheme->axis, CAL_UNKNOWN);
    /* An override that a view inherits counts the axes of the source. */
    for (int i = 0;
         facts->axes && facts->forced == s->facts[facts->source].forced && i < facts->rank; i++)
        if (facts->axes[i] == axis)
            return i;
    return axis;
}
