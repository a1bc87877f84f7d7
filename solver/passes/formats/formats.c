#include "solver/passes/formats/formats.h"

#include "solver/base/array.h"
#include "solver/passes/facts/gains.h"
#include "solver/passes/facts/missing_data.h"
#include "solver/passes/formats/budget.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wording.h"
#include "solver/stats/slices.h"

/* These keep a run of thousands of experts small. Past so many channels in all, layers' inputs are
 * summarized as wholes. Past so many layers, a weight's power is guessed from its range, and
 * its rows are not told apart. */
enum { MOST_CHANNELS = 8000000, MOST_LAYERS = 10000 };
#define LEAST_SHARE 0.01

static uint32_t input_of(const struct cal_solver *s, uint32_t op)
{
    return cal_graph_input(s->graph, op, 0);
}

/* Of the weight as it is stored. */
static int row_axis(const struct cal_solver *s, uint32_t op)
{
    uint32_t read = cal_graph_input(s->graph, op, 1);
    int axis = s->plans[op].geometry.out_axis;
    return read == cal_stored_weight(s, op) ? axis : s->facts[read].axes[axis];
}

/* Rows make up for each other only where the text is at hand, and only a budget needs to know. */
static bool counts_rows(const struct cal_solver *s)
{
    return s->target->bits_per_weight && s->problem->rounding == CAL_WEIGHTS_COMPENSATED;
}

/* Operand `i` of an op, if the server would keep it in its cache; or else CAL_NO_ID. */
static uint32_t cached(const struct cal_solver *s, uint32_t op, uint32_t i)
{
    uint32_t t = s->plans[op].traits->attends ? cal_graph_input(s->graph, op, i) : CAL_NO_ID;
    return t != CAL_NO_ID && s->facts[t].expressed && !s->facts[t].constant ? t : CAL_NO_ID;
}

void cal_ask_for_formats(const struct cal_solver *s, struct cal_need *needs)
{
    int64_t channels = 0, layers = 0;
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        for (uint32_t i = 1; i <= 2; i++)
            if (cached(s, op, i) != CAL_NO_ID)
                needs[cached(s, op, i)].activation = true;
        if (!cal_takes_format(s, op))
            continue;
        channels += needs[input_of(s, op)].activation ? 0 : s->plans[op].geometry.n_in;
        needs[input_of(s, op)].activation = true;
        needs[s->graph->ops[op].outputs[0]].gain = true;
        layers++;
    }
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        if (!cal_takes_format(s, op))
            continue;
        needs[cal_stored_weight(s, op)].histogram = layers <= MOST_LAYERS;
        if (channels <= MOST_CHANNELS && s->plans[op].geometry.n_in <= CAL_MAX_SUMMED_SLICES) {
            needs[input_of(s, op)].moments = true;
            needs[input_of(s, op)].moments_axis = -1;
        }
        if (counts_rows(s) && layers <= MOST_LAYERS &&
            s->plans[op].geometry.n_out <= CAL_MAX_SUMMED_SLICES) {
            struct cal_need *weight = &needs[cal_stored_weight(s, op)];
            struct cal_need *result = &needs[s->graph->ops[op].outputs[0]];
            weight->moments = result->gain_by_channel = true;
            weight->moments_axis = row_axis(s, op);
            result->gain_axis = -1;
        }
    }
}

static double channel_power(const struct cal_summary *summary, size_t i)
{
    return cal_summary_moments(summary, i).mean_square;
}

static double channel_gain(const struct cal_summary *summary, size_t i)
{
    return cal_summary_gain(summary, i).noise;
}

/* Compensation is damped, so a channel that is nearly dead counts as a share of a usual one. */
static double geometric_mean(const struct cal_summary *summary, size_t n,
                             double (*of)(const struct cal_summary *, size_t))
{
    double root = 0, logs = 0;
    for (size_t i = 0; i < n; i++)
        root += sqrt(fmax(of(summary, i), 0)) / (double)n;
    for (size_t i = 0; i < n; i++)
        logs += log(fmax(of(summary, i), LEAST_SHARE * root * root));
    return exp(logs / (double)n);
}

static double typical_power(const struct cal_facts *facts, int64_t n)
{
    const struct cal_summary *summary = facts->summary;
    return summary && summary->moments && summary->moments->slicing.n_channels == (size_t)n
               ? geometric_mean(summary, (size_t)n, channel_power)
               : facts->power;
}

/* The outputs' noise, were the errors of a layer's weights, or else of its inputs, as strong as
 * their values.
 *
 * Rounding moves a weight's errors out of the few columns and rows that matter most, and leaves
 * about the geometric means. In attention, the plain means can be a thousand times too high. */
