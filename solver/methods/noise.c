/* noise.c: the error is integrated in closed form over uniform stretches. Lengths are in steps. */
#include "solver/methods/noise.h"

#include "solver/methods/lanes.h"
#include "solver/stats/slices.h"
#include "solver/types/floats.h"

struct interval {
    double least, most;
};

/* Sums over values. */
struct tally {
    double per_unit;        /* steps */
    struct interval codes;  /* less the zero point */
    struct interval values; /* the sample's range */
    double count, signal, noise;
    bool signal_only;
};

static inline double clamp(double x, struct interval to)
{
    return cal_clamp(x, to.least, to.most);
}

static struct interval mirror(struct interval interval)
{
    return (struct interval){-interval.most, -interval.least};
}

static inline double mean_square_error(struct interval codes, double low, double high)
{
    double first = rint(clamp(low, codes)), last = rint(clamp(high, codes));
    double from = low - first, to = high - last;
    double across = (last - first + 4 * (to * to * to - from * from * from)) / (12 * (high - low));
    return first == last ? cal_mean_square(from, to) : across;
}

static void add(struct tally *tally, double low, double high, double count)
{
    low = clamp(low * tally->per_unit, tally->values);
    high = clamp(high * tally->per_unit, tally->values);
    tally->count += count;
    tally->signal += count * cal_mean_square(low, high);
    tally->noise += count * mean_square_error(tally->codes, low, high);
}

/* Adds the first `n` bins of a side, whose magnitudes `tally` takes as its values. */
CAL_WIDE static void add_bins(struct tally *tally, const struct cal_density *side, uint32_t n)
{
    const struct interval codes = tally->codes;
    const double per_unit = tally->per_unit;
    const struct interval ends = {clamp(side->near * per_unit, tally->values),
                                  clamp(side->far * per_unit, tally->values)};
    const uint32_t width = !side->round;
    for (uint32_t at = 0; at < n; at += CAL_CHUNK) {
        double low[CAL_CHUNK], high[CAL_CHUNK], count[CAL_CHUNK], terms[CAL_CHUNK];
        const uint64_t *counts = side->bins->counts + at;
        const uint32_t first = side->bins->first + at, size = CAL_MIN(n - at, CAL_CHUNK);
        for (uint32_t i = 0; i < size; i++) {
            low[i] = clamp(cal_bin_edge(first + i) * per_unit, ends);
            high[i] = clamp(cal_bin_edge(first + i + width) * per_unit, ends);
            count[i] = cal_count_to_double(counts[i]);
            terms[i] = count[i] * cal_mean_square(low[i], high[i]);
        }
        tally->count += cal_sum(count, size);
        tally->signal += cal_sum(terms, size);
        if (tally->signal_only)
            continue;
        for (uint32_t i = 0; i < size; i++)
            terms[i] = count[i] * mean_square_error(codes, low[i], high[i]);
        tally->noise += cal_sum(terms, size);
    }
}

static void add_side(struct tally *tally, const struct cal_density *side, float limit)
{
    const struct cal_bins *bins = side->bins;
    uint32_t end = CAL_MAX(cal_bin_of(limit), bins->first);
    if (end < bins->first + bins->n) {
        add_bins(tally, side, end - bins->first);
    } else if (bins->n) {
        struct cal_stretch last = cal_density_stretch(side, bins->n - 1);
        add_bins(tally, side, bins->n - 1);
        add(tally, last.low, last.high, last.count);
        add(tally, side->far, side->far, side->at_far);
    }
}

static void add_histogram(struct tally *tally, const struct cal_summary *summary, float limit)
{
    struct cal_density sides[CAL_SIGNS];
    cal_density_init(sides, summary->histogram, summary->range);
    add(tally, 0, 0, (double)summary->histogram->zeros);
    for (int sign = 0; sign < CAL_SIGNS; sign++) {
        /* The negative side comes first, and the second turn undoes the first. */
        tally->codes = mirror(tally->codes);
        tally->values = mirror(tally->values);
        add_side(tally, &sides[sign], limit);
    }
}

static void add_unbinned(struct tally *tally, const struct cal_summary *summary)
{
    struct cal_range unbinned = summary->histogram->unbinned;
    /* A bare range has no count, so it weighs as much as a batch. */
    double batch = tally->count / fmax((double)summary->batches - 1, 1);
    double rest = rint((double)summary->count - tally->count);
    if (!cal_range_is_empty(unbinned))
        add(tally, unbinned.min, unbinned.max, rest > 0 ? rest : batch);
}

