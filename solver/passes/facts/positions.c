#include "solver/passes/facts/positions.h"

static bool is_learned(const struct cal_solver *s, uint32_t op)
{
    const struct cal_traits *traits = s->plans[op].traits;
    uint32_t t = cal_graph_input(s->graph, op, traits->product ? 1 : 0);
    return (traits->product || traits->looks_up) && t != CAL_NO_ID && s->facts[t].constant &&
           s->facts[t].expressed && s->facts[t].rank != 0 && s->facts[t].rank != 1;
}

static bool reads_any(const struct cal_solver *s, uint32_t op, const bool *marked)
{
    CAL_EACH_USE (s, op, use)
        if (s->graph->uses[use].tensor != CAL_NO_ID && marked[s->graph->uses[use].tensor])
            return true;
    return false;
}

/* A signal depends on the values of a float input, or has passed a learned layer. */
static void find_signals(const struct cal_solver *s, bool *signals)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        signals[t] = graph->tensors[t].producer == CAL_NO_ID && s->facts[t].expressed &&
                     !s->facts[t].constant;
    for (uint32_t i = 0; i < graph->n_ops; i++) {
        uint32_t op = graph->order[i];
        bool signal =
            is_learned(s, op) || (!s->plans[op].traits->reads_shape && reads_any(s, op, signals));
        for (uint32_t k = 0; k < graph->ops[op].n_outputs; k++)
            if (graph->ops[op].outputs[k] != CAL_NO_ID)
                signals[graph->ops[op].outputs[k]] = signal;
    }
}

void cal_find_positions(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    bool *signals = CAL_NEW(&s->arena, bool, graph->n_tensors);
    if (!signals)
        return;
    find_signals(s, signals);
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i];
        const struct cal_op *node = &graph->ops[op];
        const struct cal_traits *traits = s->plans[op].traits;
        bool exact =
            traits->takes_positions || (traits->view && !s->facts[node->outputs[0]].expressed);
        for (uint32_t k = 0; k < node->n_outputs; k++)
            exact |= node->outputs[k] != CAL_NO_ID && s->facts[node->outputs[k]].position;
        exact &= !traits->reads_shape && !reads_any(s, op, signals);
        for (uint32_t k = 0; k < node->n_inputs; k++) {
            uint32_t t = cal_graph_input(graph, op, k);
            if (t == CAL_NO_ID || signals[t] || !s->facts[t].expressed)
                continue;
            if (exact || (traits->interpolates && k > 0 && !s->facts[t].constant)) {
                s->facts[t].position = true;
                s->plans[op].geometry = (struct cal_geometry){0};
                s->facts[t].expressed = CAL_FLOAT_NONE;
            }
        }
    }
}
