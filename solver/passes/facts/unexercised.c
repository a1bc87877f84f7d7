#include "solver/passes/facts/unexercised.h"

#include "solver/passes/parts/slices.h"
#include "solver/stats/slices.h"

static bool is_still(const struct cal_facts *facts)
{
    const struct cal_summary *summary = facts->summary;
    if (facts->origin != CAL_ORIGIN_OBSERVED || !summary->count || facts->constant)
        return false;
    struct cal_range range = summary->range;
    if (range.min == range.max)
        return range.min == 0 || summary->batches > 1;
    bool still = summary->moments && summary->batches > 1;
    for (size_t i = 0; still && i < summary->moments->slicing.n_channels; i++)
        still =
            cal_summary_moments(summary, i).range.min == cal_summary_moments(summary, i).range.max;
    return still;
}

void cal_find_unexercised(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    /* Any value but 0 is suspect only beside an input that did vary. */
    bool varied = false;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        varied |= graph->tensors[t].input && !is_still(&s->facts[t]);
    for (uint32_t t = 0; t < graph->n_tensors && graph->n_ops; t++) {
        struct cal_facts *facts = &s->facts[t];
        facts->unexercised = is_still(facts) && (varied || cal_range_peak(facts->range) == 0);
        facts->resting = facts->unexercised && graph->tensors[t].input;
    }
    for (uint32_t i = 0; i < graph->n_ops; i++) {
        uint32_t op = graph->order[i];
        const struct cal_plan *plan = &s->plans[op];
        bool any = false, all = !plan->traits->reads_shape, resting = false, turned = false;
        CAL_EACH_USE (s, op, use) {
            uint32_t t = graph->uses[use].tensor;
            if (t == CAL_NO_ID || s->facts[t].constant || !s->facts[t].expressed)
                continue;
            any = true;
            all &= s->facts[t].unexercised;
            resting |= s->facts[t].resting;
            turned |= s->facts[t].resting && cal_tensor_elements(s, t) == 1;
        }
        /* An op that moves or adds values, as Concat and Add do, hands a resting part on whole.
         * So does a product with one number, such as a volume, though not one with a mask. */
        bool hands_on = all || plan->traits->flow == CAL_FLOW_ADDS ||
                        (turned && plan->traits->flow == CAL_FLOW_MULTIPLIES);
        for (uint32_t k = 0; any && k < graph->ops[op].n_outputs; k++) {
            struct cal_facts *result = graph->ops[op].outputs[k] == CAL_NO_ID
                                           ? NULL
                                           : &s->facts[graph->ops[op].outputs[k]];
            if (result && result->origin != CAL_ORIGIN_GRAPH &&
                result->origin != CAL_ORIGIN_OVERRIDE) {
                result->unexercised |= all;
                result->resting = resting && (hands_on || result->unexercised);
            }
        }
    }
}
