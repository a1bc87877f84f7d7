/* candidates.c: the types that an anchor may take, in order. */
#include "solver/solve/steps.h"
#include "solver/types/type.h"

enum { DEFAULT_BLOCK_SIZE = 32 };

static bool same_width(struct cal_storage a, struct cal_storage b)
{
    return a.bits == b.bits && a.is_signed == b.is_signed;
}

int cal_accumulator_bits(const struct cal_target *target, struct cal_storage storage)
{
    for (size_t i = 0; i < target->activations.n; i++)
        if (target->activations.items[i].storage.bits >= storage.bits)
            return target->activations.items[i].accumulator_bits;
    return storage.bits > 8 ? 64 : 32;
}

size_t cal_list_candidates(const struct cal_solver *s, struct cal_candidates offered,
                           struct cal_wish wish, struct cal_candidate out[CAL_MAX_CANDIDATES])
{
    static const struct cal_candidate plain = {{8, true, -128, 127}, .scheme = CAL_PER_LAYER};
    if (offered.n == 0 && (wish.storage || wish.scheme))
        offered = (struct cal_candidates){&plain, 1};
    /* A storage that the target lacks is used in the manner of the target's first. */
    size_t model = 0, n = 0;
    for (size_t i = offered.n; wish.storage && i-- > 0;)
        model = same_width(offered.items[i].storage, *wish.storage) ? i : model;
    for (size_t i = 0; i < offered.n; i++) {
        struct cal_candidate candidate = offered.items[i];
        if (wish.storage && !same_width(candidate.storage, offered.items[model].storage))
            continue;
        if (wish.storage) {
            candidate.storage = *wish.storage;
            candidate.accumulator_bits = cal_accumulator_bits(s->target, *wish.storage);
        }
        if (wish.scheme) {
            candidate.scheme = wish.scheme->scheme;
            candidate.symmetric |= candidate.scheme != CAL_PER_LAYER;
            if (wish.scheme->block_size || !candidate.block_size)
                candidate.block_size =
                    wish.scheme->block_size ? wish.scheme->block_size : DEFAULT_BLOCK_SIZE;
        }
        if (!n || out[n - 1].scheme != candidate.scheme ||
            !cal_storage_equal(out[n - 1].storage, candidate.storage) ||
            out[n - 1].block_size != candidate.block_size)
            out[n++] = candidate;
    }
    return n;
}

struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed)
{
    return (struct cal_grid){candidate->storage, expressed, candidate->symmetric,
                             candidate->power_of_two};
}

const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why)
{
    return CAL_SAY(s, "%s%s%c%d %s lost: %s", notes ? notes : "", notes ? "; " : "",
                   candidate->storage.is_signed ? 'i' : 'u', candidate->storage.bits,
                   cal_scheme_name(candidate->scheme), why);
}

const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step)
{
    struct cal_range range = s->facts[tensor].range;
    float limit = cal_outlier_limit_of(&s->facts[tensor]);
    const char *outliers =
        isinf(limit) ? "" : CAL_SAY(s, " but within %.3g of 0 without its outliers", limit);
    return CAL_SAY(s, "a step of %.4g leaves \"%s\", in [%g, %g]%s, %.1f dB, under the floor of %g",
                   step, cal_graph_name(s->graph, tensor), range.min, range.max, outliers,
                   cal_tenths(db), s->target->floor_db);
}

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
    if (!s->plans[op].rule->fixed->storage.bits || t == CAL_NO_ID || s->plans[op].barred ||
        s->facts[t].barred)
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
        if (s->anchors[t].bits && s->anchors[t].bits != choice->type.storage.bits) {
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
