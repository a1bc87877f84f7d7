#include "solver/passes/facts/probabilities.h"

bool cal_look_like_probabilities(const struct cal_facts *facts)
{
    struct cal_range range = facts->range;
    return !facts->constant && range.min >= 0 && range.max >= 0.5F && range.max <= 1;
}

void cal_find_probabilities(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_rule *rule = s->plans[op].rule;
    bool given = s->plans[op].traits->gives_probabilities;
    bool sums_products = rule && rule->inputs[1] == CAL_OPERAND_WEIGHT;
    for (uint32_t i = 0; i < node->n_inputs && !sums_products; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        given |= t != CAL_NO_ID && s->facts[t].probabilities;
    }
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] == CAL_NO_ID)
            continue;
        struct cal_facts *facts = &s->facts[node->outputs[i]];
        /* Dropout scales them up a little in training. */
        facts->probabilities = (given && !(facts->range.min < 0) && !(facts->range.max > 2)) ||
                               (!rule && cal_look_like_probabilities(facts));
    }
}
