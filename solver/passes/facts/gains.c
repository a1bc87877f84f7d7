#include "solver/passes/facts/gains.h"

#include "solver/methods/noise.h"
#include "solver/methods/outliers.h"
#include "solver/passes/facts/masks.h"
#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"
#include "solver/stats/histogram.h"
#include "solver/stats/slices.h"

/* Keeps products of many estimates finite. */
#define GREATEST 1e60

/* A mask would drown the signal. Without a histogram, the rest is taken to lie about 0. */
static double unmasked_power(const struct cal_facts *facts)
{
    const struct cal_histogram *histogram = facts->summary ? facts->summary->histogram : NULL;
    if (!histogram)
        return pow(fmax(facts->range.max, 0), 2) / 9;
    double sum = 0, count = (double)histogram->zeros;
    for (int sign = 0; sign < 2; sign++) {
        const struct cal_bins *bins = sign ? &histogram->negative : &histogram->positive;
        for (uint32_t i = 0; i < bins->n; i++) {
            double edge = cal_bin_edge(bins->first + i);
            bool is_real = !sign || cal_bin_edge(bins->first + i + 1) <= -CAL_SURE_MASK;
            sum += is_real * (double)bins->counts[i] * edge * edge;
            count += is_real * (double)bins->counts[i];
        }
    }
    return sum / fmax(count, 1);
}

/* Of the values themselves: a fused tensor's range is cut, and its summary need not be. */
static double observed_power(struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    /* Under a target with formats, a weight has a histogram for this, or may have no data. */
    bool as_activation =
        s->target->formats && (!facts->origin || (facts->summary && facts->summary->histogram));
    if (facts->constant && !as_activation)
        return cal_weight_power(s, t);
    if (cal_range_is_empty(facts->range))
        return NAN;
    if (facts->range.min <= CAL_SURE_MASK && facts->range.max < -CAL_SURE_MASK)
        return unmasked_power(facts);
    struct cal_range range =
        facts->fused && facts->origin == CAL_ORIGIN_OBSERVED ? facts->summary->range : facts->range;
    return cal_sample_power(&(struct cal_sample){range, facts->summary, false});
}

static double observed_elements(const struct cal_solver *s, uint32_t t)
{
    const struct cal_summary *summary = s->facts[t].summary;
    /* A summary that is derived from an operand's may be of a tensor of any size. */
    bool own = s->facts[t].origin != CAL_ORIGIN_DERIVED || s->facts[t].fused;
    if (own && !s->facts[t].constant && summary && summary->count)
        return (double)summary->count / (double)summary->batches;
    return cal_tensor_elements(s, t);
}

static double strides_of(const struct cal_op *node)
{
    const struct cal_attribute *strides = cal_op_attribute(node, "strides");
    double product = 1;
    for (size_t i = 0; strides && i < strides->n; i++)
        product *= fmax(strides->numbers[i], 1);
    return product;
}

/* The power that an operand of power 1 gives the result. */
static double amplification(const struct cal_solver *s, uint32_t op, uint32_t input)
{
    const struct cal_plan *plan = &s->plans[op];
    uint32_t other = input < 2 ? cal_graph_input(s->graph, op, 1 - input) : CAL_NO_ID;
    double power = other == CAL_NO_ID || !s->facts[other].expressed ? 1 : s->facts[other].power;
    const struct cal_geometry *g = &plan->geometry;
    if (g->n_in)
        return power * (double)(g->n_in * g->taps) / (double)g->groups;
    return plan->traits->flow == CAL_FLOW_MULTIPLIES ? power : 1;
}

static void estimate_results(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_plan *plan = &s->plans[op];
    double elements = 1, power = 0;
    for (uint32_t i = 0; i < node->n_inputs; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        if (t == CAL_NO_ID || !s->facts[t].expressed || (s->facts[t].masked && i))
            continue;
        elements = fmax(elements, s->facts[t].constant ? 1 : s->facts[t].elements);
        if (i == 0 || plan->traits->flow == CAL_FLOW_ADDS)
            power += s->facts[t].power * amplification(s, op, i);
    }
    uint32_t scale = cal_graph_input(s->graph, op, 1);
    if (plan->traits->flow == CAL_FLOW_NORMALIZES)
        power = scale == CAL_NO_ID ? 1 : s->facts[scale].power;
    if (plan->geometry.n_in)
        elements *= (double)plan->geometry.n_out / (double)plan->geometry.n_in *
                    pow(strides_of(node), plan->traits->product == CAL_PRODUCT_TRANSPOSED ? 1 : -1);
    for (uint32_t k = 0; k < node->n_outputs; k++) {
        struct cal_facts *facts =
            node->outputs[k] == CAL_NO_ID ? NULL : &s->facts[node->outputs[k]];
        if (facts && isnan(facts->elements))
            facts->elements = fmin(elements, GREATEST);
        if (facts && isnan(facts->power))
            facts->power = fmin(power, GREATEST);
    }
}

