#include "solver/passes/rounds/bias.h"

#include <float.h>
#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/methods/lanes.h"
#include "solver/passes/facts/missing_data.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/stats/slices.h"
#include "solver/types/type.h"

/* Leaves room for float32 rounding in the scales, and in an exporter's division by them. */
#define MARGIN (1 - 0x1p-16)

/* The steps that a bias gets in a channel of zeros, whose scale matters to nothing else. */
#define DEAD_CHANNEL_STEPS 0x1p16

/* The products in one sum if nothing tells; as many as fill half of an int32 accumulator. */
#define UNKNOWN_DEPTH 0x1p15

struct product {
    const struct cal_choice *input;
    const struct cal_type *weight;
    uint32_t weight_tensor, bias_tensor; /* the bias may be CAL_NO_ID */
    size_t n_biases;                     /* a multiple of the weight's scales */
    int bias_axis;
    const struct cal_choice *pin; /* of the bias, or NULL */
    struct cal_ranges weights;    /* under each of its scales */
};

static const struct cal_summary *channels_of(struct cal_solver *s, uint32_t t, int axis)
{
    return cal_tensor_slices(s, t, cal_slicing_along(axis, 0, 0));
}

/* Gives false without memory. */
static bool find_weights(struct cal_solver *s, struct product *p)
{
    struct cal_slicing wanted = cal_slicing_along(
        p->weight->kind == CAL_TYPE_PER_AXIS ? p->weight->axis : CAL_UNKNOWN, 0, 0);
    p->weights = cal_pair_ranges(s, p->weight_tensor, wanted, p->weight->n);
    return p->weights.min;
}

static inline double weight_peak(const struct product *p, size_t channel)
{
    return cal_range_peak((struct cal_range){p->weights.min[channel], p->weights.max[channel]});
}

/* A bound on the products in one sum. */
static double depth_of(struct cal_solver *s, const struct product *p, int axis)
{
    const struct cal_facts *facts = &s->facts[p->weight_tensor];
    double depth = facts->rank == CAL_UNKNOWN ? NAN : 1;
    for (int i = 0; i < facts->rank; i++) {
        int64_t size = cal_tensor_size(s, p->weight_tensor, i);
        depth *= i == axis ? 1 : size == CAL_UNKNOWN ? NAN : (double)size;
    }
    const struct cal_summary *rows = isnan(depth) ? channels_of(s, p->weight_tensor, axis) : NULL;
    if (rows && rows->count)
        return (double)(rows->whole ? rows->whole : rows->count) / rows->slices->slicing.n_channels;
    return isnan(depth) ? UNKNOWN_DEPTH : depth;
}

/* Gives false if the bias is at fault. */
static bool count_biases(struct cal_solver *s, struct product *p)
{
    uint32_t t = p->bias_tensor;
    size_t n = p->weight->n;
    if (t == CAL_NO_ID)
        return true;
    p->bias_axis = CAL_MAX(s->facts[t].rank - 1, 0);
    const struct cal_summary *slices = n > 1 ? channels_of(s, t, p->bias_axis) : NULL;
    int64_t size =
        slices ? slices->slices->slicing.n_channels : cal_tensor_size(s, t, p->bias_axis);
    p->n_biases = size == CAL_UNKNOWN || p->weight->kind == CAL_TYPE_PER_LAYER ? n : (size_t)size;
    if (p->n_biases % n || p->n_biases == 0 || p->n_biases > CAL_MAX_SLICES) {
        cal_fault(
            s, t,
            CAL_SAY(s, "it has %zu values, and weight \"%s\" has %zu channels on axis %" PRId32,
                    p->n_biases, cal_graph_name(s->graph, p->weight_tensor), n, p->weight->axis));
        return false;
    }
    return true;
}

/* The greatest magnitude under one of the weight's scales. */
static double bias_peak(struct cal_solver *s, const struct product *p, size_t channel)
{
    uint32_t t = p->bias_tensor;
    if (t == CAL_NO_ID || s->facts[t].origin == CAL_ORIGIN_PIN)
        return 0;
    const struct cal_summary *slices = p->weight->n > 1 ? channels_of(s, t, p->bias_axis) : NULL;
    double peak = slices ? 0 : cal_range_peak(s->facts[t].range);
    /* The groups of a transposed convolution repeat the weight's channels. */
    for (size_t i = channel; slices && i < p->n_biases; i += p->weight->n)
        peak = fmax(peak, cal_range_peak(cal_summary_slice(slices, i)));
    return peak;
}

