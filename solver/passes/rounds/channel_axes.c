#include "solver/passes/rounds/channel_axes.h"

#include "solver/base/array.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/passes/rounds/tie_chains.h"
#include "solver/stats/slices.h"

/* Where an operand's axis is in the result, or the other way round; CAL_UNKNOWN if nowhere. */
static int carry(const struct cal_solver *s, uint32_t op, int axis, bool forward)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t in = cal_graph_input(s->graph, op, 0);
    int rank = s->facts[node->outputs[0]].rank;
    if (rank == CAL_UNKNOWN && in != CAL_NO_ID)
        rank = s->facts[in].rank;
    enum cal_effect effect = s->plans[op].rule->effect;
    if (effect == CAL_EFFECT_TRANSPOSES) {
        uint8_t perm[CAL_MAX_RANK];
        rank = cal_op_permutation(node, rank, perm);
        for (int i = 0; i < rank; i++)
            if (forward ? perm[i] == axis : i == axis)
                return forward ? i : perm[i];
        return CAL_UNKNOWN;
    }
    /* Concat and Split shift the channels of the axis that they work along. */
    double along = cal_op_number(node, "axis", NAN);
    bool shifts = along < 0 ? rank == CAL_UNKNOWN || along + rank == axis : along == axis;
    return effect == CAL_EFFECT_RESHAPES || shifts ? CAL_UNKNOWN : axis;
}

static bool is_result_of(const struct cal_solver *s, uint32_t anchor, uint32_t op)
{
    return anchor < s->graph->n_tensors && s->graph->tensors[anchor].producer == op;
}

static bool has_channels(struct cal_solver *s, uint32_t anchor, size_t n)
{
    uint32_t t = cal_anchor_tensor(s, anchor);
    int axis = s->anchors[anchor].axis, rank = s->facts[t].rank;
    int64_t size = cal_tensor_channels(s, t, axis);
    return axis >= 0 && (rank == CAL_UNKNOWN || axis < rank) &&
           (size == CAL_UNKNOWN || (size_t)size == n);
}

static bool carries(struct cal_solver *s, uint32_t op, uint32_t result, size_t n)
{
    const struct cal_op *node = &s->graph->ops[op];
    bool fits = has_channels(s, result, n);
    for (uint32_t use = node->first_use; fits && use < node->first_use + node->n_inputs; use++) {
        if (cal_use_role(s, use) != CAL_OPERAND_DATA)
            continue;
        uint32_t home = cal_use_home(s, use);
        int rank = s->facts[cal_anchor_tensor(s, home)].rank, wanted = s->facts[result].rank;
        fits = has_channels(s, home, n) &&
               (rank == wanted || rank == CAL_UNKNOWN || wanted == CAL_UNKNOWN) &&
               carry(s, op, s->anchors[home].axis, true) == s->anchors[result].axis;
    }
    return fits;
}

bool cal_spread_axis(struct cal_solver *s, uint32_t seed, int axis, size_t n)
{
    const struct cal_walk *walk = &s->walk;
    if (!cal_walk_ties(s, seed))
        return false;
    s->anchors[seed].axis = (int16_t)(axis < CAL_MAX_RANK ? axis : CAL_UNKNOWN);
    for (uint32_t i = 1; i < walk->n; i++) {
        uint32_t a = walk->order[i], from = walk->from[a], op = walk->via[a];
        int known = s->anchors[from].axis;
        bool crosses = op != CAL_NO_ID && is_result_of(s, a, op) != is_result_of(s, from, op);
        int carried = crosses ? carry(s, op, known, is_result_of(s, a, op)) : known;
        s->anchors[a].axis = (int16_t)(carried == CAL_UNKNOWN ? known : carried);
    }
    bool spread = true;
    for (uint32_t i = 0; i < walk->n; i++) {
        uint32_t a = walk->order[i], op = walk->via[a];
        if (cal_is_tied_result(s, a) && !carries(s, s->graph->tensors[a].producer, a, n))
            op = s->graph->tensors[a].producer;
        else if (i == 0 || has_channels(s, a, n))
            continue;
        spread = false;
        if (op != CAL_NO_ID)
            cal_bar_op(s, op, "it cannot carry a scale for each channel");
        else
            cal_fault(s, cal_anchor_tensor(s, a), "it is tied to a tensor with other channels");
    }
    return spread;
}

