#include "solver/methods/pool.h"

#include <stdlib.h>

#include "solver/summary/count.h"

/* A smooth density puts up to 1/32 of its values in one bin. */
#define LUMP_SHARE 0.05

static const struct cal_histogram *histogram_of(const struct cal_sample *sample)
{
    const struct cal_summary *summary = sample->summary;
    return summary && !cal_range_is_empty(summary->range) ? summary->histogram : NULL;
}

static struct cal_range clamp_range(struct cal_range range, struct cal_range to)
{
    if (cal_range_is_empty(range))
        return range;
    return (struct cal_range){(float)cal_clamp(range.min, to.min, to.max),
                              (float)cal_clamp(range.max, to.min, to.max)};
}

static struct cal_range point(float x)
{
    return (struct cal_range){x, x};
}

static struct cal_range kept_of(const struct cal_sample *sample)
{
    const struct cal_histogram *histogram = histogram_of(sample);
    struct cal_range range = sample->range;
    if (sample->whole || !histogram)
        return range;
    struct cal_range kept = clamp_range(histogram->unbinned, range);
    /* Room beyond the data was left for a reason, as under a mask. */
    if (range.min < sample->summary->range.min)
        kept = cal_range_hull(kept, point(range.min));
    if (range.max > sample->summary->range.max)
        kept = cal_range_hull(kept, point(range.max));
    return kept;
}

void cal_pool_init(struct cal_pool *pool, const struct cal_sample *samples, size_t n)
{
    *pool = (struct cal_pool){
        .hull = CAL_RANGE_EMPTY, .kept = CAL_RANGE_EMPTY, .binned = CAL_RANGE_EMPTY};
    for (const struct cal_sample *sample = samples; sample < samples + n; sample++) {
        pool->hull = cal_range_hull(pool->hull, sample->range);
        pool->kept = cal_range_hull(pool->kept, kept_of(sample));
        if (histogram_of(sample))
            pool->binned =
                cal_range_hull(pool->binned, clamp_range(sample->summary->range, sample->range));
    }
}

void cal_pool_fini(struct cal_pool *pool)
{
    for (int sign = 0; sign < CAL_SIGNS; sign++)
        free(pool->tails[sign].knots);
}

bool cal_pool_can_clip(const struct cal_pool *pool)
{
    return pool->binned.min < fminf(pool->kept.min, 0) ||
           pool->binned.max > fmaxf(pool->kept.max, 0);
}

struct cal_range cal_pool_cut(const struct cal_pool *pool, double below, double above)
{
    return (struct cal_range){(float)cal_clamp(pool->hull.min, 0 - below, above),
                              (float)cal_clamp(pool->hull.max, 0 - below, above)};
}

/* With no counts in `total`, adding only widens it to have a place for each. */
static void add_counts(struct cal_bins *total, uint32_t first, const uint64_t *counts, uint32_t n)
{
    if (total->counts) {
        uint64_t *to = total->counts + (first - total->first);
        for (uint32_t i = 0; i < n; i++)
            to[i] = cal_count_sum(to[i], counts[i]);
        return;
    }
    uint32_t end = total->n ? CAL_MAX(total->first + total->n, first + n) : first + n;
    total->first = total->n ? CAL_MIN(total->first, first) : first;
    total->n = end - total->first;
}

static void add_at(struct cal_histogram *total, float x, uint64_t count)
{
    if (x == 0)
        total->zeros = cal_count_sum(total->zeros, count);
    else if (count)
        add_counts(x < 0 ? &total->negative : &total->positive, cal_bin_of(x), &count, 1);
}

static uint64_t sum_of(const struct cal_bins *bins, uint32_t from, uint32_t to)
{
    uint64_t sum = 0;
    for (uint32_t i = from; i < to; i++)
        sum = cal_count_sum(sum, bins->counts[i]);
    return sum;
}

