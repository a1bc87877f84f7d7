#include "solver/passes/rounds/activations.h"

#include "solver/passes/facts/missing_data.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/searches.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/channel_axes.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/passes/rounds/conflicts.h"
#include "solver/passes/rounds/widths.h"
#include "solver/types/type.h"

/* What the members of a cluster ask for. Anchors are CAL_NO_ID where no member does. */
struct survey {
    uint32_t first;
    uint32_t pinned, stored, schemed, ranged; /* a member with each kind of given fact */
    uint32_t sized;                           /* one whose op sets its width */
    uint32_t clash[2];                        /* two whose given facts differ */
    const struct cal_choice *pin;
    const struct cal_choice *offer; /* the widest pin across a detached use */
    struct cal_wish wish;
    size_t n_samples;
    int noisy_bits;
    bool exercised; /* some member has varied */
    bool resting;   /* some member holds an input that has not */
};

static float width_of(const struct cal_choice *choice)
{
    return choice->range.max - choice->range.min;
}

static void note_given(struct survey *survey, uint32_t *holder, uint32_t a, bool agrees)
{
    if (*holder == CAL_NO_ID) {
        *holder = a;
    } else if (!agrees) {
        survey->clash[0] = *holder;
        survey->clash[1] = a;
    }
}

static void survey_member(const struct cal_solver *s, struct survey *survey, uint32_t a)
{
    uint32_t t = cal_anchor_tensor(s, a);
    const struct cal_choice *pin = cal_tensor_pin(s, t);
    survey->noisy_bits = CAL_MAX(survey->noisy_bits, s->facts[t].noisy_bits);
    survey->exercised |= !s->facts[t].unexercised;
    survey->resting |= s->facts[t].resting;
    if (cal_width_setter(s, a) != CAL_NO_ID)
        survey->sized = a;
    if (!cal_bears_overrides(s, a)) {
        /* A width that was only for its producer's sake goes no further. */
        if (pin && !s->anchors[t].bits && pin->type.kind == CAL_TYPE_PER_LAYER &&
            (!survey->offer || width_of(pin) > width_of(survey->offer)))
            survey->offer = pin;
        return;
    }
    struct cal_wish wish = cal_wish_of(&s->facts[t]), *all = &survey->wish;
    if (pin) {
        survey->pin = survey->pin ? survey->pin : pin;
        note_given(survey, &survey->pinned, a, cal_type_equal(&survey->pin->type, &pin->type));
    }
    if (wish.storage) {
        all->storage = all->storage ? all->storage : wish.storage;
        note_given(survey, &survey->stored, a, cal_storage_equal(*all->storage, *wish.storage));
    }
    if (wish.scheme) {
        all->scheme = all->scheme ? all->scheme : wish.scheme;
        note_given(survey, &survey->schemed, a, all->scheme->scheme == wish.scheme->scheme);
    }
    if (cal_has_forced_range(s, a))
        note_given(survey, &survey->ranged, a, true);
}

/* A member whose override rules out a given type, or CAL_NO_ID. */
static uint32_t find_objector(const struct survey *survey, const struct cal_choice *choice)
{
    struct cal_wish wish = survey->wish;
    enum cal_scheme scheme = choice->scheme == CAL_EXPLICIT_SCALE ? CAL_PER_LAYER : choice->scheme;
    if (wish.storage && !cal_storage_equal(*wish.storage, choice->type.storage))
        return survey->stored;
    return wish.scheme && wish.scheme->scheme != scheme ? survey->schemed : survey->ranged;
}

/* Whether the user has said what the cluster holds, in place of its data. */
static bool is_dictated(const struct survey *survey)
{
    return survey->ranged != CAL_NO_ID ||
           (survey->pin && survey->pin->salience == CAL_SALIENCE_FORCED);
}

static struct cal_sample sample_of(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    bool given = facts->constant || facts->origin == CAL_ORIGIN_GRAPH ||
                 facts->origin == CAL_ORIGIN_OVERRIDE;
    return (struct cal_sample){
        .range = facts->range,
        .summary = facts->summary,
        .whole = given || (facts->decisive && s->problem->method.kind == CAL_METHOD_AUTO)};
}

/* Gives false if a member lacks data. */
static bool gather_samples(struct cal_solver *s, struct survey *survey)
{
    bool complete = true;
    CAL_EACH_MEMBER (s, survey->first, a) {
        uint32_t t = cal_anchor_tensor(s, a);
        struct cal_sample sample = sample_of(s, t);
        if (!is_dictated(survey) && !cal_require_data(s, t)) {
            complete = false;
        } else if (is_dictated(survey)
                       ? cal_has_forced_range(s, a)
                       : !cal_is_redundant(s, a) || (sample.whole && !s->facts[t].fused)) {
            s->samples[survey->n_samples++] = sample;
        }
    }
    return complete;
}

