#include "solver/passes/parts/prediction.h"

#include "solver/methods/noise.h"
#include "solver/methods/outliers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/profile.h"
#include "solver/passes/parts/slices.h"
#include "solver/stats/histogram.h"

/* The slices that a type's scales serve, if it has channels and at most one axis of blocks. */
static struct cal_slicing slicing_of(const struct cal_type *type)
{
    if (type->kind == CAL_TYPE_PER_AXIS)
        return cal_slicing_along(type->axis, 0, 0);
    if (type->n_blocks != 2 || (type->blocks[0].size != 1 && type->blocks[1].size != 1))
        return cal_slicing_along(CAL_UNKNOWN, 0, 0);
    int channels = type->blocks[0].size == 1 ? 0 : 1;
    struct cal_block block = type->blocks[1 - channels];
    return cal_slicing_along(type->blocks[channels].axis, block.axis, block.size);
}

/* What one scale and zero point do to a tensor. Each round asks again about most of them. */
struct cal_loss {
    struct cal_loss *earlier;
    struct cal_storage storage;
    struct cal_qparams pair;
    struct cal_noise own;
    double db, in_outputs; /* NaN until asked for */
};

enum { MOST_RECALLED = 32 }; /* of a tensor's losses, so that no walk is long */

/* A bare range is quicker to predict than to keep, so its loss goes into `spare`. */
static struct cal_loss *loss_of(struct cal_solver *s, uint32_t t, struct cal_storage storage,
                                struct cal_qparams pair, struct cal_loss *spare)
{
    struct cal_facts *facts = &s->facts[t];
    struct cal_loss *loss = facts->losses;
    for (int i = 0; loss && i < MOST_RECALLED; i++, loss = loss->earlier)
        if (loss->pair.scale == pair.scale && loss->pair.zero_point == pair.zero_point &&
            cal_storage_equal(loss->storage, storage))
            return loss;
    const struct cal_summary *summary = facts->summary;
    struct cal_sample sample = {facts->range, summary, false};
    *spare = (struct cal_loss){
        facts->losses, storage, pair, cal_noise_predict(&sample, storage, pair), NAN, NAN};
    loss =
        summary && (summary->histogram || summary->moments) ? CAL_COPY(&s->arena, spare, 1) : NULL;
    return loss ? (facts->losses = loss) : spare;
}

static double predict_one_pair(struct cal_solver *s, uint32_t t, const struct cal_type *type)
{
    struct cal_sample sample = {s->facts[t].range, s->facts[t].summary, false};
    if (cal_range_is_empty(sample.range))
        return CAL_EXACT_DB;
    struct cal_loss spare, *loss = loss_of(s, t, type->storage, cal_first_pair(type), &spare);
    if (!isnan(loss->db))
        return loss->db;
    float limit = cal_outlier_limit_of(&s->facts[t]);
    struct cal_noise within =
        isinf(limit) ? loss->own
                     : cal_noise_predict_within(&sample, limit, type->storage, loss->pair);
    return loss->db = fmin(cal_noise_db(loss->own), cal_noise_db(within));
}

float cal_outlier_limit_of(const struct cal_facts *facts)
{
    /* A measured gain tells what the other values' noise does to the outputs. */
    if (facts->probabilities || cal_measured_gain(facts))
        return INFINITY;
    return cal_outliers_limit(&(struct cal_sample){facts->range, facts->summary, false});
}

double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type)
{
    if (type->n == 1)
        return predict_one_pair(s, tensor, type);
    struct cal_ranges ranges = cal_pair_ranges(s, tensor, slicing_of(type), type->n);
    return ranges.min ? cal_noise_db(cal_noise_predict_pairs(type, ranges)) : CAL_EXACT_DB;
}

/* One batch in as many as were seen passes the ends of all. It does so by this share of an end, and
 * at this many places of an image. */
#define EXCESS 0.25
#define PLACES 8

/* Fewer values are a trial run, which is no reason to leave a tensor in float. */
#define LEAST_VALUES 2e4

/* The mean square of what new inputs lose past one end of a type. */
static double unseen_clipping(const struct cal_facts *facts, double end, double reach,
                              bool is_bound)
{
    double tail = EXCESS * end, n = facts->summary ? (double)facts->summary->count : 0;
    if (is_bound || end <= 0 || !n)
        return 0;
    return (facts->rank >= 4 ? PLACES : 1) * 2 * tail * tail * exp(-fmax(reach - end, 0) / tail) /
           fmax(n, LEAST_VALUES);
}

