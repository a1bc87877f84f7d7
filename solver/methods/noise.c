/* noise.c: the error that a type will cause, integrated in closed form over uniform stretches. */
#include "solver/methods/density.h"
#include "solver/methods/methods.h"
#include "solver/summary/slices.h"

/* Sums over values. All lengths are in steps. */
struct tally {
    double per_unit;    /* steps */
    double least, most; /* the codes, less the zero point */
    double min, max;    /* the sample's range */
    double count, signal, noise;
};

static double nearest_code(const struct tally *tally, double x)
{
    return rint(cal_clamp(x, tally->least, tally->most));
}

static double mean_square_error(const struct tally *tally, double low, double high)
{
    double first = nearest_code(tally, low), last = nearest_code(tally, high);
    double from = low - first, to = high - last;
    if (first == last)
        return cal_mean_square(from, to);
    return (last - first + 4 * (to * to * to - from * from * from)) / (12 * (high - low));
}

static inline void add(struct tally *tally, double low, double high, double count)
{
    low = cal_clamp(low * tally->per_unit, tally->min, tally->max);
    high = cal_clamp(high * tally->per_unit, tally->min, tally->max);
    tally->count += count;
    tally->signal += count * cal_mean_square(low, high);
    tally->noise += count * mean_square_error(tally, low, high);
}

static void add_side(struct tally *tally, const struct cal_density *side, double sign)
{
    for (uint32_t i = 0; i < side->bins->n; i++) {
        if (!side->bins->counts[i])
            continue;
        struct cal_stretch stretch = cal_density_stretch(side, i);
        add(tally, sign * stretch.low, sign * stretch.high, stretch.count);
    }
    add(tally, sign * side->far, sign * side->far, side->at_far);
}

static void add_histogram(struct tally *tally, const struct cal_summary *summary)
{
    const struct cal_histogram *histogram = summary->histogram;
    struct cal_density sides[CAL_SIGNS];
    cal_density_init(sides, histogram, summary->range);
    add(tally, 0, 0, (double)histogram->zeros);
    add_side(tally, &sides[CAL_NEGATIVE], -1);
    add_side(tally, &sides[CAL_POSITIVE], 1);
    if (cal_range_is_empty(histogram->unbinned))
        return;
    /* A bare range has no count, so it weighs as much as a batch. */
    double batch = tally->count / fmax((double)summary->batches - 1, 1);
    double rest = rint((double)summary->count - tally->count);
    add(tally, histogram->unbinned.min, histogram->unbinned.max, rest > 0 ? rest : batch);
}

static void add_slices(struct tally *tally, const struct cal_summary *summary)
{
    for (size_t i = 0, n = cal_slicing_count(summary->slices->slicing); i < n; i++) {
        struct cal_range range = cal_summary_slice(summary, i);
        if (!cal_range_is_empty(range))
            add(tally, range.min, range.max, 1);
    }
}

struct cal_noise cal_noise_predict(const struct cal_sample *sample, struct cal_storage storage,
                                   struct cal_qparams qparams)
{
    const struct cal_summary *summary = sample->summary;
    double per_unit = 1 / qparams.scale;
    struct tally tally = {.per_unit = per_unit,
                          .least = (double)(storage.min - qparams.zero_point),
                          .most = (double)(storage.max - qparams.zero_point),
                          .min = sample->range.min * per_unit,
                          .max = sample->range.max * per_unit};
    if (summary && summary->histogram && !cal_range_is_empty(summary->range))
        add_histogram(&tally, summary);
    if (tally.count == 0 && summary && summary->slices)
        add_slices(&tally, summary);
    if (tally.count == 0)
        add(&tally, sample->range.min, sample->range.max, 1);
    double unit = qparams.scale * qparams.scale / tally.count;
    return (struct cal_noise){tally.signal * unit, tally.noise * unit};
}
