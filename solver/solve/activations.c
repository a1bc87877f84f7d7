/* activations.c: gives each cluster a type. */
#include "solver/solve/steps.h"
#include "solver/types/type.h"

static bool is_tensor(const struct cal_solver *s, uint32_t anchor)
{
    return anchor < s->graph->n_tensors;
}

/* Whether a tensor only repeats other members of its cluster. */
static bool is_tied_result(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t op = is_tensor(s, anchor) ? s->graph->tensors[anchor].producer : CAL_NO_ID;
    return op != CAL_NO_ID && cal_op_ties(s, op);
}

/* Whether other members already bring this one's values. */
static bool is_redundant(const struct cal_solver *s, uint32_t anchor)
{
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, anchor)];
    if (!is_tensor(s, anchor))
        return false;
    const struct cal_graph_tensor *tensor = &s->graph->tensors[anchor];
    if (facts->fused) {
        uint32_t use = s->graph->readers[tensor->first_reader];
        if (cal_op_ties(s, s->graph->uses[use].op) && cal_use_home(s, use) == anchor)
            return true;
    }
    return facts->origin == CAL_ORIGIN_DERIVED && is_tied_result(s, anchor) &&
           s->plans[tensor->producer].rule->tied;
}

static struct cal_sample sample_of(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    bool given = facts->constant || facts->origin == CAL_ORIGIN_GRAPH;
    bool careful = s->problem->method.kind == CAL_METHOD_AUTO && s->graph->tensors[t].output;
    return (struct cal_sample){facts->range, facts->summary, given || careful};
}

static void assign(struct cal_solver *s, uint32_t first, const struct cal_choice *choice)
{
    CAL_EACH_MEMBER (s, first, a) {
        s->anchors[a].choice = choice;
        s->anchors[a].snr_db = (float)cal_predict_db(s, cal_anchor_tensor(s, a), &choice->type);
    }
}

/* The member that the assigned type leaves furthest under the floor, or CAL_NO_ID. */
static uint32_t find_victim(const struct cal_solver *s, uint32_t first)
{
    uint32_t victim = CAL_NO_ID;
    double worst = s->target->floor_db;
    CAL_EACH_MEMBER (s, first, a) {
        if (s->anchors[a].snr_db < worst && !is_redundant(s, a)) {
            victim = a;
            worst = s->anchors[a].snr_db;
        }
    }
    return victim;
}

static bool covers(const struct cal_choice *choice, struct cal_range range)
{
    /* One step of slack, as a Softmax reaches 1 and its type only 255/256. */
    double step = choice->type.scales[0];
    return range.min >= choice->range.min - step && range.max <= choice->range.max + step;
}

/* Requantizes wherever a tie meets a pinned tensor. Gives false if all such edges are cut. */
static bool cut_around(struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    bool any = false;
    for (uint32_t r = 0; r < tensor->n_readers; r++) {
        uint32_t use = s->graph->readers[tensor->first_reader + r];
        struct cal_anchor *anchor = cal_use_anchor(s, use);
        if (anchor->live && !anchor->cut && cal_op_ties(s, s->graph->uses[use].op))
            any = anchor->cut = true;
    }
    return any;
}

/* What the members of a cluster ask for. */
struct survey {
    struct cal_range range;
    const struct cal_choice *pin;   /* of a member */
    const struct cal_choice *offer; /* the widest pin across a cut edge */
    bool pins_differ, complete;
    size_t n_samples;
};

static struct survey survey_members(struct cal_solver *s, uint32_t first)
{
    struct survey survey = {CAL_RANGE_EMPTY, .complete = true};
    CAL_EACH_MEMBER (s, first, a) {
        uint32_t t = cal_anchor_tensor(s, a);
        const struct cal_choice *pin = cal_tensor_pin(s, t);
        if (pin && is_tensor(s, a)) {
            survey.pins_differ |= survey.pin && !cal_type_equal(&survey.pin->type, &pin->type);
            survey.pin = pin;
        } else if (pin &&
                   (!survey.offer || pin->range.max - pin->range.min >
                                         survey.offer->range.max - survey.offer->range.min)) {
            survey.offer = pin;
        }
        if (!cal_require_data(s, t)) {
            survey.complete = false;
        } else if (!is_redundant(s, a)) {
            survey.range = cal_range_hull(survey.range, s->facts[t].range);
            s->samples[survey.n_samples++] = sample_of(s, t);
        }
    }
    return survey;
}

static void solve_pinned(struct cal_solver *s, uint32_t first, const struct survey *survey)
{
    assign(s, first, survey->pin);
    if (!survey->pins_differ && covers(survey->pin, survey->range) &&
        find_victim(s, first) == CAL_NO_ID)
        return;
    CAL_EACH_MEMBER (s, first, a) {
        if (is_tensor(s, a) && cal_tensor_pin(s, a) && cut_around(s, a))
            s->unsettled = true;
    }
}

/* Where a tie harms one of its own sources, the sources may do well apart, so only what follows
 * the tie goes to float. */
static void send_to_float(struct cal_solver *s, uint32_t first, uint32_t victim, const char *why)
{
    bool spare_sources = false;
    CAL_EACH_MEMBER (s, first, a) {
        spare_sources |= is_tied_result(s, a) && !is_tied_result(s, victim);
    }
    CAL_EACH_MEMBER (s, first, a) {
        if (!spare_sources || is_tied_result(s, a))
            cal_bar_tensor(s, cal_anchor_tensor(s, a), why);
    }
}

static struct cal_draft *fit_per_layer(struct cal_solver *s, uint32_t first,
                                       const struct cal_candidate *candidate,
                                       const struct survey *survey)
{
    enum cal_float expressed = s->facts[cal_anchor_tensor(s, first)].expressed;
    struct cal_grid grid = cal_candidate_grid(candidate, expressed);
    struct cal_draft *draft = cal_draft_new(s, grid.storage, expressed, CAL_PER_LAYER, 1);
    if (!draft || cal_method_range(&s->problem->method, &grid, s->samples, survey->n_samples,
                                   &draft->choice.range, NULL)) {
        s->arena.failed = true;
        return NULL;
    }
    struct cal_qparams qparams = cal_grid_fit(&grid, draft->choice.range);
    draft->scales[0] = qparams.scale;
    draft->zero_points[0] = qparams.zero_point;
    return draft;
}

static void solve_cluster(struct cal_solver *s, uint32_t first)
{
    struct survey survey = survey_members(s, first);
    if (!survey.complete)
        return;
    if (survey.pin) {
        solve_pinned(s, first, &survey);
        return;
    }
    if (survey.offer && covers(survey.offer, survey.range)) {
        assign(s, first, survey.offer);
        if (find_victim(s, first) == CAL_NO_ID)
            return;
    }
    const char *notes = NULL;
    uint32_t victim = first;
    for (size_t c = 0; c < s->target->activations.n; c++) {
        const struct cal_candidate *candidate = &s->target->activations.items[c];
        struct cal_draft *draft = fit_per_layer(s, first, candidate, &survey);
        if (!draft)
            return;
        draft->choice.accumulator_bits = candidate->accumulator_bits;
        draft->choice.notes = notes;
        assign(s, first, &draft->choice);
        victim = find_victim(s, first);
        if (victim == CAL_NO_ID)
            return;
        notes = cal_note_loss(s, notes, candidate,
                              cal_under_floor(s, cal_anchor_tensor(s, victim),
                                              s->anchors[victim].snr_db, draft->scales[0]));
    }
    send_to_float(s, first, victim, notes ? notes : "the target quantizes no activations");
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