static int observed_axis(const struct cal_solver *s, uint32_t anchor)
{
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, anchor)];
    bool sliced = facts->origin == CAL_ORIGIN_OBSERVED && facts->summary->slices;
    return sliced ? (int)facts->summary->slices->slicing.axis : CAL_UNKNOWN;
}

/* The override that names an axis for a member, or NULL. */
static const struct cal_override *axis_wish(const struct cal_solver *s, uint32_t anchor, int *axis)
{
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, anchor)];
    const struct cal_override *scheme = cal_wish_of(facts).scheme;
    if (!scheme || !scheme->has_axis)
        return NULL;
    *axis = scheme->axis < 0 && facts->rank >= 0 ? scheme->axis + facts->rank : scheme->axis;
    return scheme;
}

/* Gives false if the ties put a member's scales on another axis than its override names. */
static bool meets_axis_wishes(struct cal_solver *s, uint32_t first, uint32_t seed)
{
    CAL_EACH_MEMBER (s, first, a) {
        int axis = 0;
        if (!cal_bears_overrides(s, a) || !axis_wish(s, a, &axis) || axis == s->anchors[a].axis)
            continue;
        cal_fault(
            s, cal_anchor_tensor(s, a),
            CAL_SAY(s,
                    "an override puts its scales on axis %d, and its tie through %s to \"%s\" "
                    "on axis %d; change an override, or leave one op in float",
                    axis, cal_tie_chain(s, a, seed),
                    cal_graph_name(s->graph, cal_anchor_tensor(s, seed)), s->anchors[a].axis));
        return false;
    }
    return true;
}

/* The member whose axis the others follow: one that names it, or else one that has slices. */
static uint32_t find_seed(struct cal_solver *s, uint32_t first, int *axis)
{
    uint32_t seed = CAL_NO_ID;
    CAL_EACH_MEMBER (s, first, a) {
        if (axis_wish(s, a, axis))
            return a;
        if (seed == CAL_NO_ID && (*axis = observed_axis(s, a)) != CAL_UNKNOWN)
            seed = a;
    }
    return seed;
}

struct cal_draft *cal_fit_per_axis(struct cal_solver *s, uint32_t first,
                                   const struct cal_candidate *candidate, const char **why)
{
    int axis = CAL_UNKNOWN;
    uint32_t seed = find_seed(s, first, &axis);
    uint32_t t = cal_anchor_tensor(s, seed == CAL_NO_ID ? first : seed);
    const struct cal_summary *own = cal_tensor_slices(s, t, cal_slicing_along(axis, 0, 0));
    if (!own) {
        *why = seed == CAL_NO_ID ? "no member was observed along an axis"
                                 : CAL_SAY(s, "\"%s\" was not observed along axis %d",
                                           cal_graph_name(s->graph, t), axis);
        return NULL;
    }
    size_t n = own->slices->slicing.n_channels;
    float *min = CAL_NEW(&s->arena, float, n), *max = CAL_NEW(&s->arena, float, n);
    if (!min || !max || !cal_spread_axis(s, seed, axis, n) || !meets_axis_wishes(s, first, seed))
        return NULL;
    struct cal_range hull = {0, 0};
    CAL_EACH_MEMBER (s, first, a) {
        uint32_t member = cal_anchor_tensor(s, a);
        struct cal_range all = s->facts[member].range;
        if (cal_is_redundant(s, a) && a != seed)
            continue;
        const struct cal_summary *slices =
            cal_tensor_slices(s, member, cal_slicing_along(s->anchors[a].axis, 0, 0));
        bool usable = slices && slices->slices->slicing.n_channels == n;
        for (size_t i = 0; i < n; i++) {
            struct cal_range range =
                usable ? cal_range_clamp(cal_summary_slice(slices, i), all) : all;
            min[i] = CAL_MIN(min[i], range.min);
            max[i] = CAL_MAX(max[i], range.max);
        }
        hull = cal_range_hull(hull, all);
    }
    struct cal_grid grid = cal_candidate_grid(candidate, s->facts[t].expressed);
    struct cal_draft *draft =
        cal_draft_fit(s, &grid, CAL_PER_AXIS, (struct cal_ranges){min, max}, n);
    if (draft) {
        draft->choice.range = hull;
        draft->choice.type.axis = axis;
    }
    return draft;
}