/* Adds the bins of one sign, whose magnitudes `near` and `far` bound. Either may be negative. */
static void add_side(struct cal_histogram *total, const struct cal_bins *bins, float sign,
                     float near, float far)
{
    uint32_t first = bins->first, end = first + bins->n;
    uint32_t from = CAL_MIN(CAL_MAX(near > 0 ? cal_bin_of(near) : 0, first), end);
    uint32_t to = CAL_MIN(CAL_MAX(far > 0 ? cal_bin_of(far) + 1 : 0, from), end);
    add_at(total, sign * near, sum_of(bins, 0, from - first));
    add_at(total, sign * far, sum_of(bins, to - first, bins->n));
    if (from < to)
        add_counts(sign < 0 ? &total->negative : &total->positive, from,
                   bins->counts + (from - first), to - from);
}

static void add_samples(struct cal_histogram *total, const struct cal_sample *samples, size_t n)
{
    total->zeros = 0;
    for (size_t i = 0; i < n; i++) {
        const struct cal_histogram *histogram = histogram_of(&samples[i]);
        struct cal_range range = samples[i].range;
        if (!histogram)
            continue;
        add_at(total, clamp_range(point(0), range).min, histogram->zeros);
        add_side(total, &histogram->negative, -1, -range.max, -range.min);
        add_side(total, &histogram->positive, 1, range.min, range.max);
    }
}

static void tie_knots(struct cal_tail *tail, const struct cal_density *side)
{
    double far = side->far, at_far = side->at_far;
    struct cal_moments after = {at_far, at_far * far, at_far * far * far};
    for (uint32_t i = tail->n; i-- > 0;) {
        struct cal_stretch bin = cal_density_stretch(side, i);
        double per_width = bin.high > bin.low ? bin.count / (bin.high - bin.low) : 0;
        tail->knots[i] = (struct cal_knot){bin.low, bin.high, bin.count, per_width, after};
        after.count += bin.count;
        after.sum += bin.count * (bin.low + bin.high) * 0.5;
        after.squares += bin.count * cal_mean_square(bin.low, bin.high);
    }
    tail->all = after;
    tail->far = tail->n ? far : 0;
}

static double find_lump(const struct cal_tail *tail, double least_count)
{
    if (tail->n && tail->knots[tail->n - 1].after.count > least_count)
        return tail->far;
    for (uint32_t i = tail->n; i-- > 0;)
        if (tail->knots[i].count > least_count)
            return tail->knots[i].high;
    return 0;
}

bool cal_pool_fill(struct cal_pool *pool, const struct cal_sample *samples, size_t n)
{
    struct cal_histogram total = {0};
    struct cal_bins *bins[CAL_SIGNS] = {&total.negative, &total.positive};
    add_samples(&total, samples, n);
    bool ready = true;
    for (int sign = 0; sign < CAL_SIGNS; sign++) {
        struct cal_tail *tail = &pool->tails[sign];
        *tail = (struct cal_tail){.first = bins[sign]->first, .n = bins[sign]->n};
        tail->knots = malloc((tail->n + 1) * sizeof *tail->knots);
        bins[sign]->counts = calloc(tail->n + 1, sizeof *bins[sign]->counts);
        ready = ready && tail->knots && bins[sign]->counts;
    }
    if (ready) {
        struct cal_density sides[CAL_SIGNS];
        add_samples(&total, samples, n);
        cal_density_init(sides, &total, pool->binned);
        double count = 0;
        for (int sign = 0; sign < CAL_SIGNS; sign++) {
            tie_knots(&pool->tails[sign], &sides[sign]);
            count += pool->tails[sign].all.count;
        }
        pool->zeros = (double)total.zeros;
        for (int sign = 0; sign < CAL_SIGNS; sign++)
            pool->tails[sign].lump =
                find_lump(&pool->tails[sign], sides[sign].round ? 0 : LUMP_SHARE * count);
    }
    free(total.negative.counts);
    free(total.positive.counts);
    return ready;
}
