#include "solver/passes/goal/noise.h"

#include "solver/methods/noise.h"
#include "solver/passes/facts/gains.h"
#include "solver/passes/goal/recurrence.h"
#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/profile.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/stats/slices.h"
#include "solver/types/type.h"

static bool has_bias(const struct cal_solver *s, uint32_t op)
{
    return cal_graph_input(s->graph, op, 2) != CAL_NO_ID;
}

bool cal_corrects_bias(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_geometry *g = &s->plans[op].geometry;
    uint32_t bias = cal_graph_input(s->graph, op, 2);
    const struct cal_profile *input = g->n_in ? cal_input_profile(s, op) : NULL;
    if (!input || cal_op_number(node, "alpha", 1) != 1 || cal_op_number(node, "beta", 1) != 1)
        return false;
    const struct cal_choice *weight = cal_use_anchor(s, node->first_use + 1)->choice;
    if (weight && cal_storage_is_float(weight->type.storage) && !weight->format)
        return false;
    if (has_bias(s, op))
        return s->facts[bias].constant && !s->facts[bias].forced && !s->facts[bias].axes &&
               cal_tensor_elements(s, bias) == (double)g->n_out &&
               cal_tensor_size(s, bias, s->facts[bias].rank - 1) == g->n_out;
    /* A new bias would turn a MatMul into another op. It gets one only with a shift. */
    return g->channel_axis == 1;
}

/* The mean square of the rounding errors, over all channels. */
static double error_power(const struct cal_type *type)
{
    double sum = 0;
    for (size_t i = 0; i < type->n; i++)
        sum += type->scales[i] * type->scales[i];
    return type->n ? sum / (double)type->n / 12 : 0;
}

/* Each weight's error is multiplied by its input, of which the bias takes the mean away. */
static double layer_noise(struct cal_solver *s, uint32_t op, const struct cal_choice *weight)
{
    const struct cal_type *type = weight->like ? weight->like : &weight->type;
    const struct cal_geometry *g = &s->plans[op].geometry;
    const struct cal_facts *in = &s->facts[cal_graph_input(s->graph, op, 0)];
    const struct cal_facts *result = &s->facts[s->graph->ops[op].outputs[0]];
    const struct cal_summary *gains = cal_measured_gain(result);
    const struct cal_profile *input = cal_input_profile(s, op);
    bool by_channel = gains && gains->gain->slicing.n_channels == g->n_out,
         centred = cal_corrects_bias(s, op);
    double relative = cal_relative_noise(type->storage), noise = 0;
    bool own_scales = relative == 0 && type->kind == CAL_TYPE_PER_AXIS && type->axis == g->out_axis;
    double shared = own_scales     ? 0
                    : relative > 0 ? relative * s->facts[cal_op_weight(s, op)].power
                                   : error_power(type);
    /* docs/rounding.md has what each method leaves of the noise. */
    enum cal_weight_rounding rounding = weight->rounding;
    bool compensated = rounding == CAL_WEIGHTS_COMPENSATED, balanced = rounding && !compensated;
    double taps = (double)g->taps;
    double spread = taps * (compensated                                   ? 0.5
                            : balanced && taps > 1 && g->n_in > g->groups ? 0.6
                                                                          : 1);
    /* On an even input a kernel's errors add up, unless the rounding makes them cancel. */
    double coherent = 2 * cal_coherence(result) * (compensated ? 0.5 : balanced ? 1 : taps);
    int64_t n_in = g->n_in / g->groups, n_out = g->n_out / g->groups;
    double mean = result->gain / (double)g->n_out;
    /* A transposed convolution's groups share their scales. */
    const double *scale = type->scales, *end = own_scales ? scale + type->n : NULL;
    for (int64_t group = 0; group < g->groups; group++) {
        double power = input ? 0 : in->power * (double)n_in, gain = 0;
        for (int64_t i = group * n_in; input && i < (group + 1) * n_in; i++)
            power += input->channels[i].variance + (centred ? 0 : pow(input->channels[i].mean, 2));
        for (int64_t j = group * n_out; j < (group + 1) * n_out; j++) {
            struct cal_gain own =
                by_channel ? cal_summary_gain(gains, (size_t)j) : (struct cal_gain){0, mean, mean};
            gain += (own.noise * spread + own.offset * coherent) *
                    (own_scales ? *scale * *scale * (1.0 / 12) : shared);
            if (own_scales && ++scale == end)
                scale = type->scales;
        }
        noise += gain * power;
    }
    return noise;
}

