#include "solver/passes/facts/poles.h"

#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"

/* A range with ends this near each other keeps its least value 16 steps of 8 bits from 0. */
#define SAFE_RATIO 16

static bool stays_off_zero(struct cal_range range)
{
    return range.min > 0 ? range.max <= SAFE_RATIO * range.min
                         : range.max < 0 && range.min >= SAFE_RATIO * range.max;
}

static void guard(struct cal_solver *s, uint32_t t)
{
    if (t == CAL_NO_ID || !s->facts[t].expressed || s->facts[t].constant)
        return;
    struct cal_facts *facts = &s->facts[t];
    facts->near_pole = !stays_off_zero(facts->range);
    /* An integer-only target refuses the op itself. An input's float is there if that is
     * overridden. */
    bool excused = cal_is_demanded(facts) || facts->origin == CAL_ORIGIN_OVERRIDE ||
                   (s->target->integer_only && s->graph->tensors[t].producer == CAL_NO_ID);
    if (facts->near_pole && !excused)
        cal_bar_tensor(s, t,
                       "it reaches a divisor or a logarithm, where rounding to 0 is infinite");
}

void cal_find_poles(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i];
        const struct cal_op *node = &graph->ops[op];
        const struct cal_rule *rule = s->plans[op].rule;
        enum cal_pole pole = s->plans[op].traits->pole;
        if (!rule)
            continue;
        if (pole == CAL_POLE_FIRST || pole == CAL_POLE_SECOND)
            guard(s, cal_graph_input(graph, op, pole == CAL_POLE_SECOND));
        bool feeds_pole = false;
        for (uint32_t k = 0; k < node->n_outputs; k++)
            feeds_pole |= node->outputs[k] != CAL_NO_ID && s->facts[node->outputs[k]].near_pole;
        /* A clip is how a model keeps its divisor off 0, so what comes before it is free. */
        bool passes_zero = pole == CAL_POLE_PASSED || (rule->effect != CAL_EFFECT_COMPUTES &&
                                                       rule->effect != CAL_EFFECT_CLIPS);
        for (uint32_t k = 0; feeds_pole && passes_zero && k < node->n_inputs; k++)
            if (cal_use_role(s, node->first_use + k) == CAL_OPERAND_DATA)
                guard(s, cal_graph_input(graph, op, k));
    }
}
