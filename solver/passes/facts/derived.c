#include "solver/passes/facts/derived.h"

#include "solver/base/array.h"
#include "solver/passes/facts/fixed_results.h"
#include "solver/passes/facts/probabilities.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"

/* A view has its source's data and, unless it has its own, its overrides. */
static void inherit(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_facts *from = &s->facts[cal_graph_input(s->graph, op, 0)];
    struct cal_facts *view = &s->facts[node->outputs[0]];
    if (view->origin != CAL_ORIGIN_OVERRIDE) {
        view->range = from->range;
        view->origin = from->origin ? CAL_ORIGIN_DERIVED : CAL_ORIGIN_NONE;
    }
    if (view->forced)
        return;
    uint8_t perm[CAL_MAX_RANK];
    cal_op_permutation(node, view->rank, perm);
    view->forced = from->forced;
    view->barred = from->barred;
    view->pin = from->pin ? cal_choice_transpose(s, from->pin, perm, view->rank) : NULL;
}

static bool is_unobserved(const struct cal_solver *s, uint32_t t)
{
    return !s->facts[t].origin && !s->facts[t].summary && !s->graph->tensors[t].values;
}

/* Batch and channels are taken to stay as they are, unless the shapes say otherwise. */
static int count_resized_axes(const struct cal_solver *s, uint32_t op)
{
    uint32_t in = cal_graph_input(s->graph, op, 0), out = s->graph->ops[op].outputs[0];
    int rank = in == CAL_NO_ID ? CAL_UNKNOWN : CAL_MAX(s->facts[in].rank, s->facts[out].rank);
    int n = rank == CAL_UNKNOWN ? 2 : 0;
    for (int axis = 0; axis < rank; axis++) {
        int64_t before = cal_tensor_size(s, in, axis), after = cal_tensor_size(s, out, axis);
        bool known = before != CAL_UNKNOWN && after != CAL_UNKNOWN;
        n += axis >= CAL_MIN(2, rank - 2) || (known && before != after);
    }
    return n;
}

/* Some weights of a cubic are negative. Along one axis their magnitudes sum to 1 + |a| / 2. */
static struct cal_range overshoot(const struct cal_solver *s, uint32_t op, struct cal_range range)
{
    double a = cal_op_number(&s->graph->ops[op], "cubic_coeff_a", -0.75);
    double gain = pow(1 + fabs(a) / 2, count_resized_axes(s, op));
    double past = (gain - 1) * ((double)range.max - range.min) / 2;
    return (struct cal_range){(float)(range.min - past), (float)(range.max + past)};
}

/* Widens the range of an op's operands by what the op itself adds. Gives false if that is nothing.
 */
static bool add_own_values(const struct cal_solver *s, uint32_t op, struct cal_range *range)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_traits *traits = s->plans[op].traits;
    const struct cal_attribute *mode = traits->interpolates ? cal_op_attribute(node, "mode") : NULL;
    bool cubic = mode && !cal_text_is(mode->text, "nearest") && !cal_text_is(mode->text, "linear");
    if (cubic)
        *range = overshoot(s, op, *range);
    float filler = traits->filler ? (float)cal_op_number(node, traits->filler, 0) : 0;
    if (filler != 0)
        *range = cal_range_hull(*range, (struct cal_range){filler, filler});
    return cubic || filler != 0;
}

/* An unobserved result that only repeats the op's operands has their range. */
static void derive_results(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    enum cal_effect effect = s->plans[op].rule->effect;
    struct cal_range range = CAL_RANGE_EMPTY, bounds = cal_op_bounds(s, op);
    bool known = (effect != CAL_EFFECT_COMPUTES && effect <= CAL_EFFECT_TRANSPOSES) ||
                 !cal_range_is_empty(bounds);
    const struct cal_summary *summary = NULL;
    for (uint32_t use = node->first_use, n = 0; use < node->first_use + node->n_inputs; use++) {
        if (cal_use_role(s, use) != CAL_OPERAND_DATA)
            continue;
        const struct cal_facts *operand = &s->facts[s->graph->uses[use].tensor];
        known &= operand->origin != CAL_ORIGIN_NONE;
        range = cal_range_hull(range, operand->range);
        summary = n++ ? NULL : operand->summary;
    }
    known &= !cal_range_is_empty(range);
    bool exceeds = effect == CAL_EFFECT_MOVES && add_own_values(s, op, &range);
    known &= isfinite(range.min) && isfinite(range.max);
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        uint32_t t = cal_op_result(s, op, i);
        if (t == CAL_NO_ID)
            continue;
        struct cal_facts *facts = &s->facts[t];
        facts->exceeds_operands = exceeds;
        if (known && is_unobserved(s, t)) {
            facts->range = range;
            facts->summary = exceeds ? NULL : summary;
            facts->origin = CAL_ORIGIN_DERIVED;
        }
        if (facts->origin != CAL_ORIGIN_OVERRIDE)
            facts->range = cal_range_clamp(facts->range, bounds);
    }
}

