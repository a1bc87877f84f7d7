/* needs.c: data can only send tensors to float, so a placement without any quantizes the most. */
#include "solver/plan/needs.h"

#include "solver/passes/facts/embeddings.h"
#include "solver/passes/formats/formats.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/layers.h"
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
    /* An input's range tells whether calibration exercised it. */
    needs[t].activation |=
        any_target || s->graph->tensors[t].input || (s->anchors[t].live && !follows);
    needs[t].gain = any_target || s->anchors[t].live;
    needs[t].gain_through_readers = s->anchors[t].live && !facts->typed;
    const struct cal_override *range = facts->forced ? facts->forced->range : NULL;
    uint32_t lender = range ? cal_names_find(&s->graph->names, range->range_of) : CAL_NO_ID;
    if (lender != CAL_NO_ID && !s->facts[lender].constant)
        needs[lender].activation = true;
}

/* A layer's input is rounded, and its weight's errors reach its result, channel by channel. */
static void ask_for_layer(const struct cal_solver *s, uint32_t op, struct cal_need *needs)
{
    const struct cal_geometry *g = &s->plans[op].geometry;
    uint32_t weight = cal_op_weight(s, op);
    struct cal_need *input = &needs[cal_graph_input(s->graph, op, 0)];
    struct cal_need *result = &needs[s->graph->ops[op].outputs[0]],
                    *rows = &needs[s->facts[weight].source];
    uint32_t axis =
        cal_source_slicing(&s->facts[weight], cal_slicing_along(cal_row_axis(s, op), 0, 0)).axis;
    if (g->n_in > CAL_MAX_SUMMED_SLICES || g->n_out > CAL_MAX_SUMMED_SLICES)
        return;
    if (!input->moments) {
        input->activation = input->moments = input->gain = input->gain_by_channel = true;
        input->moments_axis = input->gain_axis = g->channel_axis;
    }
    if (!result->gain_by_channel)
        result->gain_axis = g->channel_axis;
    result->gain = result->gain_by_channel = true;
    result->gain_through_readers = false;
    if (!rows->moments && axis != CAL_AXIS_NONE) {
        rows->moments = true;
        rows->moments_axis = (int)axis;
    }
}

/* The noise of a recurrent op follows from the sizes of all that it reads and gives. */
static void ask_for_recurrence(const struct cal_solver *s, uint32_t op, struct cal_need *needs)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t x = cal_graph_input(s->graph, op, 0);
    needs[x].activation |= s->facts[x].expressed && !s->facts[x].constant;
    for (uint32_t i = 1; i <= 2; i++)
        needs[s->facts[cal_graph_input(s->graph, op, i)].source].moments = true;
    for (const uint32_t *t = node->outputs; t < node->outputs + node->n_outputs; t++)
        if (*t != CAL_NO_ID && s->facts[*t].expressed)
            needs[*t].activation = needs[*t].gain = true;
}

/* A language model's output has a value for each row of a table that it looks words up in. */
static void find_logits(const struct cal_solver *s, struct cal_need *needs)
{
    enum { LEAST_VOCABULARY = 256 };
    int64_t words = 0;
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        uint32_t t = s->plans[op].traits->looks_up ? cal_graph_input(s->graph, op, 0) : CAL_NO_ID;
        if (t != CAL_NO_ID && s->facts[t].constant && s->facts[t].expressed &&
            s->facts[t].rank == 2)
            words = CAL_MAX(words, cal_tensor_size(s, t, 0));
    }
    for (uint32_t t = 0; words >= LEAST_VOCABULARY && t < s->graph->n_tensors; t++)
        needs[t].centred = cal_tensor_size(s, t, s->facts[t].rank - 1) == words;
}

static void ask(struct cal_solver *s, bool any_target, struct cal_need *needs)
{
    const struct cal_graph *graph = s->graph;
    bool formats = s->target->formats && !any_target;
    if (!formats)
        cal_place_ops(s);
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        const struct cal_facts *facts = &s->facts[t];
        needs[t] = (struct cal_need){.weight = facts->constant && facts->expressed && !facts->axes,
                                     .slicing.axis = CAL_AXIS_NONE};
    }
    if (formats) {
        cal_ask_for_formats(s, needs);
        find_logits(s, needs);
        return;
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (s->facts[t].expressed && !s->facts[t].constant)
            ask_for_activation(s, t, any_target, needs);
    for (uint32_t use = 0; use < graph->n_uses; use++)
        if (graph->uses[use].tensor != CAL_NO_ID && s->facts[graph->uses[use].tensor].constant)
            ask_for_weight(s, use, any_target, needs);
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        struct cal_need *result = &needs[graph->ops[op].outputs[0]];
        bool quantized = any_target || s->plans[op].state == CAL_OP_QUANTIZED;
        if (s->plans[op].geometry.n_in && quantized)
            ask_for_layer(s, op, needs);
        else if (cal_has_recurrent_weights(s, op) && (any_target || s->plans[op].rule))
            ask_for_recurrence(s, op, needs);
        else if (cal_op_table_of(s, op) != CAL_NO_ID ||
                 (quantized && cal_op_weight(s, op) != CAL_NO_ID))
            result->activation = result->gain = s->facts[graph->ops[op].outputs[0]].expressed;
    }
    find_logits(s, needs);
}

int cal_find_needs(const struct cal_problem *problem, bool any_target, struct cal_need *out,
                   bool *quantized, struct cal_error *err)
{
    struct cal_solver solver = {0};
    int rc = cal_solver_prepare(&solver, problem, err);
    if (!rc)
        ask(&solver, any_target, out);
    for (uint32_t use = 0; !rc && use < problem->graph->n_uses; use++)
        quantized[use] = cal_use_anchor(&solver, use)->live;
    if (solver.arena.failed)
        rc = CAL_FAIL_NOMEM(err);
    cal_solver_fini(&solver);
    return rc;
}