/* Looks among the cluster's first few members for one that was predicted already. */
static float predict_member(struct cal_solver *s, uint32_t first, uint32_t member)
{
    enum { TRIES = 8 };
    uint32_t t = cal_anchor_tensor(s, member);
    const struct cal_type *type = &s->anchors[member].choice->type;
    for (uint32_t a = first, i = 0; type->n == 1 && a != member && i < TRIES;
         a = s->anchors[a].next, i++)
        if (cal_hold_same_values(&s->facts[cal_anchor_tensor(s, a)], &s->facts[t]))
            return s->anchors[a].snr_db;
    return (float)cal_predict_db(s, t, type);
}

static void assign(struct cal_solver *s, uint32_t first, const struct cal_choice *choice)
{
    CAL_EACH_MEMBER (s, first, a) {
        struct cal_anchor *anchor = &s->anchors[a];
        struct cal_choice *turned =
            choice->type.kind == CAL_TYPE_PER_AXIS && choice->type.axis != anchor->axis
                ? CAL_NEW(&s->arena, struct cal_choice, 1)
                : NULL;
        if (turned) {
            *turned = *choice;
            turned->type.axis = anchor->axis;
        }
        anchor->choice = turned ? turned : choice;
        anchor->snr_db = predict_member(s, first, a);
    }
}

/* An override may harm its own tensor, what follows from it, and what only leads to it. */
static bool is_protected(const struct cal_solver *s, const struct survey *survey, uint32_t a)
{
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, a)];
    if (cal_is_redundant(s, a))
        return false;
    if (!is_dictated(survey))
        return true;
    const struct cal_graph_tensor *tensor = &s->graph->tensors[cal_anchor_tensor(s, a)];
    bool only_leads_there = cal_is_tied_result(s, survey->pin ? survey->pinned : survey->ranged) &&
                            tensor->n_readers == 1 && !tensor->output;
    return !facts->forced && !cal_is_tied_result(s, a) && !only_leads_there;
}

/* The member that the assigned type leaves furthest under the floor, or CAL_NO_ID. */
static uint32_t find_victim(struct cal_solver *s, const struct survey *survey)
{
    uint32_t victim = CAL_NO_ID;
    double worst = s->target->floor_db;
    CAL_EACH_MEMBER (s, survey->first, a) {
        double db = is_protected(s, survey, a) ? cal_find_harm(s, a).db : INFINITY;
        if (db < worst) {
            victim = a;
            worst = db;
        }
    }
    return victim;
}

/* A member with values that a given type would cut off, or CAL_NO_ID. */
static uint32_t find_clipped(const struct cal_solver *s, uint32_t first,
                             const struct cal_choice *choice)
{
    /* One step of slack, as a Softmax reaches 1 and its type only 255/256. */
    double step = choice->type.scales[0];
    CAL_EACH_MEMBER (s, first, a) {
        uint32_t t = cal_anchor_tensor(s, a);
        struct cal_range range = s->facts[t].range;
        bool repeats_others = cal_is_tied_result(s, a) && !s->facts[t].exceeds_operands;
        if (cal_tensor_pin(s, t) != choice && !repeats_others &&
            (range.min < choice->range.min - step || range.max > choice->range.max + step))
            return a;
    }
    return CAL_NO_ID;
}

static void solve_pinned(struct cal_solver *s, const struct survey *survey)
{
    const struct cal_type *type = &survey->pin->type;
    int axis = type->kind == CAL_TYPE_PER_AXIS ? type->axis : CAL_UNKNOWN;
    if (type->kind != CAL_TYPE_PER_LAYER && !cal_spread_axis(s, survey->pinned, axis, type->n))
        return;
    assign(s, survey->first, survey->pin);
    bool forced = survey->pin->salience == CAL_SALIENCE_FORCED;
    uint32_t harmed = forced ? CAL_NO_ID : find_clipped(s, survey->first, survey->pin);
    if (harmed == CAL_NO_ID)
        harmed = find_victim(s, survey);
    if (harmed != CAL_NO_ID && harmed != survey->pinned && !cal_requantize(s, survey->first) &&
        !forced)
        cal_fault_clash(s, harmed, survey->pinned);
}