/* Bounds on the weights that go into one sum. */
struct row {
    double depth, peak;
    double total; /* of their magnitudes */
};

/* The greatest total of the rows that share one of the weight's scales, or infinity if unknown. */
static double row_total(const struct product *p, const double *sums, size_t n, size_t scale)
{
    if (sums && p->weight->kind == CAL_TYPE_PER_AXIS)
        return n == p->weight->n ? sums[scale] : INFINITY;
    double most = sums ? 0 : INFINITY;
    for (size_t i = 0; sums && i < n; i++)
        most = isnan(sums[i]) ? INFINITY : CAL_MAX(most, sums[i]);
    return most;
}

/* `scale` if one channel's bias and sums fit with it, or else a larger one with which they do. */
static double safe_scale(const struct cal_solver *s, const struct product *p, double scale,
                         struct row row, double peak_of_bias)
{
    const struct cal_type *input = &p->input->type;
    double span = cal_storage_greatest(input->storage) - cal_storage_least(input->storage);
    double room = ldexp(MARGIN, (p->input->accumulator_bits ? p->input->accumulator_bits : 64) - 1);
    double bias = peak_of_bias / input->scales[0];
    double most = cal_storage_greatest(p->pin ? p->pin->type.storage : s->target->bias);
    scale = CAL_MAX(scale, bias / (most * MARGIN));
    if (p->bias_tensor != CAL_NO_ID)
        scale = CAL_MAX(scale, 2 * FLT_MIN / input->scales[0]);
    if (bias / scale + span * row.depth * rint(row.peak / scale) <= room)
        return scale;
    /* Rounding adds at most half a step to a weight, and at most doubles it. */
    double products = span * row.total, least = (bias + 2 * products) / room;
    if (span * row.depth < room)
        least = CAL_MIN(least, (bias + products) / (room - span * row.depth / 2));
    return CAL_MAX(scale, least);
}

/* Whether the worst of each part would fit, were they all in one channel, and none is dead. */
CAL_WIDE static bool has_room_to_spare(const struct cal_solver *s, const struct product *p,
                                       double depth)
{
    const double *scales = p->weight->scales;
    const double steps =
        cal_storage_greatest(p->weight->storage) - cal_storage_least(p->weight->storage);
    int unusual = 0;
    const float *min = p->weights.min, *max = p->weights.max;
    const size_t n = p->weight->n;
    for (size_t i = 0; i < n; i++) {
        float peak = CAL_MAX(-min[i], max[i]);
        unusual |= (peak <= 0) | (peak > steps * scales[i]);
    }
    double least = cal_least_positive(scales, n);
    struct row row = {depth, steps * least, INFINITY};
    double bias = p->bias_tensor == CAL_NO_ID ? 0 : cal_range_peak(s->facts[p->bias_tensor].range);
    return !unusual && safe_scale(s, p, least, row, bias) == least;
}

/* Gives false if no scale that the weight may take is safe. */
static bool make_room(struct cal_solver *s, uint32_t op, const struct product *p,
                      struct cal_draft *weight)
{
    const struct cal_type *type = p->weight;
    uint32_t use = s->graph->ops[op].first_use + 1;
    struct cal_grid grid = {.expressed = type->expressed,
                            .power_of_two = weight && weight->power_of_two};
    int axis = cal_channel_axis(s, use);
    double depth = depth_of(s, p, axis);
    if (has_room_to_spare(s, p, depth))
        return true;
    const double *sums = NULL;
    size_t n_raised = 0, n_sums = 0;
    for (size_t i = 0; i < type->n; i++) {
        double peak = weight_peak(p, i);
        double scale = type->scales[i], bias = bias_peak(s, p, i);
        if (weight && peak == 0 && bias > 0)
            scale = CAL_MIN(scale, bias / p->input->type.scales[0] / DEAD_CHANNEL_STEPS);
        struct row row = {depth, peak, depth * peak};
        double safe = safe_scale(s, p, scale, row, bias);
        /* Only now is a pass over the values worth its time. */
        if (safe > scale) {
            sums = sums ? sums : cal_channel_sums(s, p->weight_tensor, axis, &n_sums);
            row.total = fmin(row.total, row_total(p, sums, n_sums, i));
            safe = safe_scale(s, p, scale, row, bias);
        }
        if (safe == type->scales[i])
            continue;
        if (!weight)
            return false;
        n_raised += safe > type->scales[i];
        weight->scales[i] = cal_grid_scale(&grid, safe);
        if (weight->scales[i] < safe * (1 - 0x1p-20))
            return false;
    }
    if (n_raised) {
        const char *notes = weight->choice.notes;
        weight->choice.notes =
            CAL_SAY(s, "%s%s%zu of its %zu scales rose, so that the bias and sums of %s fit",
                    notes ? notes : "", notes ? "; " : "", n_raised, type->n, cal_op_label(s, op));
        cal_use_anchor(s, use)->snr_db = (float)cal_predict_db(s, p->weight_tensor, type);
    }
    return true;
}

