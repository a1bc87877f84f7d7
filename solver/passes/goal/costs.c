#include "solver/passes/goal/costs.h"

#include "solver/passes/goal/recurrence.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/slices.h"

/* A product of two activations whose sizes are unknown is taken for one head of attention. */
enum { UNKNOWN_WIDTH = 64 };

/* The fast kernels of convolutions take channels in blocks of these many. */
enum { FLOAT_BLOCK = 16, INTEGER_BLOCK = 4 };

static double result_elements(const struct cal_solver *s, uint32_t op)
{
    return s->facts[s->graph->ops[op].outputs[0]].elements;
}

double cal_op_multiplications(const struct cal_solver *s, uint32_t op)
{
    const struct cal_plan *plan = &s->plans[op];
    const struct cal_geometry *g = &plan->geometry;
    uint32_t first = cal_graph_input(s->graph, op, 0), second = cal_graph_input(s->graph, op, 1);
    if (!plan->traits->product || first == CAL_NO_ID || second == CAL_NO_ID)
        return cal_recurrent_multiplications(s, op);
    if (plan->traits->product == CAL_PRODUCT_CONVOLUTION && g->n_in)
        return result_elements(s, op) * (double)(g->n_in * g->taps) / (double)g->groups;
    int64_t width = g->n_in ? g->n_out / g->groups * g->taps
                            : cal_tensor_size(s, second, s->facts[second].rank - 1);
    return s->facts[first].elements * (double)(width == CAL_UNKNOWN ? UNKNOWN_WIDTH : width);
}

double cal_op_time(const struct cal_solver *s, uint32_t op, bool quantized)
{
    const struct cal_costs *costs = s->target->costs;
    const struct cal_plan *plan = &s->plans[op];
    const struct cal_geometry *g = &plan->geometry;
    if (plan->state >= CAL_OP_VIEW || (plan->traits->view && !plan->traits->attributes))
        return 0;
    double n = cal_op_multiplications(s, op), pass = costs->element * result_elements(s, op);
    if (plan->traits->recurrent)
        return cal_recurrent_time(s, op, quantized);
    if (!plan->traits->product)
        return quantized && plan->traits->keeps_channels ? pass / 2 : pass;
    if (plan->traits->product != CAL_PRODUCT_CONVOLUTION || !g->n_in)
        return n * (quantized ? costs->integer_product : costs->float_product);
    if (g->groups > 1 && g->n_in == g->groups && g->n_out == g->groups)
        return n * (quantized ? costs->integer_depthwise : costs->float_depthwise);
    bool grouped = g->groups > 1;
    if (!quantized)
        return n * (grouped && g->n_out / g->groups % FLOAT_BLOCK ? costs->float_grouped
                                                                  : costs->float_product);
    double taps = result_elements(s, op) / (double)g->n_out * (double)(g->groups * g->taps);
    /* With few channels on both sides, finding a tap takes longer than its products do. */
    bool narrow = g->taps > 1 && g->n_in < FLOAT_BLOCK && g->n_out < FLOAT_BLOCK;
    double copies = grouped ? 1 : narrow || g->n_in % INTEGER_BLOCK ? 0.5 : 0;
    return n * costs->integer_product + taps * copies * costs->integer_tap;
}

double cal_pass_time(const struct cal_solver *s, uint32_t tensor)
{
    return CAL_LEAST_TIME + s->target->costs->element * s->facts[tensor].elements;
}

double cal_cast_time(const struct cal_solver *s, uint32_t tensor)
{
    /* An image also changes its layout on the way. */
    return s->target->costs->element * s->facts[tensor].elements *
           (s->facts[tensor].rank == 4 ? 2 : 0.7);
}

double cal_split_time(const struct cal_solver *s, uint32_t op, uint32_t n)
{
    double share = n / (double)s->plans[op].geometry.n_in;
    return 1.5 * share * cal_op_time(s, op, false) + 3 * CAL_LEAST_TIME +
           s->target->costs->element *
               (result_elements(s, op) +
                8 * share * s->facts[cal_graph_input(s->graph, op, 0)].elements);
}

/* About as long as it takes to read them from memory. */
double cal_bytes_time(double bytes)
{
    return bytes / 10;
}

double cal_model_time(const struct cal_solver *s, bool placed)
{
    double time = 0;
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        time += cal_op_time(s, op, placed && s->plans[op].state == CAL_OP_QUANTIZED);
    for (uint32_t t = 0; placed && t < s->graph->n_tensors; t++) {
        const struct cal_facts *facts = &s->facts[t];
        uint32_t producer = s->graph->tensors[t].producer;
        if (!s->anchors[t].live || facts->constant)
            continue;
        bool read_in_float = s->graph->tensors[t].output;
        CAL_EACH_READER (s, t, use)
            read_in_float |= s->plans[s->graph->uses[use].op].state == CAL_OP_FLOAT;
        bool made_in_float =
            producer == CAL_NO_ID || s->plans[producer].state != CAL_OP_QUANTIZED || !facts->typed;
        time += (made_in_float + (read_in_float && facts->typed)) * cal_cast_time(s, t);
        if (cal_rewrite_of(facts) && facts->site->tensor == t)
            time += cal_rewrite_of(facts)->time;
    }
    return time;
}
