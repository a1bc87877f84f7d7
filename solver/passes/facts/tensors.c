#include "solver/passes/facts/tensors.h"

#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"

static void read_values(const struct cal_graph_tensor *tensor, struct cal_facts *facts)
{
    for (size_t i = 0; i < tensor->n_values; i++) {
        float value = tensor->values[i] + 0.0F; /* -0 becomes 0 */
        if (isfinite(value))
            facts->range = cal_range_hull(facts->range, (struct cal_range){value, value});
        facts->minus_inf |= value == -INFINITY;
    }
}

struct cal_nonfinite cal_count_nonfinite(const struct cal_solver *s, uint32_t tensor)
{
    const struct cal_observed *observed = s->facts[tensor].observed;
    if (observed)
        return (struct cal_nonfinite){observed->summary.nan, observed->summary.pos_inf,
                                      observed->summary.neg_inf};
    const struct cal_graph_tensor *given = &s->graph->tensors[tensor];
    struct cal_nonfinite counts = {0, 0, 0};
    for (size_t i = 0; i < given->n_values; i++) {
        counts.nan += isnan(given->values[i]) != 0;
        counts.pos_inf += given->values[i] == INFINITY;
        counts.neg_inf += given->values[i] == -INFINITY;
    }
    return counts;
}

static void read_tensor(struct cal_solver *s, uint32_t t, bool inputs_are_listed)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    const struct cal_window *window = s->problem->window;
    struct cal_facts *facts = &s->facts[t];
    *facts = (struct cal_facts){.range = tensor->range,
                                .expressed = tensor->expressed,
                                .faintest = CAL_NO_ID,
                                .source = t,
                                .rank = tensor->rank};
    if (s->target->widens_halves &&
        (facts->expressed == CAL_FLOAT_F16 || facts->expressed == CAL_FLOAT_BF16))
        facts->expressed = CAL_FLOAT_F32;
    uint32_t id =
        window ? cal_names_find(window->names, cal_names_text(&s->graph->names, t)) : CAL_NO_ID;
    /* The values in a graph are those that will be exported, so they replace observations. */
    if (tensor->values)
        read_values(tensor, facts);
    else if (id != CAL_NO_ID)
        facts->observed = &window->tensors[id];
    if (!cal_range_is_empty(facts->range))
        facts->origin = CAL_ORIGIN_GRAPH;
    if (facts->observed && facts->observed->summary.batches) {
        facts->summary = &facts->observed->summary;
        facts->minus_inf = facts->summary->neg_inf > 0;
        facts->range = cal_range_hull(facts->range, facts->summary->range);
        if (!facts->origin && !cal_range_is_empty(facts->range))
            facts->origin = CAL_ORIGIN_OBSERVED;
    }
    bool is_source = tensor->producer == CAL_NO_ID && !tensor->input;
    facts->constant = tensor->values || tensor->weight ||
                      (facts->observed && facts->observed->weight) ||
                      (is_source && inputs_are_listed && tensor->n_readers);
    if (!tensor->integer_bits && !facts->expressed && tensor->producer == CAL_NO_ID)
        facts->expressed = CAL_FLOAT_F32;
}

static void find_unlisted_constants(struct cal_solver *s, uint32_t op)
{
    const struct cal_rule *rule = s->plans[op].rule;
    if (!rule || rule->inputs[2] != CAL_OPERAND_BIAS ||
        cal_graph_input(s->graph, op, 2) == CAL_NO_ID)
        return;
    for (uint32_t i = 1; i <= 2; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        if (t != CAL_NO_ID && s->graph->tensors[t].producer == CAL_NO_ID)
            s->facts[t].constant = true;
    }
}

/* A result without a dtype has that of its op's data. */
static void infer_dtypes(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_rule *rule = s->plans[op].rule;
    enum cal_float data = CAL_FLOAT_F32;
    for (uint32_t i = node->n_inputs; i-- > 0;) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        bool is_data = rule && rule->inputs[CAL_MIN(i, CAL_RULE_OPERANDS - 1)] != CAL_OPERAND_OTHER;
        if (t != CAL_NO_ID && (is_data || (s->facts[t].expressed && i == 0)))
            data = s->facts[t].expressed;
    }
    if (rule && rule->result == CAL_RESULT_INTEGER)
        data = CAL_FLOAT_NONE;
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        uint32_t t = node->outputs[i];
        if (t != CAL_NO_ID && !s->graph->tensors[t].integer_bits && !s->facts[t].expressed)
            s->facts[t].expressed = data;
    }
}

/* Makes the result of transposing a constant a view of it. */
static bool make_view(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t in = cal_graph_input(s->graph, op, 0);
    if (in == CAL_NO_ID || !s->facts[in].constant || !s->facts[in].expressed)
        return false;
    const struct cal_facts *from = &s->facts[in];
    uint8_t perm[CAL_MAX_RANK];
    int rank = cal_op_permutation(node, from->rank, perm);
    uint8_t *axes = rank == CAL_UNKNOWN ? NULL : CAL_NEW(&s->arena, uint8_t, rank);
    if (!axes)
        return false;
    for (int i = 0; i < rank; i++)
        axes[i] = from->axes ? from->axes[perm[i]] : perm[i];
    s->facts[node->outputs[0]] = (struct cal_facts){
        .range = CAL_RANGE_EMPTY,
        .expressed = from->expressed,
        .summary = from->summary,
        .faintest = CAL_NO_ID,
        .source = from->source,
        .rank = rank,
        .axes = axes,
        .constant = true,
        .minus_inf = from->minus_inf,
    };
    return true;
}

void cal_read_tensors(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    bool inputs_are_listed = false;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        inputs_are_listed |= graph->tensors[t].input;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        read_tensor(s, t, inputs_are_listed);
    for (uint32_t i = 0; i < graph->n_ops; i++) {
        uint32_t op = graph->order[i];
        const struct cal_rule *rule = s->plans[op].rule;
        infer_dtypes(s, op);
        if (!inputs_are_listed)
            find_unlisted_constants(s, op);
        if (rule && rule->effect == CAL_EFFECT_TRANSPOSES && make_view(s, op))
            s->plans[op].state = CAL_OP_VIEW;
        s->plans[op].geometry = cal_find_geometry(s, op);
        uint32_t n = cal_has_recurrent_weights(s, op) ? 2 : cal_op_weight(s, op) != CAL_NO_ID;
        for (uint32_t k = 1; k <= n; k++) {
            const struct cal_facts *weight = &s->facts[cal_graph_input(graph, op, k)];
            struct cal_facts *source = &s->facts[weight->source];
            if (!source->pair_axes.n)
                source->pair_axes = cal_source_axes(weight, cal_pair_axes(s, op));
        }
    }
}