static bool has_scheme(const struct cal_type *bias, const struct cal_override *wish)
{
    if (bias->kind != CAL_TYPE_PER_AXIS)
        return wish->scheme == CAL_PER_LAYER;
    return wish->scheme == CAL_PER_AXIS &&
           (!wish->has_axis || wish->axis == -1 || wish->axis == bias->axis);
}

/* Fills in the product of the input's scale and each of the weight's. Gives false if one lies
 * outside `allowed`. */
CAL_WIDE static bool multiply_scales(const struct product *p, struct cal_range allowed,
                                     double *scales)
{
    const double *weights = p->weight->scales;
    const float input = (float)p->input->type.scales[0];
    const size_t n = p->weight->n;
    int outside = 0;
    for (size_t i = 0; i < n; i++) {
        float scale = input * (float)weights[i];
        outside |= (scale < allowed.min) | (scale > allowed.max);
        scales[i] = scale;
    }
    cal_short_decimals(scales, n);
    for (size_t i = n; i < p->n_biases; i++)
        scales[i] = scales[i - n];
    return !outside;
}

static void type_bias(struct cal_solver *s, uint32_t op, const struct product *p)
{
    if (p->bias_tensor == CAL_NO_ID)
        return;
    const struct cal_facts *facts = &s->facts[p->bias_tensor];
    struct cal_draft *draft =
        cal_draft_new(s, s->target->bias, facts->expressed, CAL_EXPLICIT_SCALE, p->n_biases);
    if (!draft)
        return;
    bool f16 = facts->expressed == CAL_FLOAT_F16;
    struct cal_range allowed = {f16 ? 0x1p-14F : 0, f16 ? 0x1p15F : 0x1p126F};
    if (!multiply_scales(p, allowed, draft->scales)) {
        /* A bias whose scale f16 cannot hold stays in float, for the runtime to convert. */
        if (!f16)
            cal_bar_op(s, op, "the scale of its bias is past the range of float32");
        return;
    }
    struct cal_choice *choice = &draft->choice;
    if (p->weight->kind == CAL_TYPE_PER_AXIS) {
        choice->type.kind = CAL_TYPE_PER_AXIS;
        choice->type.axis = p->bias_axis;
    }
    choice->salience = CAL_SALIENCE_REQUIRED;
    choice->range = facts->range;
    struct cal_wish wish = cal_wish_of(facts);
    if ((wish.storage && !cal_storage_equal(*wish.storage, s->target->bias)) ||
        (wish.scheme && !has_scheme(&choice->type, wish.scheme)))
        cal_fault(
            s, p->bias_tensor,
            CAL_SAY(
                s,
                "an override sets its storage or scheme, and as the bias of %s it must "
                "be i%d with the scheme of the weight, along its last axis; narrow the override",
                cal_op_label(s, op), cal_storage_bits(s->target->bias)));
    struct cal_anchor *anchor = cal_use_anchor(s, cal_op_bias(s, op));
    anchor->choice = choice;
    anchor->snr_db = (float)cal_predict_db(s, p->bias_tensor, &choice->type);
}

static const char *describe_factor(struct cal_solver *s, uint32_t use, size_t channel)
{
    const struct cal_choice *choice = cal_use_anchor(s, use)->choice;
    return CAL_SAY(s, "%g of \"%s\" (%s)", choice->type.scales[channel],
                   cal_graph_name(s->graph, s->graph->uses[use].tensor),
                   choice->salience == CAL_SALIENCE_FORCED ? "pinned" : "solved");
}

