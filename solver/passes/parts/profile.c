#include "solver/passes/parts/profile.h"

#include "solver/stats/slices.h"

/* An unseen value passes a channel's end by about this share of that end's distance from the mean.
 * It is 1 / 14 for 2,000 normal values, and more where a rectifier leaves only their tail. */
#define TAIL 0.1
#define RECTIFIED_TAIL 0.15

/* Values of one image or sentence are alike, so n of them tell as much as n to this power. */
#define INDEPENDENCE 0.9

/* No channel counts for less than this share of the mean gain: a few passes may not have reached
 * it. */
#define LEAST_GAIN 0.01

/* An end that many channels share is a bound of the op before, as 0 is of a Relu. */
static void find_bounds(struct cal_profile *profile, struct cal_range all)
{
    size_t lows = 0, highs = 0;
    double lean = 0;
    for (const struct cal_channel_stats *c = profile->channels; c < profile->channels + profile->n;
         c++) {
        lows += c->low - all.min <= 1e-3 * fabsf(all.min);
        lean += (c->high - c->mean) - 2 * (c->mean - c->low);
        highs += all.max - c->high <= 1e-3 * fabsf(all.max);
    }
    profile->rectified = lows >= 4 && 8 * lows >= profile->n;
    profile->one_sided = profile->rectified || lean > 0;
    for (struct cal_channel_stats *c = profile->channels; c < profile->channels + profile->n; c++) {
        if (profile->rectified)
            c->low_tail = fmin(c->low_tail, (c->low - all.min) / 4);
        if (profile->one_sided)
            c->high_tail *= RECTIFIED_TAIL / TAIL;
        if (highs >= 4 && 8 * highs >= profile->n)
            c->high_tail = fmin(c->high_tail, (all.max - c->high) / 4);
    }
}

double cal_coherence(const struct cal_facts *facts)
{
    const struct cal_summary *summary = cal_measured_gain(facts);
    uint32_t axis = summary ? summary->gain->slicing.axis : CAL_AXIS_NONE;
    if (axis == CAL_AXIS_NONE)
        return 0;
    return axis == 1 && facts->rank != 2 ? 0.25 : 0.03;
}

static void add_gains(struct cal_profile *profile, const struct cal_facts *facts, uint32_t axis)
{
    const struct cal_summary *summary = cal_measured_gain(facts);
    bool by_channel = summary && summary->gain->slicing.n_channels == profile->n &&
                      summary->gain->slicing.axis == axis;
    double mean = facts->gain / (double)profile->n, coherence = cal_coherence(facts);
    for (size_t i = 0; i < profile->n; i++) {
        struct cal_gain gain =
            by_channel ? cal_summary_gain(summary, i) : (struct cal_gain){0, mean, mean};
        profile->channels[i].gain =
            CAL_MAX(gain.noise + coherence * gain.offset, LEAST_GAIN * mean);
        profile->channels[i].offset_gain = gain.offset;
    }
}

const struct cal_profile *cal_profile_new(struct cal_solver *s, uint32_t values, uint32_t rounded)
{
    const struct cal_facts *facts = &s->facts[values];
    const struct cal_summary *summary = facts->summary;
    if (facts->origin != CAL_ORIGIN_OBSERVED || facts->constant || !summary->moments)
        return NULL;
    size_t n = summary->moments->slicing.n_channels;
    struct cal_profile *profile =
        cal_arena_alloc(&s->arena, 1, sizeof *profile + n * sizeof *profile->channels);
    if (!profile)
        return NULL;
    profile->n = n;
    /* Values that came without moments may be in any channel, so all stretch alike to hold them. */
    const struct cal_slices *moments = summary->moments;
    struct cal_range seen = CAL_RANGE_EMPTY;
    for (size_t i = 0; i < n; i++)
        seen = cal_range_hull(seen, (struct cal_range){moments->min[i], moments->max[i]});
    double down = seen.min < 0 ? summary->range.min / seen.min : 1,
           up = seen.max > 0 ? summary->range.max / seen.max : 1;
    if ((seen.min >= 0 && summary->range.min < 0) || (seen.max <= 0 && summary->range.max > 0))
        return NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < n; i++) {
        struct cal_moments m = cal_summary_moments(summary, i);
        if (!m.count)
            return NULL;
        m.range = (struct cal_range){(float)(moments->min[i] * (moments->min[i] < 0 ? down : 1)),
                                     (float)(moments->max[i] * (moments->max[i] > 0 ? up : 1))};
        least = CAL_MIN(least, m.count);
        profile->channels[i] =
            (struct cal_channel_stats){m.range.min,
                                       m.range.max,
                                       m.mean,
                                       fmax(m.mean_square - m.mean * m.mean, 0),
                                       .low_tail = TAIL * fmax(m.mean - m.range.min, 0),
                                       .high_tail = TAIL * fmax(m.range.max - m.mean, 0)};
    }
    if (2 * (double)least * (double)n < (double)summary->count)
        return NULL;
    profile->rarity = pow((double)least + 1, -INDEPENDENCE);
    find_bounds(profile, summary->range);
    add_gains(profile, &s->facts[rounded], summary->moments->slicing.axis);
    return profile;
}

const struct cal_profile *cal_tensor_profile(struct cal_solver *s, uint32_t t)
{
    struct cal_facts *facts = &s->facts[t];
    uint32_t values = t;
    CAL_EACH_READER (s, t, use)
        values = facts->fused ? s->graph->ops[s->graph->uses[use].op].outputs[0] : t;
    if (!facts->profile)
        facts->profile = cal_profile_new(s, values, t);
    return facts->profile;
}

/* The mean square by which values of an exponential tail pass a bound `room` past their end. */
static double unseen_excess(double tail, double room)
{
    return room < 20 * tail && tail > 0 ? 2 * tail * tail * exp(-CAL_MAX(room, 0) / tail) : 0;
}

double cal_channel_noise(const struct cal_channel_stats *c, double rarity,
                         struct cal_lattice lattice)
{
    double step = lattice.step, mean = c->mean - lattice.origin;
    double white = CAL_MIN(step * step / 12, c->variance + mean * mean);
    double clipped = rarity == 0 ? 0
                                 : unseen_excess(c->low_tail, c->low - lattice.low) +
                                       unseen_excess(c->high_tail, lattice.high - c->high);
    /* Values within a step of each other all round the same way. This is the first harmonic of the
     * mean error of normal values. */
    double spread = 2 * M_PI * M_PI * c->variance / (step * step);
    double offset = spread < 10 ? step / M_PI * sin(2 * M_PI * mean / step) * exp(-spread) : 0;
    return c->gain * (white + rarity * clipped) + c->offset_gain * offset * offset;
}
