#include "solver/passes/rounds/conflicts.h"

#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/passes/rounds/tie_chains.h"

static bool detach_use(struct cal_solver *s, uint32_t use)
{
    struct cal_anchor *anchor = cal_use_anchor(s, use);
    if (!anchor->live || cal_use_role(s, use) != CAL_OPERAND_DATA ||
        cal_use_home(s, use) >= s->graph->n_tensors || !cal_op_ties(s, s->graph->uses[use].op))
        return false;
    return anchor->detached = true;
}

static bool detach_around(struct cal_solver *s, uint32_t t)
{
    bool any = false;
    CAL_EACH_READER (s, t, use)
        any |= detach_use(s, use);
    if (cal_is_tied_result(s, t))
        CAL_EACH_USE (s, s->graph->tensors[t].producer, use)
            any |= detach_use(s, use);
    return any;
}

bool cal_requantize(struct cal_solver *s, uint32_t first)
{
    bool any = false;
    CAL_EACH_MEMBER (s, first, a) {
        if (s->target->requantizes && a < s->graph->n_tensors &&
            (cal_tensor_pin(s, a) || s->facts[a].forced))
            any |= detach_around(s, a);
    }
    s->unsettled |= any;
    return any;
}

static const char *describe_demand(struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_choice *pin = cal_tensor_pin(s, t);
    struct cal_wish wish = cal_wish_of(facts);
    if (pin && pin->salience == CAL_SALIENCE_REQUIRED)
        return CAL_SAY(s, "is fixed at %s by %s", cal_type_label(s, &pin->type),
                       cal_op_label(s, s->graph->tensors[t].producer));
    if (pin)
        return CAL_SAY(s, "is pinned to %s by an override", cal_type_label(s, &pin->type));
    if (wish.storage)
        return CAL_SAY(s, "has the storage %s by an override",
                       cal_storage_name(*wish.storage).text);
    if (wish.scheme)
        return CAL_SAY(s, "is %s by an override", cal_scheme_name(wish.scheme->scheme));
    return CAL_SAY(s, "must hold [%g, %g]", facts->range.min, facts->range.max);
}

void cal_fault_clash(struct cal_solver *s, uint32_t a, uint32_t b)
{
    uint32_t t = cal_anchor_tensor(s, a), other = cal_anchor_tensor(s, b);
    cal_fault(s, t,
              CAL_SAY(s, "it %s, yet is tied through %s to \"%s\", which %s; %s",
                      describe_demand(s, t), cal_tie_chain(s, a, b),
                      cal_graph_name(s->graph, other), describe_demand(s, other),
                      s->target->requantizes ? "drop an override, or leave one op in float"
                                             : "allow requantizing, or leave one op in float"));
}

struct cal_harm cal_find_harm(struct cal_solver *s, uint32_t anchor)
{
    const struct cal_type *type = &s->anchors[anchor].choice->type;
    struct cal_harm own = {cal_anchor_tensor(s, anchor), s->anchors[anchor].snr_db};
    uint32_t part = s->facts[own.tensor].faintest;
    /* Across a tie, the part is itself a member. */
    if (part == CAL_NO_ID || cal_is_tied_result(s, anchor) || type->n > 1)
        return own;
    double db = cal_predict_db(s, part, type);
    return db < own.db ? (struct cal_harm){part, db} : own;
}

const char *cal_describe_harm(struct cal_solver *s, uint32_t first, uint32_t victim)
{
    const struct cal_choice *choice = s->anchors[victim].choice;
    uint32_t t = cal_anchor_tensor(s, victim);
    struct cal_harm worst = cal_find_harm(s, victim);
    const char *harm = cal_under_floor(s, worst.tensor, worst.db, choice->type.scales[0]);
    if (worst.tensor != t)
        return CAL_SAY(s, "%s, as it is a part of \"%s\", in [%g, %g]", harm,
                       cal_graph_name(s->graph, t), s->facts[t].range.min, s->facts[t].range.max);
    uint32_t widest = cal_find_extreme(s, first, choice->range.max >= -choice->range.min);
    if (widest == CAL_NO_ID || cal_anchor_tensor(s, widest) == t)
        return harm;
    uint32_t other = cal_anchor_tensor(s, widest);
    return CAL_SAY(s, "%s, as it is tied through %s to \"%s\", in [%g, %g]", harm,
                   cal_tie_chain(s, victim, widest), cal_graph_name(s->graph, other),
                   s->facts[other].range.min, s->facts[other].range.max);
}
