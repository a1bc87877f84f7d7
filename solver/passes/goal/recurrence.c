#include "solver/passes/goal/recurrence.h"

#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"

/* Nanoseconds in which an integer kernel finds a scale for its state, and rounds it. */
#define STEP_TIME 100

/* The share of the noise in the gates that the state keeps, over all the steps that remember it. An
 * LSTM's passes two more gates on its way out. */
static double kept_share(const struct cal_solver *s, uint32_t op)
{
    uint32_t r = cal_graph_input(s->graph, op, 2);
    int64_t gates = cal_tensor_size(s, r, 1) / cal_tensor_size(s, r, 2);
    return gates == 4 ? 0.06 : gates == 3 ? 0.3 : 1;
}

static double count_steps(const struct cal_solver *s, uint32_t op)
{
    return s->facts[cal_graph_input(s->graph, op, 0)].elements /
           (double)cal_tensor_size(s, cal_graph_input(s->graph, op, 1), 2);
}

double cal_recurrent_multiplications(const struct cal_solver *s, uint32_t op)
{
    if (!cal_has_recurrent_weights(s, op))
        return 0;
    return count_steps(s, op) * (cal_tensor_elements(s, cal_graph_input(s->graph, op, 1)) +
                                 cal_tensor_elements(s, cal_graph_input(s->graph, op, 2)));
}

double cal_recurrent_time(const struct cal_solver *s, uint32_t op, bool quantized)
{
    const struct cal_costs *costs = s->target->costs;
    double n = cal_recurrent_multiplications(s, op);
    return quantized && n > 0 ? n * costs->integer_product + count_steps(s, op) * STEP_TIME
                              : n * costs->float_product;
}

bool cal_recurs_in_integers(const struct cal_solver *s, uint32_t op)
{
    return s->plans[op].traits->recurrent && s->plans[op].state == CAL_OP_QUANTIZED;
}

/* The mean square of the errors in a gate that come from one of its two sums. */
static double gate_noise(const struct cal_solver *s, uint32_t op, uint32_t input,
                         const struct cal_facts *values)
{
    uint32_t weight = cal_graph_input(s->graph, op, input);
    const struct cal_choice *choice =
        cal_use_anchor(s, s->graph->ops[op].first_use + input)->choice;
    double noise = 0;
    for (size_t i = 0; choice && i < choice->type.n; i++)
        noise += pow(choice->type.scales[i], 2) / (double)choice->type.n * values->power;
    /* Values that were not observed are taken for a bell of four deviations either way. */
    double width = cal_range_is_empty(values->range)
                       ? 8 * sqrt(values->power)
                       : fmax(values->range.max, 0) - fmin(values->range.min, 0);
    if (cal_recurs_in_integers(s, op))
        noise += pow(width / 255, 2) * s->facts[weight].power;
    return noise / 12 * (double)cal_tensor_size(s, weight, 2);
}

double cal_recurrent_noise(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    double gain = 0;
    for (uint32_t k = 0; k < node->n_outputs; k++)
        gain += node->outputs[k] == CAL_NO_ID ? 0 : s->facts[node->outputs[k]].gain;
    return kept_share(s, op) * gain *
           (gate_noise(s, op, 1, &s->facts[cal_graph_input(s->graph, op, 0)]) +
            gate_noise(s, op, 2, &s->facts[node->outputs[0]]));
}