/* Taking the type from across a detached use saves requantizing there. */
static bool take_offer(struct cal_solver *s, const struct survey *survey)
{
    if (!survey->offer || survey->noisy_bits || survey->sized != CAL_NO_ID ||
        find_objector(survey, survey->offer) != CAL_NO_ID ||
        find_clipped(s, survey->first, survey->offer) != CAL_NO_ID)
        return false;
    assign(s, survey->first, survey->offer);
    return find_victim(s, survey) == CAL_NO_ID;
}

/* Where a tie harms one of its own sources, the sources may do well apart, so only what follows
 * the tie goes to float. */
static void send_to_float(struct cal_solver *s, uint32_t first, uint32_t victim, const char *why)
{
    if (s->target->integer_only) {
        cal_bar_tensor(s, cal_anchor_tensor(s, victim), why);
        return;
    }
    bool spare_sources = false;
    CAL_EACH_MEMBER (s, first, a)
        spare_sources |= cal_is_tied_result(s, a) && !cal_is_tied_result(s, victim);
    CAL_EACH_MEMBER (s, first, a) {
        if (a >= s->graph->n_tensors)
            cal_bar_op(s, s->graph->uses[a - s->graph->n_tensors].op, why);
        else if (!spare_sources || cal_is_tied_result(s, a))
            cal_bar_tensor(s, a, why);
    }
}

static double noise_of_range(struct cal_solver *s, uint32_t first, const struct cal_grid *grid,
                             struct cal_range range)
{
    double noise = 0;
    CAL_EACH_MEMBER (s, first, a)
        if (!cal_is_tied_result(s, a))
            noise += cal_activation_noise(s, cal_anchor_tensor(s, a), grid->storage,
                                          cal_grid_fit(grid, range));
    return noise;
}

/* New inputs reach further than a few were seen to, so room to spare may pay in the outputs. */
static struct cal_range leave_room(struct cal_solver *s, const struct survey *survey,
                                   const struct cal_grid *grid, struct cal_range range)
{
    static const float stretches[] = {1, 1.25F, 1.6F, 2};
    struct cal_range seen = {0, 0}, bounds = {-INFINITY, INFINITY}, best = range;
    CAL_EACH_MEMBER (s, survey->first, a) {
        uint32_t t = cal_anchor_tensor(s, a);
        seen = cal_range_hull(seen, s->facts[t].range);
        bounds = s->facts[t].fused ? cal_fused_bounds(s, t) : bounds;
    }
    double least = 0.9 * noise_of_range(s, survey->first, grid, range);
    for (size_t i = 0; i < CAL_COUNT(stretches); i++) {
        struct cal_range wider = {seen.min * stretches[i], seen.max * stretches[i]};
        wider = cal_range_hull(
            seen, (struct cal_range){fmaxf(wider.min, bounds.min), fminf(wider.max, bounds.max)});
        double noise = isfinite(wider.max - wider.min)
                           ? noise_of_range(s, survey->first, grid, wider)
                           : INFINITY;
        best = noise < least ? wider : best;
        least = fmin(least, noise);
    }
    return best;
}

static struct cal_draft *fit_per_layer(struct cal_solver *s, const struct survey *survey,
                                       const struct cal_candidate *candidate)
{
    uint32_t t = cal_anchor_tensor(s, survey->first);
    struct cal_grid grid = cal_candidate_grid(candidate, s->facts[t].expressed);
    struct cal_range range;
    if (!cal_search_range(s, t, &grid, survey->n_samples, &range))
        return NULL;
    if (s->refines && !is_dictated(survey))
        range = leave_room(s, survey, &grid, range);
    struct cal_draft *draft =
        cal_draft_fit(s, &grid, CAL_PER_LAYER, (struct cal_ranges){&range.min, &range.max}, 1);
    if (draft)
        draft->choice.range = range;
    return draft;
}

/* A member that an override keeps out of float, or CAL_NO_ID. */
static uint32_t find_demanded(const struct cal_solver *s, uint32_t first)
{
    CAL_EACH_MEMBER (s, first, a)
        if (cal_must_be_quantized(s, a))
            return a;
    return CAL_NO_ID;
}

/* What rules a candidate out whatever the data, or NULL. */
static const char *why_unfit(struct cal_solver *s, const struct survey *survey,
                             const struct cal_candidate *candidate)
{
    if (candidate->scheme == CAL_SUB_CHANNEL)
        return "it is for weights";
    if (cal_storage_bits(candidate->storage) <= survey->noisy_bits && survey->sized == CAL_NO_ID)
        return "the outputs would miss the goal";
    if (survey->sized == CAL_NO_ID || survey->wish.storage ||
        s->anchors[survey->sized].bits == cal_storage_bits(candidate->storage))
        return NULL;
    return CAL_SAY(s, "%s runs on %d bits, for the sake of another operand or result",
                   cal_op_label(s, cal_width_setter(s, survey->sized)),
                   s->anchors[survey->sized].bits);
}