static double layer_gain(const struct cal_solver *s, uint32_t op, bool of_weights)
{
    const struct cal_geometry *g = &s->plans[op].geometry;
    const struct cal_facts *input = &s->facts[input_of(s, op)];
    const struct cal_facts *weight = &s->facts[cal_stored_weight(s, op)];
    const struct cal_facts *result = &s->facts[s->graph->ops[op].outputs[0]];
    const struct cal_summary *gains = cal_measured_gain(result);
    /* Where others have gains that were measured, a layer without one met no token. */
    if (s->measured && !gains)
        return 0;
    double rows = result->gain * weight->power;
    if (of_weights && counts_rows(s) && gains &&
        gains->gain->slicing.n_channels == (size_t)g->n_out)
        rows = geometric_mean(gains, (size_t)g->n_out, channel_gain) * (double)g->n_out *
               typical_power(weight, g->n_out);
    return rows * (of_weights ? typical_power(input, g->n_in) : input->power) * (double)g->n_in;
}

/* The greatest magnitude of a group's weights or inputs; NaN if it lacks the data. It is enough
 * that tokens reached one of its experts. */
static double require_peak(struct cal_solver *s, const struct cal_groups *groups,
                           const struct cal_group *group, bool of_weights)
{
    double peak = NAN;
    CAL_EACH_LAYER(groups, group, op)
    {
        uint32_t t = of_weights ? cal_stored_weight(s, op) : input_of(s, op);
        if ((of_weights || s->facts[t].origin) && cal_require_data(s, t))
            peak = fmax(peak, cal_range_peak(s->facts[t].range));
    }
    if (isnan(peak) && !of_weights)
        cal_require_data(s, input_of(s, group->first));
    return peak;
}

static struct cal_choice *give(struct cal_solver *s, uint32_t t, const struct cal_format *format,
                               enum cal_scheme scheme)
{
    struct cal_choice *choice = CAL_NEW(&s->arena, struct cal_choice, 1);
    if (!choice)
        return NULL;
    *choice = (struct cal_choice){
        .type = {CAL_TYPE_ANY, s->facts[t].expressed, .storage = format->storage},
        .scheme = scheme,
        .format = format};
    s->facts[t].typed = true;
    s->anchors[t].choice = choice;
    s->anchors[t].snr_db = (float)format->snr_db;
    return choice;
}

static void add_noise(struct cal_solver *s, uint32_t t, double noise)
{
    s->anchors[t].noise += noise;
    s->noise += noise;
}

static const char *reason_for(const struct cal_solver *s, const struct cal_group *group)
{
    if (s->target->bits_per_weight)
        return "The budget's bits go to the layers in which they remove the most noise";
    return group->fell_back ? "The target's earlier formats do not fit its rows, or its override"
                            : "That is the target's first format";
}

static void give_weight(struct cal_solver *s, uint32_t op, const struct cal_group *group,
                        double peak)
{
    const struct cal_format *format = group->options[group->chosen];
    uint32_t t = cal_stored_weight(s, op);
    struct cal_choice *choice = give(s, t, format, format->block ? CAL_SUB_CHANNEL : CAL_PER_AXIS);
    if (!choice)
        return;
    choice->type.axis = row_axis(s, op);
    choice->rounding = CAL_WEIGHTS_COMPENSATED;
    choice->salience =
        s->facts[t].forced && s->facts[t].forced->type ? CAL_SALIENCE_FORCED : CAL_SALIENCE_DEFAULT;
    choice->global_scale = format->global_scale ? cal_format_global_scale(format, peak) : 0;
    choice->notes = reason_for(s, group);
    add_noise(s, t, layer_gain(s, op, true) * cal_format_noise(format));
}

static void give_input(struct cal_solver *s, uint32_t op, const struct cal_format *format,
                       double peak)
{
    uint32_t t = input_of(s, op);
    struct cal_choice *choice = s->facts[t].typed ? NULL : give(s, t, format, CAL_DYNAMIC_SCALE);
    if (choice) {
        choice->global_scale = format->global_scale ? cal_format_global_scale(format, peak) : 0;
        choice->notes = "The server finds its scales for each token, as the layers read it";
    }
    cal_use_anchor(s, s->graph->ops[op].first_use)->choice = s->anchors[t].choice;
    add_noise(s, t, layer_gain(s, op, false) * cal_format_noise(format));
}