/* Each channel's errors go with its own size. */
static double float_noise(struct cal_solver *s, uint32_t t, const struct cal_loss *loss)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_profile *profile = cal_tensor_profile(s, t);
    struct cal_noise all = loss->own;
    if (!profile)
        return facts->gain * all.noise;
    double relative = cal_relative_noise(loss->storage), noise = 0;
    for (size_t i = 0; i < profile->n; i++) {
        const struct cal_channel_stats *c = &profile->channels[i];
        noise += c->gain * (c->variance + c->mean * c->mean) * relative;
    }
    return noise + facts->gain * fmax(all.noise - all.signal * relative, 0);
}

static double integer_noise(struct cal_solver *s, uint32_t t, const struct cal_loss *loss)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_profile *profile = cal_tensor_profile(s, t);
    if (!profile && !cal_measured_gain(facts))
        return facts->gain * loss->own.noise;
    struct cal_storage storage = loss->storage;
    struct cal_qparams pair = loss->pair;
    struct cal_lattice lattice = {
        pair.scale, 0, (cal_storage_least(storage) - (double)pair.zero_point) * pair.scale,
        (cal_storage_greatest(storage) - (double)pair.zero_point) * pair.scale};
    struct cal_sample sample = {facts->range, facts->summary, false};
    double rounded = loss->own.noise;
    if (facts->range.min < lattice.low || facts->range.max > lattice.high)
        rounded = cal_noise_predict(&sample, cal_storage_of(24, true),
                                    (struct cal_qparams){pair.scale, 0})
                      .noise;
    double clipped = fmax(loss->own.noise - rounded, 0);
    struct cal_range bounds = cal_fused_bounds(s, t);
    /* The gain of a fused tensor lies in those of its values that its reader lets through. */
    double gain = facts->gain;
    if (facts->fused && cal_measured_gain(facts))
        gain /= fmin(fmax(12 * rounded / (pair.scale * pair.scale), 0.01), 1);
    double unseen = !cal_measured_gain(facts)
                        ? 0
                        : unseen_clipping(facts, facts->range.max, lattice.high,
                                          facts->range.max >= bounds.max) +
                              unseen_clipping(facts, -facts->range.min, -lattice.low,
                                              profile && profile->rectified);
    if (!profile)
        return gain * (rounded + clipped + unseen) +
               cal_coherence(facts) * facts->offset_gain * rounded;
    /* What was seen to be clipped has the gain of the channels that reach so far. */
    double noise = 0, excess = 1e-300, weighted = 0, all = 1e-300;
    for (const struct cal_channel_stats *c = profile->channels; c < profile->channels + profile->n;
         c++) {
        double past = CAL_MAX(CAL_MAX(c->high - lattice.high, lattice.low - c->low), 0);
        excess += past * past;
        weighted += past * past * c->gain;
        all += c->gain;
        noise += cal_channel_noise(c, 0, lattice);
    }
    return noise + gain * (unseen + clipped * weighted / excess * (double)profile->n / all);
}

double cal_activation_noise(struct cal_solver *s, uint32_t t, struct cal_storage storage,
                            struct cal_qparams pair)
{
    if (cal_range_is_empty(s->facts[t].range))
        return 0;
    struct cal_loss spare, *loss = loss_of(s, t, storage, pair, &spare);
    if (isnan(loss->in_outputs))
        loss->in_outputs =
            (cal_storage_is_float(storage) ? float_noise : integer_noise)(s, t, loss);
    return loss->in_outputs;
}

static bool same_bins(const struct cal_bins *a, const struct cal_bins *b)
{
    return a->first == b->first && a->n == b->n &&
           (!a->n || memcmp(a->counts, b->counts, a->n * sizeof *a->counts) == 0);
}

static bool same_range(struct cal_range a, struct cal_range b)
{
    return a.min == b.min && a.max == b.max;
}

bool cal_hold_same_values(const struct cal_facts *a, const struct cal_facts *b)
{
    const struct cal_histogram *left = a->summary ? a->summary->histogram : NULL;
    const struct cal_histogram *right = b->summary ? b->summary->histogram : NULL;
    return left && right && same_range(a->range, b->range) &&
           same_range(a->summary->range, b->summary->range) &&
           cal_outlier_limit_of(a) == cal_outlier_limit_of(b) &&
           cal_range_is_empty(left->unbinned) && cal_range_is_empty(right->unbinned) &&
           left->zeros == right->zeros && same_bins(&left->negative, &right->negative) &&
           same_bins(&left->positive, &right->positive);
}