/* Boxes beside scores look like any other wide tensor, so the faintest part is kept in view. */
static void track_parts(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    enum cal_effect effect = s->plans[op].rule->effect;
    uint32_t *faintest = &s->facts[node->outputs[0]].faintest;
    if (effect < CAL_EFFECT_JOINS || effect > CAL_EFFECT_TRANSPOSES)
        return;
    CAL_EACH_USE (s, op, use) {
        uint32_t t = s->graph->uses[use].tensor;
        if (cal_use_role(s, use) != CAL_OPERAND_DATA || s->facts[t].constant)
            continue;
        uint32_t part = s->facts[t].faintest;
        if (part == CAL_NO_ID && effect == CAL_EFFECT_JOINS)
            part = t;
        if (part != CAL_NO_ID && cal_range_peak(s->facts[part].range) > 0 &&
            (*faintest == CAL_NO_ID ||
             cal_range_peak(s->facts[part].range) < cal_range_peak(s->facts[*faintest].range)))
            *faintest = part;
    }
}

/* A runtime merges a Relu or a Clip into the op before it, so nothing stores what is cut off. */
static void fuse_operand(struct cal_solver *s, uint32_t op)
{
    uint32_t in = cal_graph_input(s->graph, op, 0), out = s->graph->ops[op].outputs[0];
    struct cal_range bounds = cal_op_bounds(s, op);
    if (in == CAL_NO_ID || cal_range_is_empty(bounds))
        return;
    const struct cal_graph_tensor *tensor = &s->graph->tensors[in];
    struct cal_facts *facts = &s->facts[in];
    if (tensor->producer == CAL_NO_ID || tensor->n_readers != 1 || tensor->output ||
        facts->constant || facts->pin || !facts->expressed || facts->origin == CAL_ORIGIN_OVERRIDE)
        return;
    const struct cal_rule *before = s->plans[tensor->producer].rule;
    if (before && before->tied)
        return;
    facts->fused = true;
    facts->range = cal_range_clamp(facts->range, bounds);
    if (is_unobserved(s, in) && s->facts[out].origin) {
        facts->range = s->facts[out].range;
        facts->summary = s->facts[out].summary;
        facts->origin = CAL_ORIGIN_DERIVED;
    }
}

/* Where nothing else is known of a pinned tensor, its type says what it can hold. */
static void fall_back_on_pin(struct cal_facts *facts)
{
    if (facts->pin && !facts->origin) {
        facts->range = facts->pin->range;
        facts->origin = CAL_ORIGIN_PIN;
    }
}

void cal_derive_facts(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        if (graph->tensors[t].producer != CAL_NO_ID)
            continue;
        fall_back_on_pin(&s->facts[t]);
        s->facts[t].probabilities = cal_look_like_probabilities(&s->facts[t]);
    }
    for (uint32_t i = 0; i < graph->n_ops; i++) {
        uint32_t op = graph->order[i];
        if (s->plans[op].state == CAL_OP_VIEW) {
            inherit(s, op);
        } else if (s->plans[op].rule) {
            derive_results(s, op);
            track_parts(s, op);
        }
        cal_find_probabilities(s, op);
        if (s->plans[op].state != CAL_OP_VIEW && s->plans[op].rule)
            cal_pin_result(s, op);
        for (uint32_t k = 0; k < graph->ops[op].n_outputs; k++)
            if (graph->ops[op].outputs[k] != CAL_NO_ID)
                fall_back_on_pin(&s->facts[graph->ops[op].outputs[k]]);
    }
    for (uint32_t i = graph->n_ops; i-- > 0;)
        fuse_operand(s, graph->order[i]);
}
