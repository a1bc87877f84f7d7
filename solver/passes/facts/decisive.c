#include "solver/passes/facts/decisive.h"

#include "solver/passes/parts/op_rules.h"

void cal_find_decisive(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        s->facts[t].decisive = graph->tensors[t].output || s->facts[t].logits;
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i];
        const struct cal_op *node = &graph->ops[op];
        bool decisive = false;
        for (uint32_t k = 0; k < node->n_outputs; k++)
            decisive |= cal_op_result(s, op, k) != CAL_NO_ID && s->facts[node->outputs[k]].decisive;
        if (!decisive || s->plans[op].rule->effect == CAL_EFFECT_COMPUTES)
            continue;
        CAL_EACH_USE (s, op, use)
            if (cal_use_role(s, use) == CAL_OPERAND_DATA)
                s->facts[graph->uses[use].tensor].decisive = true;
    }
}