static void add_slices(struct tally *tally, const struct cal_summary *summary)
{
    for (size_t i = 0, n = cal_slicing_count(summary->slices->slicing); i < n; i++) {
        struct cal_range range = cal_summary_slice(summary, i);
        if (!cal_range_is_empty(range))
            add(tally, range.min, range.max, 1);
    }
}

/* The step is 2^(1 - precision) of a value's octave, and values spread evenly over the logarithm.
 */
double cal_relative_noise(struct cal_storage storage)
{
    return cal_storage_is_float(storage)
               ? ldexp(1 / (8 * M_LN2), -2 * cal_float_format(storage.real)->precision)
               : 0;
}

/* A float is taken for an integer with the steps that it has near 0, plus its relative noise. */
static double finest_step(struct cal_storage storage)
{
    return cal_storage_is_float(storage) ? cal_float_format(storage.real)->least : 1;
}

static struct tally start(struct cal_range range, struct cal_storage storage,
                          struct cal_qparams qparams)
{
    double step = finest_step(storage), per_unit = 1 / (qparams.scale * step);
    return (struct tally){
        .per_unit = per_unit,
        .codes = {(cal_storage_least(storage) - (double)qparams.zero_point) / step,
                  (cal_storage_greatest(storage) - (double)qparams.zero_point) / step},
        .values = {range.min * per_unit, range.max * per_unit}};
}

static struct cal_noise mean_of(const struct tally *tally, struct cal_storage storage, double scale)
{
    double step = scale * finest_step(storage), unit = step * step / tally->count;
    return (struct cal_noise){tally->signal * unit,
                              (tally->noise + tally->signal * cal_relative_noise(storage)) * unit};
}

static void add_sample(struct tally *tally, const struct cal_sample *sample)
{
    const struct cal_summary *summary = sample->summary;
    if (cal_sample_histogram(sample)) {
        add_histogram(tally, summary, INFINITY);
        add_unbinned(tally, summary);
    }
    if (tally->count == 0 && summary && summary->slices)
        add_slices(tally, summary);
    if (tally->count == 0)
        add(tally, sample->range.min, sample->range.max, 1);
}

struct cal_noise cal_noise_predict(const struct cal_sample *sample, struct cal_storage storage,
                                   struct cal_qparams qparams)
{
    struct tally tally = start(sample->range, storage, qparams);
    add_sample(&tally, sample);
    return mean_of(&tally, storage, qparams.scale);
}

double cal_sample_power(const struct cal_sample *sample)
{
    struct tally tally = {
        .per_unit = 1, .values = {sample->range.min, sample->range.max}, .signal_only = true};
    add_sample(&tally, sample);
    return tally.signal / tally.count;
}

struct cal_noise cal_noise_predict_within(const struct cal_sample *sample, float limit,
                                          struct cal_storage storage, struct cal_qparams qparams)
{
    struct tally tally = start(sample->range, storage, qparams);
    add_histogram(&tally, sample->summary, limit);
    return mean_of(&tally, storage, qparams.scale);
}

CAL_WIDE static struct cal_noise sum_pairs(const struct cal_type *type, struct cal_ranges ranges)
{
    const double least = cal_storage_least(type->storage),
                 most = cal_storage_greatest(type->storage);
    struct cal_noise total = {0, 0};
    for (size_t at = 0; at < type->n; at += CAL_CHUNK) {
        double signal[CAL_CHUNK], noise[CAL_CHUNK];
        const size_t size = CAL_MIN(type->n - at, (size_t)CAL_CHUNK);
        for (size_t i = 0; i < size; i++) {
            double scale = type->scales[at + i], per_unit = 1 / scale;
            double zero = cal_small_to_double(type->zero_points[at + i]);
            double low = ranges.min[at + i], high = ranges.max[at + i];
            double error = mean_square_error((struct interval){least - zero, most - zero},
                                             low * per_unit, high * per_unit);
            signal[i] = low <= high ? cal_mean_square(low, high) : 0;
            noise[i] = low <= high ? error * scale * scale : 0;
        }
        total.signal += cal_sum(signal, size);
        total.noise += cal_sum(noise, size);
    }
    return total;
}

struct cal_noise cal_noise_predict_pairs(const struct cal_type *type, struct cal_ranges ranges)
{
    struct cal_noise sums = sum_pairs(type, ranges);
    if (cal_storage_is_float(type->storage))
        sums.noise = sums.signal * cal_relative_noise(type->storage);
    return sums;
}