static void solve_free(struct cal_solver *s, const struct survey *survey)
{
    struct cal_candidate candidates[CAL_MAX_CANDIDATES];
    size_t n = cal_list_candidates(s, s->target->activations, survey->wish, candidates);
    uint32_t first = survey->first, victim = CAL_NO_ID;
    const char *notes = NULL;
    for (size_t c = 0; c < n; c++) {
        const char *why = why_unfit(s, survey, &candidates[c]);
        struct cal_draft *draft = why ? NULL
                                  : candidates[c].scheme == CAL_PER_LAYER
                                      ? fit_per_layer(s, survey, &candidates[c])
                                      : cal_fit_per_axis(s, first, &candidates[c], &why);
        if (!draft && !why)
            return;
        if (draft) {
            draft->choice.accumulator_bits = candidates[c].accumulator_bits;
            draft->choice.salience =
                is_dictated(survey) ? CAL_SALIENCE_FORCED : CAL_SALIENCE_DEFAULT;
            draft->choice.notes = notes;
            assign(s, first, &draft->choice);
            victim = find_victim(s, survey);
            if (victim == CAL_NO_ID)
                return;
            if (is_dictated(survey)) {
                cal_requantize(s, first);
                return;
            }
            why = cal_describe_harm(s, first, victim);
        }
        notes = cal_note_loss(s, notes, &candidates[c], why);
    }
    notes = notes ? notes : "the target quantizes no activations";
    uint32_t demanded = find_demanded(s, first);
    if (demanded == CAL_NO_ID)
        send_to_float(s, first, victim == CAL_NO_ID ? first : victim, notes);
    else if (victim == CAL_NO_ID)
        cal_fault(s, cal_anchor_tensor(s, demanded), CAL_SAY(s, "its override fails: %s", notes));
    else if (!s->facts[cal_anchor_tensor(s, victim)].forced && !cal_is_tied_result(s, victim))
        cal_requantize(s, first);
}

static void solve_cluster(struct cal_solver *s, uint32_t first)
{
    const struct cal_rewrite *rewrite = cal_rewrite_of(&s->facts[cal_anchor_tensor(s, first)]);
    if (rewrite) {
        CAL_EACH_MEMBER (s, first, a) {
            s->anchors[a].choice = rewrite->choice;
            s->anchors[a].snr_db = (float)rewrite->snr_db;
        }
        return;
    }
    struct survey survey = {
        first,      CAL_NO_ID, CAL_NO_ID, CAL_NO_ID, CAL_NO_ID, CAL_NO_ID, {CAL_NO_ID, CAL_NO_ID},
        .pin = NULL};
    CAL_EACH_MEMBER (s, first, a)
        survey_member(s, &survey, a);
    uint32_t objector = survey.pin ? find_objector(&survey, survey.pin) : CAL_NO_ID;
    if (objector != CAL_NO_ID && objector != survey.pinned)
        note_given(&survey, &survey.pinned, objector, false);
    if (survey.clash[0] != CAL_NO_ID) {
        if (!cal_requantize(s, first))
            cal_fault_clash(s, survey.clash[0], survey.clash[1]);
    } else if (gather_samples(s, &survey)) {
        if (survey.pin)
            solve_pinned(s, &survey);
        else if ((!survey.exercised || survey.resting) && !s->target->integer_only &&
                 find_demanded(s, first) == CAL_NO_ID)
            send_to_float(
                s, first, first,
                survey.exercised
                    ? "it holds an input that never varied in calibration, so its range is unknown"
                    : "it never varied in calibration, so its range is unknown");
        else if (!take_offer(s, &survey))
            solve_free(s, &survey);
    }
}

void cal_solve_activations(struct cal_solver *s)
{
    for (uint32_t a = 0; a < s->n_anchors && !s->arena.failed; a++)
        if (s->anchors[a].cluster == a)
            solve_cluster(s, a);
    for (uint32_t use = 0; use < s->graph->n_uses; use++) {
        struct cal_anchor *anchor = cal_use_anchor(s, use);
        if (anchor->live && cal_use_role(s, use) == CAL_OPERAND_DATA) {
            const struct cal_anchor *home = &s->anchors[cal_use_home(s, use)];
            anchor->choice = home->choice;
            anchor->snr_db = home->snr_db;
        }
    }
}
