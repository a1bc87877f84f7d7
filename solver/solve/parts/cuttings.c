#include "solver/solve/parts/cuttings.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/solve/parts/candidates.h"
#include "solver/solve/parts/op_rules.h"
#include "solver/solve/parts/slices.h"
#include "solver/solve/parts/wishes.h"
#include "solver/solve/parts/wording.h"
#include "solver/stats/slices.h"

struct cal_cutting cal_cutting_for(const struct cal_candidate *candidate, int axis)
{
    if (candidate->scheme == CAL_PER_LAYER)
        return (struct cal_cutting){.axis = CAL_UNKNOWN};
    if (candidate->scheme == CAL_PER_AXIS)
        return (struct cal_cutting){.axis = axis};
    return (struct cal_cutting){axis, axis == 0, candidate->block_size};
}

const char *cal_why_uncut(struct cal_solver *s, uint32_t t, struct cal_cutting cutting)
{
    if (cal_source_cutting(&s->facts[t], cutting).axis == CAL_UNKNOWN)
        return cutting.block_size ? "it has no axes for channels and blocks here"
                                  : "it has no axis of channels here";
    if (!cutting.block_size)
        return NULL;
    int64_t size = cal_tensor_size(s, t, cutting.block_axis);
    const struct cal_summary *summary = s->facts[t].summary;
    if (size == CAL_UNKNOWN && summary && summary->slices)
        size = (int64_t)((summary->whole ? summary->whole : summary->count) /
                         summary->slices->slicing.n_channels);
    if (size > 0 && size % cutting.block_size)
        return CAL_SAY(s, "blocks of %" PRId64 " do not divide its %" PRId64 " inputs",
                       cutting.block_size, size);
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

static struct cal_cutting wanted_by(struct cal_solver *s, uint32_t use)
{
    uint32_t t = s->graph->uses[use].tensor;
    enum cal_operand role = cal_use_role(s, use);
    struct cal_cutting wanted = {
        role == CAL_OPERAND_BIAS ? CAL_MAX(s->facts[t].rank - 1, 0) : CAL_UNKNOWN, 0, 0};
    if (role != CAL_OPERAND_BIAS && role != CAL_OPERAND_WEIGHT)
        wanted.axis = cal_forced_axis(s, &s->facts[t]);
    struct cal_candidate candidates[CAL_MAX_CANDIDATES];
    size_t n = cal_list_candidates(s, s->target->weights, cal_wish_of(&s->facts[t]), candidates);
    for (size_t c = 0; role == CAL_OPERAND_WEIGHT && c < n && wanted.axis == CAL_UNKNOWN; c++) {
        struct cal_cutting cutting = cal_cutting_for(&candidates[c], cal_channel_axis(s, use));
        if (!cal_why_uncut(s, t, cutting))
            wanted = cutting;
    }
    return cal_source_cutting(&s->facts[t], wanted);
}

struct cal_cutting *cal_wanted_slices(struct cal_solver *solver)
{
    const struct cal_graph *graph = solver->graph;
    struct cal_cutting *wanted = CAL_NEW(&solver->arena, struct cal_cutting, graph->n_tensors);
    for (uint32_t t = 0; wanted && t < graph->n_tensors; t++)
        wanted[t].axis = CAL_UNKNOWN;
    for (uint32_t use = 0; wanted && use < graph->n_uses; use++) {
        uint32_t t = graph->uses[use].tensor;
        if (t != CAL_NO_ID && wanted[solver->facts[t].source].axis == CAL_UNKNOWN)
            wanted[solver->facts[t].source] = wanted_by(solver, use);
    }
    return solver->arena.failed ? NULL : wanted;
}