/* The share of a Relu's or Clip's values that noise moves. */
static double open_share(const struct cal_solver *s, uint32_t op)
{
    const struct cal_summary *summary = s->facts[s->graph->ops[op].outputs[0]].summary;
    if (cal_range_is_empty(cal_op_bounds(s, op)))
        return 1;
    return summary && summary->histogram && summary->count
               ? 1 - (double)summary->histogram->zeros / (double)summary->count
               : 0.5;
}

/* The mean of 1 / x^2 over the values that are not 0, or NaN without a histogram. */
static double mean_inverse_square(const struct cal_summary *summary)
{
    if (!summary || !summary->histogram || !summary->count)
        return NAN;
    double sum = 0;
    for (int sign = 0; sign < 2; sign++) {
        const struct cal_bins *bins =
            sign ? &summary->histogram->negative : &summary->histogram->positive;
        for (uint32_t i = 0; i < bins->n; i++)
            sum += (double)bins->counts[i] / pow(cal_bin_edge(bins->first + i + 1), 2);
    }
    return sum / (double)summary->count;
}

/* The result's noise over that of one operand, both as mean squares. Only a difference or a pole
 * may worsen the ratio of signal to noise: an error per layer would compound over a deep model. */
static double transfer(const struct cal_solver *s, uint32_t op, uint32_t input, uint32_t result)
{
    const struct cal_plan *plan = &s->plans[op];
    const struct cal_facts *from = &s->facts[cal_graph_input(s->graph, op, input)];
    const struct cal_facts *to = &s->facts[result];
    double relative = from->power > 0 ? to->power / from->power : 1;
    bool at_pole = plan->traits->pole == (input ? CAL_POLE_SECOND : CAL_POLE_FIRST);
    if (at_pole && from->near_pole)
        return fmax(to->power * mean_inverse_square(from->summary), relative);
    if (plan->traits->flow == CAL_FLOW_AVERAGES)
        return fmin(to->elements / from->elements, 1);
    if (plan->geometry.n_in)
        return fmin(amplification(s, op, input), relative);
    return plan->traits->flow == CAL_FLOW_ADDS ? open_share(s, op) : relative;
}

double cal_use_gain(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op;
    const struct cal_op *node = &s->graph->ops[op];
    double gain = 0;
    for (const uint32_t *t = node->outputs; t < node->outputs + node->n_outputs; t++)
        if (*t != CAL_NO_ID && s->facts[*t].expressed)
            gain = fmax(gain, s->facts[*t].gain * transfer(s, op, use - node->first_use, *t));
    return gain;
}

/* The worst of a tensor's paths counts. Their sum would double at each residual connection. */
static double estimate_gain(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    double own = facts->power > 0 ? 1 / facts->power : 0;
    bool ends = s->graph->tensors[t].output || !s->graph->tensors[t].n_readers;
    double gain = 0;
    CAL_EACH_READER (s, t, use) {
        uint32_t op = s->graph->uses[use].op;
        /* What becomes an integer, as in an ArgMax, is judged as an output is. */
        ends |=
            !s->facts[s->graph->ops[op].outputs[0]].expressed && !s->plans[op].traits->reads_shape;
        gain = fmax(gain, cal_use_gain(s, use));
    }
    return fmin(gain + (ends ? own : 0), GREATEST);
}

static void find_gain(struct cal_solver *s, uint32_t t)
{
    if (t == CAL_NO_ID || !s->facts[t].expressed || s->facts[t].constant)
        return;
    const struct cal_summary *summary = cal_measured_gain(&s->facts[t]);
    for (size_t i = 0; summary && i < summary->gain->slicing.n_channels; i++) {
        struct cal_gain channel = cal_summary_gain(summary, i);
        s->facts[t].gain += channel.noise;
        s->facts[t].offset_gain += channel.offset;
    }
    if (!summary)
        s->facts[t].gain = estimate_gain(s, t);
    s->measured |= summary != NULL;
}

void cal_find_gains(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        struct cal_facts *facts = &s->facts[t];
        facts->losses = NULL; /* Those so far were predicted before the facts were final. */
        facts->elements = observed_elements(s, t);
        facts->power = facts->expressed ? observed_power(s, t) : 1;
        if (graph->tensors[t].producer == CAL_NO_ID) {
            facts->elements = isnan(facts->elements) ? 1 : facts->elements;
            facts->power = isnan(facts->power) ? 1 : facts->power;
        }
    }
    for (uint32_t i = 0; i < graph->n_ops; i++)
        estimate_results(s, graph->order[i]);
    for (uint32_t i = graph->n_ops; i-- > 0;)
        for (uint32_t k = 0; k < graph->ops[graph->order[i]].n_outputs; k++)
            find_gain(s, graph->ops[graph->order[i]].outputs[k]);
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (graph->tensors[t].producer == CAL_NO_ID)
            find_gain(s, t);
}
