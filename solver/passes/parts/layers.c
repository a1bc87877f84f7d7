#include "solver/passes/parts/layers.h"

#include "solver/methods/lanes.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/profile.h"
#include "solver/passes/parts/slices.h"
#include "solver/stats/slices.h"

/* The greatest of a layer's trained weights, whose tails are long, lies about this far out, in
 * deviations. */
#define PEAK_OVER_RMS 6

struct cal_geometry cal_find_geometry(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t weight = cal_op_weight(s, op);
    struct cal_geometry none = {0};
    if (weight == CAL_NO_ID || s->facts[cal_graph_input(s->graph, op, 0)].constant ||
        !s->facts[cal_graph_input(s->graph, op, 0)].expressed)
        return none;
    enum cal_product product = s->plans[op].traits->product;
    bool matrix = product == CAL_PRODUCT_MATRIX;
    double size = cal_tensor_elements(s, weight),
           groups = matrix ? 1 : cal_op_number(node, "group", 1);
    int rank = s->facts[weight].rank;
    if (!(size >= 1 && size < 0x1p52) || (matrix ? rank != 2 : rank < 3) ||
        cal_op_number(node, "transA", 0) != 0 || !(groups >= 1 && groups <= size))
        return none;
    bool turned =
        matrix ? cal_op_number(node, "transB", 0) == 0 : product == CAL_PRODUCT_TRANSPOSED;
    struct cal_geometry g = {matrix ? -1 : 1, turned, !turned, .groups = (int64_t)groups};
    int64_t first = cal_tensor_size(s, weight, 0), second = cal_tensor_size(s, weight, 1);
    if (first % g.groups || first > CAL_MAX_SLICES || second * g.groups > CAL_MAX_SLICES)
        return none;
    g.n_in = turned ? first : second * g.groups;
    g.n_out = turned ? second * g.groups : first;
    g.taps = (int64_t)size / first / second;
    return g;
}

const struct cal_geometry *cal_use_layer(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op;
    const struct cal_geometry *g = &s->plans[op].geometry;
    return g->n_in && use == s->graph->ops[op].first_use ? g : NULL;
}

int cal_row_axis(const struct cal_solver *s, uint32_t op)
{
    const struct cal_geometry *g = &s->plans[op].geometry;
    if (g->groups > 1 && g->in_axis == 1)
        return g->n_in == g->groups && g->n_out == g->groups ? 0 : CAL_UNKNOWN;
    return g->n_in ? g->in_axis : CAL_UNKNOWN;
}

const struct cal_profile *cal_input_profile(struct cal_solver *s, uint32_t op)
{
    uint32_t t = cal_graph_input(s->graph, op, 0);
    const struct cal_geometry *g = &s->plans[op].geometry;
    const struct cal_profile *profile = cal_tensor_profile(s, t);
    if (!profile || profile->n != (size_t)g->n_in)
        return NULL;
    int axis = (int)s->facts[t].summary->moments->slicing.axis, rank = s->facts[t].rank;
    bool along = g->channel_axis == 1 ? axis == 1 : rank == CAL_UNKNOWN || axis == rank - 1;
    return along ? profile : NULL;
}

bool cal_shares_weight(const struct cal_solver *s, uint32_t op)
{
    uint32_t t = cal_op_weight(s, op);
    return s->graph->tensors[t].n_readers > 1 ||
           s->graph->tensors[s->facts[t].source].n_readers > 1;
}

CAL_WIDE static double sum_square_peaks(const struct cal_slices *slices, size_t n)
{
    const double least = cal_range_peak(slices->unsliced);
    double sum = 0;
    for (size_t at = 0; at < n; at += CAL_CHUNK) {
        double squares[CAL_CHUNK];
        const size_t size = CAL_MIN(n - at, (size_t)CAL_CHUNK);
        for (size_t i = 0; i < size; i++) {
            double peak =
                cal_range_peak((struct cal_range){slices->min[at + i], slices->max[at + i]});
            squares[i] = CAL_MAX(peak, least) * CAL_MAX(peak, least);
        }
        sum += cal_sum(squares, size);
    }
    return sum;
}

double cal_weight_power(struct cal_solver *s, uint32_t weight)
{
    const struct cal_facts *facts = &s->facts[weight];
    const struct cal_graph_tensor *source = &s->graph->tensors[facts->source];
    const struct cal_summary *summary = facts->summary;
    double sum = 0;
    size_t n = source->n_values;
    for (size_t i = 0; i < n; i++)
        sum += isfinite(source->values[i]) ? (double)source->values[i] * source->values[i] : 0;
    if (!n && summary && summary->moments) {
        n = summary->moments->slicing.n_channels;
        for (size_t i = 0; i < n; i++)
            sum += cal_summary_moments(summary, i).mean_square;
    }
    if (n)
        return sum / (double)n;
    n = summary && summary->slices ? cal_slicing_count(summary->slices->slicing) : 1;
    sum = n > 1 ? sum_square_peaks(summary->slices, n) : pow(cal_range_peak(facts->range), 2);
    /* A norm's scale, or a constant of one value, is no bell around 0. */
    bool bell = facts->range.min < 0 && facts->range.max > 0;
    return sum / (double)n / (bell ? PEAK_OVER_RMS * PEAK_OVER_RMS : 1);
}

const struct cal_weight_row *cal_layer_rows(struct cal_solver *s, uint32_t op)
{
    uint32_t weight = cal_op_weight(s, op);
    const struct cal_summary *summary = s->facts[weight].summary;
    size_t n = (size_t)s->plans[op].geometry.n_in;
    int axis =
        cal_source_slicing(&s->facts[weight], cal_slicing_along(cal_row_axis(s, op), 0, 0)).axis;
    bool known = summary && summary->moments && summary->moments->slicing.n_channels == n &&
                 summary->moments->slicing.axis == (uint32_t)axis;
    double power = known ? 0 : cal_weight_power(s, weight);
    struct cal_weight_row *rows = CAL_NEW(&s->arena, struct cal_weight_row, n);
    for (size_t i = 0; rows && i < n; i++) {
        struct cal_moments moments =
            known ? cal_summary_moments(summary, i) : (struct cal_moments){0};
        rows[i] = known
                      ? (struct cal_weight_row){moments.mean_square, cal_range_peak(moments.range)}
                      : (struct cal_weight_row){power, PEAK_OVER_RMS * sqrt(power)};
    }
    return rows;
}

enum cal_weight_rounding cal_layer_rounding(const struct cal_solver *s, uint32_t op)
{
    enum cal_weight_rounding wanted = s->problem->rounding;
    /* A depthwise kernel has too few weights to gain from it. Codes that are fitted to one reader's
     * inputs would have to be stored for it alone. */
    const struct cal_geometry *g = &s->plans[op].geometry;
    if (wanted == CAL_WEIGHTS_COMPENSATED && g->n_in > g->groups && !cal_shares_weight(s, op))
        return wanted;
    bool kernel = s->plans[op].traits->product == CAL_PRODUCT_CONVOLUTION;
    return kernel ? CAL_MIN(wanted, CAL_WEIGHTS_BALANCED) : CAL_WEIGHTS_EVEN;
}
