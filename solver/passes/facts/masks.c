#include "solver/passes/facts/masks.h"

#include "solver/methods/outliers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"

/* Models mask with values from -100 down, where a real score may be as low. */
#define LIKELY_MASK (-50.0F)

bool cal_is_surely_masked(const struct cal_facts *facts)
{
    return facts->minus_inf || facts->range.min <= CAL_SURE_MASK;
}

static bool looks_masked(const struct cal_facts *facts)
{
    /* An exporter may have folded a bias of any size into a constant mask. */
    return facts->range.min <= LIKELY_MASK &&
           (facts->constant || facts->range.min <= -4 * fabsf(facts->range.max));
}

/* A low range counts only if it came from an operand, and not out of a sum of products. */
static void carry_forward(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_rule *rule = s->plans[op].rule;
    bool stops = rule && (rule->reads_logits || rule->inputs[1] == CAL_OPERAND_WEIGHT ||
                          rule->effect == CAL_EFFECT_RECTIFIES);
    bool masked = false, surely = false;
    for (uint32_t i = 0; i < node->n_inputs && !stops; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        masked |= t != CAL_NO_ID && s->facts[t].masked;
        surely |= t != CAL_NO_ID && s->facts[t].masked && cal_is_surely_masked(&s->facts[t]);
    }
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] == CAL_NO_ID)
            continue;
        struct cal_facts *facts = &s->facts[node->outputs[i]];
        /* A bare range cannot show an infinity. */
        facts->minus_inf |= surely && !(facts->observed && facts->observed->summary.count);
        facts->masked = cal_is_surely_masked(facts) ||
                        (masked && facts->range.min <= LIKELY_MASK) ||
                        (!rule && looks_masked(facts));
    }
}

static void keep_in_float(struct cal_solver *s, uint32_t t)
{
    if (t == CAL_NO_ID || !s->facts[t].masked || !s->facts[t].expressed)
        return;
    struct cal_facts *facts = &s->facts[t];
    facts->logits = true;
    if (!cal_is_demanded(facts) && facts->origin != CAL_ORIGIN_OVERRIDE)
        cal_bar_tensor(s, t,
                       "it carries an attention mask, which no scale holds beside the scores");
}

void cal_find_masks(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        s->facts[t].masked = cal_is_surely_masked(&s->facts[t]) || looks_masked(&s->facts[t]);
    for (uint32_t i = 0; i < graph->n_ops; i++)
        carry_forward(s, graph->order[i]);
    for (uint32_t use = 0; use < graph->n_uses; use++) {
        uint32_t t = graph->uses[use].tensor;
        if (t != CAL_NO_ID && s->facts[t].minus_inf && cal_use_role(s, use) == CAL_OPERAND_BIAS)
            cal_bar_tensor(s, t, "it masks some results with an infinity, which no code holds");
    }
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i], first = cal_graph_input(graph, op, 0);
        const struct cal_rule *rule = s->plans[op].rule;
        bool upstream = rule && rule->reads_logits && first != CAL_NO_ID;
        if (upstream)
            s->facts[first].logits = true;
        for (uint32_t k = 0; k < graph->ops[op].n_outputs; k++) {
            uint32_t t = graph->ops[op].outputs[k];
            upstream |= t != CAL_NO_ID && s->facts[t].logits && s->facts[t].masked;
        }
        for (uint32_t k = 0; upstream && k < graph->ops[op].n_inputs; k++)
            keep_in_float(s, cal_graph_input(graph, op, k));
    }
}