/* A free weight takes the scales that give a pinned bias its own. Returns why not, or NULL. */
static const char *meet_pin(struct cal_solver *s, uint32_t op, const struct product *p,
                            struct cal_draft *weight)
{
    const struct cal_type *pin = &p->pin->type;
    uint32_t first = s->graph->ops[op].first_use;
    double input = p->input->type.scales[0];
    for (size_t i = 0; weight && i < p->weight->n; i++) {
        struct cal_grid grid = {.expressed = pin->expressed, .power_of_two = weight->power_of_two};
        double least = weight_peak(p, i) > 0 ? weight->scales[i] : 0;
        weight->scales[i] = cal_grid_scale(&grid, pin->scales[i % pin->n] / input);
        if (weight->scales[i] < least * MARGIN && make_room(s, op, p, NULL))
            return CAL_SAY(s, "%s would need the weight scale %g, and its weights need at least %g",
                           cal_op_label(s, op), weight->scales[i], least);
    }
    for (size_t i = 0; i < CAL_MAX(pin->n, p->weight->n); i++) {
        double product = input * p->weight->scales[i % p->weight->n];
        if (pin->zero_points[i % pin->n])
            return "a bias needs the zero point 0";
        if (fabs(product / pin->scales[i % pin->n] - 1) > 1e-6)
            return CAL_SAY(s, "%s needs %g: the scale %s times %s", cal_op_label(s, op), product,
                           describe_factor(s, first, 0),
                           describe_factor(s, first + 1, i % p->weight->n));
    }
    if (!make_room(s, op, p, NULL))
        return CAL_SAY(s, "its values or the sums of %s would then overflow int%d",
                       cal_op_label(s, op), cal_storage_bits(pin->storage));
    return NULL;
}

static void use_pin(struct cal_solver *s, uint32_t op, const struct product *p,
                    struct cal_draft *weight)
{
    const char *why = meet_pin(s, op, p, weight);
    if (why)
        cal_fault(s, p->bias_tensor,
                  CAL_SAY(s, "an override pins its scale at %g, and %s; change or drop a pin",
                          p->pin->type.scales[0], why));
    if (weight) {
        weight->choice.scheme = CAL_EXPLICIT_SCALE;
        weight->choice.notes = CAL_SAY(
            s, "its scale is that of the pinned bias of %s over the input's", cal_op_label(s, op));
        cal_use_anchor(s, s->graph->ops[op].first_use + 1)->snr_db =
            (float)cal_predict_db(s, p->weight_tensor, p->weight);
    }
    cal_use_anchor(s, cal_op_bias(s, op))->choice = p->pin;
}

/* A sum of products has one scale only if the input has. */
static bool has_one_scale(struct cal_solver *s, uint32_t use)
{
    struct cal_anchor *anchor = cal_use_anchor(s, use);
    if (anchor->choice->type.kind == CAL_TYPE_PER_LAYER)
        return true;
    if (s->target->requantizes && cal_use_home(s, use) < s->graph->n_tensors)
        anchor->detached = s->unsettled = true;
    else
        cal_bar_op(s, s->graph->uses[use].op, "its kernel takes one scale for an activation");
    return false;
}

void cal_solve_bias(struct cal_solver *s, uint32_t op, struct cal_draft *weight)
{
    uint32_t first = s->graph->ops[op].first_use, bias = cal_op_bias(s, op);
    const struct cal_choice *second = cal_use_anchor(s, first + 1)->choice;
    struct product p = {
        .input = cal_use_anchor(s, first)->choice,
        .weight = second ? &second->type : NULL,
        .weight_tensor = s->graph->uses[first + 1].tensor,
        .bias_tensor = bias == CAL_NO_ID ? CAL_NO_ID : s->graph->uses[bias].tensor,
    };
    p.pin = bias == CAL_NO_ID ? NULL : cal_tensor_pin(s, p.bias_tensor);
    if ((bias != CAL_NO_ID && !cal_require_data(s, p.bias_tensor)) || !p.input || !p.weight)
        return;
    bool constant = cal_use_role(s, first + 1) == CAL_OPERAND_WEIGHT;
    /* Sums over blocks of several scales are made in float, and the bias is added there. */
    if (!has_one_scale(s, first) || (!constant && !has_one_scale(s, first + 1)) ||
        p.weight->kind == CAL_TYPE_SUB_CHANNEL || (!constant && bias == CAL_NO_ID) ||
        !count_biases(s, &p) || !find_weights(s, &p))
        return;
    if (p.pin)
        use_pin(s, op, &p, weight);
    else if (make_room(s, op, &p, weight))
        type_bias(s, op, &p);
    else if (second->salience == CAL_SALIENCE_FORCED)
        cal_fault(s, p.weight_tensor,
                  CAL_SAY(s, "at its pinned scale, the bias or the sums of %s would overflow",
                          cal_op_label(s, op)));
    else
        cal_bar_op(s, op, "its bias or sums would overflow at any scale that its weight may take");
}
