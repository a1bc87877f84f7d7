#include "solver/passes/facts/fixed_results.h"

#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/types/type.h"

/* The type that the kernel gives in a candidate's storage, or NULL. */
static struct cal_choice *fixed_choice(struct cal_solver *s, uint32_t op,
                                       const struct cal_candidate *candidate)
{
    const struct cal_fixed *fixed = s->plans[op].rule->fixed;
    struct cal_storage storage = candidate->storage;
    size_t f = 0;
    while (f < CAL_RULE_FIXED && !cal_storage_equal(fixed[f].storage, storage))
        f++;
    enum cal_float expressed = s->facts[s->graph->ops[op].outputs[0]].expressed;
    struct cal_draft *draft =
        f < CAL_RULE_FIXED ? cal_draft_new(s, storage, expressed, CAL_EXPLICIT_SCALE, 1) : NULL;
    int64_t *zero_point = draft ? cal_draft_zero_points(s, draft) : NULL;
    if (!zero_point)
        return NULL;
    draft->scales[0] = fixed[f].qparams.scale;
    *zero_point = fixed[f].qparams.zero_point;
    draft->choice.salience = CAL_SALIENCE_REQUIRED;
    draft->choice.range = cal_type_reach(&draft->choice.type);
    draft->choice.accumulator_bits = candidate->accumulator_bits;
    return &draft->choice;
}

static void refuse_override(struct cal_solver *s, uint32_t op, uint32_t t)
{
    const struct cal_fixed *fixed = s->plans[op].rule->fixed;
    const struct cal_choice *required =
        fixed_choice(s, op, &(struct cal_candidate){.storage = fixed->storage});
    const struct cal_choice *pin = s->facts[t].pin;
    cal_refuse(s, t,
               CAL_SAY(s,
                       "an override %s%s, and the kernel of %s fixes it at %s; drop the override, "
                       "or leave the op in float",
                       pin ? "pins it to " : "sets its range, storage or scheme",
                       pin ? cal_type_label(s, &pin->type) : "", cal_op_label(s, op),
                       required ? cal_type_label(s, &required->type) : ""));
}

void cal_pin_result(struct cal_solver *s, uint32_t op)
{
    uint32_t t = cal_op_result(s, op, 0);
    if (!cal_storage_bits(s->plans[op].rule->fixed->storage) || t == CAL_NO_ID ||
        s->plans[op].barred || s->facts[t].barred)
        return;
    struct cal_facts *facts = &s->facts[t];
    struct cal_wish wish = cal_wish_of(facts);
    if (facts->pin)
        wish.storage = &facts->pin->type.storage;
    bool shaped = facts->origin == CAL_ORIGIN_OVERRIDE ||
                  (wish.scheme && wish.scheme->scheme != CAL_PER_LAYER);
    struct cal_candidate candidates[CAL_MAX_CANDIDATES];
    size_t n = shaped ? 0 : cal_list_candidates(s, s->target->activations, wish, candidates);
    const char *notes = NULL;
    for (size_t c = 0; c < n; c++) {
        struct cal_choice *choice = fixed_choice(s, op, &candidates[c]);
        if (!choice || (facts->pin && !cal_type_equal(&facts->pin->type, &choice->type)))
            continue;
        if (s->anchors[t].bits && s->anchors[t].bits != cal_storage_bits(choice->type.storage)) {
            notes = cal_note_loss(s, notes, &candidates[c],
                                  CAL_SAY(s, "its operand has %d bits", s->anchors[t].bits));
            continue;
        }
        choice->notes = notes;
        double db = cal_predict_db(s, t, &choice->type);
        if (wish.storage || db >= s->target->floor_db) {
            facts->pin = facts->pin ? facts->pin : choice;
            return;
        }
        notes = cal_note_loss(s, notes, &candidates[c],
                              cal_under_floor(s, t, db, choice->type.scales[0]));
    }
    if (shaped || wish.storage)
        refuse_override(s, op, t);
    else
        cal_bar_op(s, op, notes ? notes : "its kernel gives none of the target's candidates");
}
