#include "solver/passes/facts/attention.h"

#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"

static bool reads_attention(const struct cal_solver *s, uint32_t op)
{
    for (uint32_t i = 0; i < s->graph->ops[op].n_inputs; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        if (t != CAL_NO_ID && s->facts[t].attention)
            return true;
    }
    return false;
}

static bool multiplies_activations(const struct cal_solver *s, uint32_t op)
{
    const struct cal_rule *rule = s->plans[op].rule;
    uint32_t second = cal_graph_input(s->graph, op, 1);
    return rule && rule->inputs[1] == CAL_OPERAND_WEIGHT && second != CAL_NO_ID &&
           !s->facts[second].constant;
}

void cal_find_attention(struct cal_solver *s)
{
    for (uint32_t i = 0; i < s->graph->n_ops; i++) {
        uint32_t op = s->graph->order[i];
        const struct cal_rule *rule = s->plans[op].rule;
        bool reads = reads_attention(s, op);
        if (reads && multiplies_activations(s, op))
            cal_bar_op(s, op, "it weighs by a softmax's result, whose small values would be lost");
        /* Exporters put a Cast, which has no rule, between the two. */
        bool moves = !rule || rule->effect != CAL_EFFECT_COMPUTES;
        struct cal_facts *result = &s->facts[s->graph->ops[op].outputs[0]];
        result->attention = ((rule && rule->float_attention) || (reads && moves)) &&
                            result->expressed && !cal_is_demanded(result);
    }
}