/* `peaks` has, for each input, the greatest weight of the layers that read it. */
static void give_group(struct cal_solver *s, const struct cal_groups *groups,
                       struct cal_group *group, const struct cal_format *inputs, double *peaks)
{
    const struct cal_format *format = group->options[group->chosen];
    double weights_peak = format->global_scale ? require_peak(s, groups, group, true) : 0;
    double inputs_peak = inputs && inputs->global_scale ? require_peak(s, groups, group, false) : 0;
    if (isnan(weights_peak) || isnan(inputs_peak)) {
        CAL_EACH_LAYER(groups, group, op)
        cal_bar_tensor(s, cal_stored_weight(s, op), "a global scale needs data that it lacks");
        group->size = 0;
        return;
    }
    uint32_t first = cal_stored_weight(s, group->first);
    CAL_EACH_LAYER(groups, group, op)
    peaks[input_of(s, op)] =
        fmax(peaks[input_of(s, op)], cal_range_peak(s->facts[cal_stored_weight(s, op)].range));
    CAL_EACH_LAYER(groups, group, op)
    {
        const struct cal_facts *input = &s->facts[input_of(s, op)];
        s->plans[op].state = CAL_OP_QUANTIZED;
        give_weight(s, op, group, peaks[input_of(s, op)]);
        if (inputs)
            give_input(s, op, inputs, input->origin ? cal_range_peak(input->range) : inputs_peak);
        struct cal_anchor *anchor = &s->anchors[cal_stored_weight(s, op)];
        anchor->cluster = first;
        anchor->next =
            groups->next[op] == CAL_NO_ID ? CAL_NO_ID : cal_stored_weight(s, groups->next[op]);
    }
}

/* Its scale leaves an octave for values past those that were seen, which costs a float nothing. */
static void give_cached(struct cal_solver *s, uint32_t t, const struct cal_format *format)
{
    static const int64_t zero = 0;
    if (s->facts[t].barred || s->facts[t].typed || !cal_require_data(s, t))
        return;
    struct cal_choice *choice = give(s, t, format, CAL_PER_LAYER);
    double *scale = CAL_NEW(&s->arena, double, 1);
    if (!choice || !scale)
        return;
    double peak = cal_range_peak(s->facts[t].range);
    *scale = ldexp(2, ilogb(fmax(2 * peak / cal_storage_greatest(format->storage), 0x1p-15)));
    choice->type = (struct cal_type){CAL_TYPE_PER_LAYER,  CAL_FLOAT_F32, format->storage, 1, scale,
                                     .zero_points = &zero};
    choice->notes = "The server keeps it so in its KV cache";
}

static int give_caches(struct cal_solver *s, struct cal_error *err)
{
    const struct cal_format *format = NULL;
    int rc = cal_format_find(cal_text_of(s->target->cache), &format, err);
    size_t n = 0;
    for (uint32_t op = 0; !rc && op < s->graph->n_ops; op++) {
        for (uint32_t i = 1; i <= 2; i++) {
            if (cached(s, op, i) != CAL_NO_ID) {
                give_cached(s, cached(s, op, i), format);
                n++;
            }
        }
    }
    return rc || n ? rc : CAL_FAIL(err, CAL_EINVALID, "kv_cache needs a graph with Attention ops");
}

static void start(struct cal_solver *s)
{
    for (uint32_t a = 0; a < s->n_anchors; a++)
        s->anchors[a] = (struct cal_anchor){.cluster = CAL_NO_ID, .next = CAL_NO_ID};
    for (uint32_t t = 0; t < s->graph->n_tensors; t++) {
        const struct cal_facts *facts = &s->facts[t];
        const struct cal_forced *forced = facts->forced;
        if (forced && !facts->barred && (forced->scheme || (forced->type && !facts->constant)))
            cal_refuse(s, t,
                       "this target's formats decide its scales; an override may only leave it "
                       "in float, or give a weight's storage");
    }
    cal_find_gains(s);
}

static void finish(struct cal_solver *s)
{
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        if (s->facts[t].refusal)
            s->facts[t].fault = s->facts[t].refusal;
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        struct cal_plan *plan = &s->plans[op];
        if (plan->state == CAL_OP_FLOAT && !plan->barred)
            plan->barred = plan->geometry.n_in ? "one of its operands stays in float"
                                               : "it multiplies by no matrix of known shape";
    }
}

int cal_select_formats(struct cal_solver *s, struct cal_error *err)
{
    const struct cal_target *target = s->target;
    const struct cal_format *inputs = NULL;
    int rc = target->inputs ? cal_format_find(cal_text_of(target->inputs), &inputs, err) : 0;
    start(s);
    struct cal_groups groups = cal_form_groups(s);
    double *peaks = CAL_NEW(&s->arena, double, s->graph->n_tensors);
    if (s->arena.failed)
        return CAL_FAIL_NOMEM(err);
    struct cal_group *end = groups.items + groups.n;
    for (struct cal_group *group = groups.items; target->bits_per_weight && group != end; group++) {
        require_peak(s, &groups, group, true);
        require_peak(s, &groups, group, false);
        CAL_EACH_LAYER(&groups, group, op)
        group->gain += layer_gain(s, op, true);
    }
    if (!rc && target->bits_per_weight)
        rc = cal_spend_budget(s, &groups, err);
    for (struct cal_group *group = groups.items; !rc && group != end; group++)
        give_group(s, &groups, group, inputs, peaks);
    if (!rc && target->kv_cache)
        rc = give_caches(s, err);
    s->bits_per_weight = cal_mean_bits(&groups);
    finish(s);
    return rc;
}