void cal_predict_weights(struct cal_solver *s)
{
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        struct cal_plan *plan = &s->plans[op];
        const struct cal_op *node = &s->graph->ops[op];
        uint32_t use = node->first_use +
                       ((plan->traits->product || plan->traits->recurrent) && node->n_inputs > 1);
        const struct cal_choice *choice = node->n_inputs ? cal_use_anchor(s, use)->choice : NULL;
        double gain = s->facts[node->outputs[0]].gain;
        /* Rows of a table that are looked up have errors in proportion to their size. */
        if (cal_op_table_of(s, op) != CAL_NO_ID && choice)
            plan->weight_noise = gain * error_power(&choice->type) *
                                 s->facts[node->outputs[0]].power /
                                 fmax(s->facts[cal_op_table_of(s, op)].power, 1e-60);
        else if (cal_has_recurrent_weights(s, op) && choice)
            plan->weight_noise = cal_recurrent_noise(s, op);
        else if (plan->geometry.n_in && choice)
            plan->weight_noise = layer_noise(s, op, choice);
        else if (choice && cal_op_weight(s, op) != CAL_NO_ID)
            plan->weight_noise = gain * s->facts[node->outputs[0]].power *
                                 pow(10, -cal_use_anchor(s, use)->snr_db / 10);
        else
            continue;
        plan->stores_codes = true;
        plan->weight_bits = cal_storage_bits(choice->type.storage);
    }
}

/* A measured gain is that of noise which all readers see, and which may cancel between them. It
 * does not cancel where only some of them read the rounded values. Gives the factor on the noise.
 */
static double lost_cancelling(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    bool some_exact = false;
    double gain = 0;
    CAL_EACH_READER (s, t, use) {
        if (cal_use_anchor(s, use)->live)
            gain = fmax(gain, cal_use_gain(s, use));
        else
            some_exact |= !facts->typed && !s->plans[s->graph->uses[use].op].traits->reads_shape;
    }
    /* A smaller excess is within the error of the estimate. */
    return some_exact && gain > 4 * facts->gain && facts->gain > 0 ? gain / facts->gain : 1;
}

/* A slope's error is multiplied by the negative values, which are taken to have half the power. */
static double slope_noise(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op, x = cal_graph_input(s->graph, op, 0);
    double error =
        s->facts[s->graph->uses[use].tensor].power * pow(10, -cal_use_anchor(s, use)->snr_db / 10);
    return x == CAL_NO_ID
               ? 0
               : s->facts[s->graph->ops[op].outputs[0]].gain * s->facts[x].power / 2 * error;
}

/* The noise of an anchor that shares its cluster's type counts once, where values are rounded. */
static double anchor_noise(struct cal_solver *s, uint32_t a)
{
    const struct cal_anchor *anchor = &s->anchors[a];
    uint32_t t = cal_anchor_tensor(s, a);
    if (anchor->choice && a != t &&
        cal_stated_role(s, a - s->graph->n_tensors) == CAL_OPERAND_SLOPE)
        return slope_noise(s, a - s->graph->n_tensors);
    if (!anchor->choice || anchor->cluster == CAL_NO_ID || cal_is_tied_result(s, a))
        return 0;
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_type *type = &anchor->choice->type;
    if (a != t && facts->typed && cal_type_equal(type, &s->anchors[t].choice->type))
        return 0;
    if (cal_rewrite_of(facts))
        return cal_rewrite_of(facts)->input_noise;
    /* A constant's rounding is as loud as that of its op's result. */
    if (facts->constant && a != t) {
        const struct cal_facts *result =
            &s->facts[s->graph->ops[s->graph->uses[a - s->graph->n_tensors].op].outputs[0]];
        return result->gain * result->power * pow(10, -anchor->snr_db / 10);
    }
    return type->n == 1 ? cal_activation_noise(s, t, type->storage, cal_first_pair(type))
                        : facts->gain * facts->power * pow(10, -anchor->snr_db / 10);
}

void cal_predict_noise(struct cal_solver *s)
{
    s->noise = 0;
    for (uint32_t a = 0; a < s->n_anchors; a++)
        s->noise += s->anchors[a].noise =
            anchor_noise(s, a) *
            (a < s->graph->n_tensors && s->anchors[a].live ? lost_cancelling(s, a) : 1);
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        if (!s->plans[op].stores_codes)
            continue;
        uint32_t use = s->graph->ops[op].first_use + !s->plans[op].traits->looks_up;
        s->noise += cal_use_anchor(s, use)->noise = cal_weight_noise(s, op);
    }
}

double cal_weight_noise(const struct cal_solver *s, uint32_t op)
{
    const struct cal_rewrite *rewrite = cal_layer_rewrite(s, op);
    const struct cal_plan *plan = &s->plans[op];
    return plan->stores_codes
               ? plan->weight_noise *
                     (rewrite && plan->geometry.groups == 1 ? rewrite->weight_factor : 1)
               : 0;
}

double cal_predicted_db(const struct cal_solver *s)
{
    return cal_tenths(
        cal_noise_db((struct cal_noise){1, s->noise * pow(10, s->problem->correction_db / 10)}));
}

double cal_noise_share(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t t = cal_anchor_tensor(s, anchor);
    double noise = s->anchors[anchor].noise;
    if (anchor != t && !s->facts[t].typed && s->anchors[anchor].cluster == CAL_NO_ID)
        noise += s->anchors[t].noise;
    CAL_EACH_READER (s, t, use)
        noise += anchor == t && s->facts[t].constant && !cal_use_choice(s, use)
                     ? cal_use_anchor(s, use)->noise
                     : 0;
    return s->noise > 0 ? noise / s->noise : 0;
}
