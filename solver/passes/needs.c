/* needs.c: data can only send tensors to float, so a placement without any quantizes the most. */
#include "solver/plan/needs.h"

#include "solver/passes/facts/embeddings.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slicings.h"
#include "solver/passes/passes.h"
#include "solver/passes/rounds/placement.h"

static struct cal_slicing wanted_by(struct cal_solver *s, uint32_t use)
{
    uint32_t t = s->graph->uses[use].tensor;
    enum cal_operand role = cal_use_role(s, use);
    struct cal_slicing wanted = cal_slicing_along(
        role == CAL_OPERAND_BIAS ? CAL_MAX(s->facts[t].rank - 1, 0) : CAL_UNKNOWN, 0, 0);
    if (role != CAL_OPERAND_BIAS && role != CAL_OPERAND_WEIGHT)
        wanted.axis = cal_forced_axis(s, &s->facts[t]);
    struct cal_candidate candidates[CAL_MAX_CANDIDATES];
    size_t n = cal_list_candidates(s, s->target->weights, cal_wish_of(&s->facts[t]), candidates);
    for (size_t c = 0; role == CAL_OPERAND_WEIGHT && c < n && wanted.axis == CAL_AXIS_NONE; c++) {
        struct cal_slicing offered = cal_slicing_for(&candidates[c], cal_channel_axis(s, use));
        if (!cal_why_unsliceable(s, t, offered))
            wanted = offered;
    }
    return cal_source_slicing(&s->facts[t], wanted);
}

static void ask_for_weight(struct cal_solver *s, uint32_t use, bool any_target,
                           struct cal_need *needs)
{
    uint32_t t = s->graph->uses[use].tensor, source = s->facts[t].source;
    struct cal_need *need = &needs[source];
    if (any_target || s->target->avx2_safe)
        need->pair_axes = s->facts[source].pair_axes;
    if (need->slicing.axis != CAL_AXIS_NONE)
        return;
    struct cal_slicing wanted = wanted_by(s, use);
    bool table = any_target ? cal_looks_like_table(s, t) : s->facts[t].table;
    need->slicing = table && wanted.axis == CAL_AXIS_NONE ? cal_slicing_along(0, 0, 0) : wanted;
}

static void ask_for_activation(const struct cal_solver *s, uint32_t t, bool any_target,
                               struct cal_need *needs)
{
    const struct cal_facts *facts = &s->facts[t];
    /* The range of a fused tensor follows from that of its reader's result. */
    bool follows = false;
    CAL_EACH_READER (s, t, use)
        follows = facts->fused && s->anchors[s->graph->ops[s->graph->uses[use].op].outputs[0]].live;
    needs[t].activation |= any_target || (s->anchors[t].live && !follows);
    const struct cal_override *range = facts->forced ? facts->forced->range : NULL;
    uint32_t lender = range ? cal_names_find(&s->graph->names, range->range_of) : CAL_NO_ID;
    if (lender != CAL_NO_ID && !s->facts[lender].constant)
        needs[lender].activation = true;
}

static void ask(struct cal_solver *s, bool any_target, struct cal_need *needs)
{
    const struct cal_graph *graph = s->graph;
    cal_place_ops(s);
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        const struct cal_facts *facts = &s->facts[t];
        needs[t] = (struct cal_need){.weight = facts->constant && facts->expressed && !facts->axes,
                                     .slicing.axis = CAL_AXIS_NONE};
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (s->facts[t].expressed && !s->facts[t].constant)
            ask_for_activation(s, t, any_target, needs);
    for (uint32_t use = 0; use < graph->n_uses; use++)
        if (graph->uses[use].tensor != CAL_NO_ID && s->facts[graph->uses[use].tensor].constant)
            ask_for_weight(s, use, any_target, needs);
}

int cal_find_needs(const struct cal_problem *problem, bool any_target, struct cal_need *out,
                   struct cal_error *err)
{
    struct cal_solver solver = {0};
    int rc = cal_solver_prepare(&solver, problem, err);
    if (!rc)
        ask(&solver, any_target, out);
    if (solver.arena.failed)
        rc = CAL_FAIL_NOMEM(err);
    cal_solver_fini(&solver);
    return rc;
}
