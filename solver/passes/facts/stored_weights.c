#include "solver/passes/facts/stored_weights.h"

#include "solver/passes/parts/op_rules.h"

void cal_find_stored_weights(struct cal_solver *s)
{
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        struct cal_plan *plan = &s->plans[op];
        bool rests = plan->geometry.n_in && s->facts[cal_graph_input(s->graph, op, 0)].resting;
        if (!plan->traits->recurrent && (!rests || plan->barred))
            continue;
        bool any = false, observed = true, is_free = !plan->overridden;
        CAL_EACH_USE (s, op, use) {
            if (cal_use_role(s, use) != CAL_OPERAND_WEIGHT)
                continue;
            const struct cal_facts *weight = &s->facts[s->graph->uses[use].tensor];
            any = true;
            observed &= s->facts[weight->source].origin || weight->forced;
            is_free &= !weight->forced && !weight->barred;
        }
        plan->stores_codes = any && observed && is_free;
        if (plan->traits->recurrent && !observed && !plan->barred)
            plan->barred = "its weights were not observed";
    }
}
