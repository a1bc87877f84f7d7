#include "solver/methods/pool.h"

#include <stdlib.h>

#include "solver/methods/lanes.h"
#include "solver/stats/sums.h"

/* A smooth density puts up to 1/32 of its values in one bin. */
#define LUMP_SHARE 0.05

static struct cal_range point(float x)
{
    return (struct cal_range){x, x};
}

static struct cal_range kept_of(const struct cal_sample *sample)
{
    const struct cal_histogram *histogram = cal_sample_histogram(sample);
    struct cal_range range = sample->range;
    if (sample->whole || !histogram)
        return range;
    struct cal_range kept = cal_range_clamp(histogram->unbinned, range);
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
        if (cal_sample_histogram(sample))
            pool->binned = cal_range_hull(pool->binned,
                                          cal_range_clamp(sample->summary->range, sample->range));
    }
}

void cal_pool_fini(struct cal_pool *pool)
{
    for (int sign = 0; sign < CAL_SIGNS; sign++)
        free(pool->tails[sign].low);
}

bool cal_pool_can_clip(const struct cal_pool *pool)
{
    return pool->binned.min < fminf(pool->kept.min, 0) ||
           pool->binned.max > fmaxf(pool->kept.max, 0);
}

struct cal_range cal_pool_clipped(const struct cal_pool *pool, double below, double above)
{
    return (struct cal_range){(float)cal_clamp(pool->hull.min, 0 - below, above),
                              (float)cal_clamp(pool->hull.max, 0 - below, above)};
}

CAL_WIDE static void add_each(uint64_t *restrict to, const uint64_t *restrict counts, uint32_t n)
{
    for (uint32_t i = 0; i < n; i++)
        to[i] = cal_count_sum(to[i], counts[i]);
}

/* With no counts in `total`, adding only widens it to have a place for each. */
static void add_counts(struct cal_bins *total, uint32_t first, const uint64_t *counts, uint32_t n)
{
    if (total->counts) {
        add_each(total->counts + (first - total->first), counts, n);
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

/* In halves, which no side has enough bins to overflow, so that the loop vectorizes. */
static uint64_t sum_of(const struct cal_bins *bins, uint32_t from, uint32_t to)
{
    uint64_t high = 0, low = 0;
    for (size_t i = from; i < to; i++) {
        high += bins->counts[i] >> 32;
        low += bins->counts[i] & UINT32_MAX;
    }
    return high >> 31 ? INT64_MAX : cal_count_sum(high << 32, low);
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
        const struct cal_histogram *histogram = cal_sample_histogram(&samples[i]);
        struct cal_range range = samples[i].range;
        if (!histogram)
            continue;
        add_at(total, cal_range_clamp(point(0), range).min, histogram->zeros);
        add_side(total, &histogram->negative, -1, -range.max, -range.min);
        add_side(total, &histogram->positive, 1, range.min, range.max);
    }
}

enum { COLUMNS = 7 }; /* of a tail */

/* Leaves each bin's own moments in `sum_from` and `squares_from`. */
CAL_WIDE static void describe_bins(const struct cal_density *side, struct cal_tail tail)
{
    const struct cal_density whole = *side;
    const uint64_t *counts = side->bins->counts;
#pragma omp simd
    for (uint32_t i = 0; i < tail.n; i++) {
        double low = cal_clamp(cal_bin_edge(tail.first + i), whole.near, whole.far);
        double high = cal_clamp(cal_bin_edge(tail.first + i + !whole.round), whole.near, whole.far);
        double count = cal_count_to_double(counts[i]) - (i + 1 == tail.n ? whole.at_far : 0);
        double per_width = count / (high - low);
        tail.low[i] = low;
        tail.high[i] = high;
        tail.per_width[i] = high > low ? per_width : 0;
        tail.count[i] = count;
        tail.sum_from[i] = count * (low + high) * 0.5;
        tail.squares_from[i] = count * cal_mean_square(low, high);
    }
}

static void fill_tail(struct cal_tail *tail, const struct cal_density *side)
{
    double **columns[COLUMNS] = {&tail->low,         &tail->high,       &tail->per_width,
                                 &tail->count,       &tail->count_from, &tail->sum_from,
                                 &tail->squares_from};
    for (size_t i = 1; i < COLUMNS; i++)
        *columns[i] = tail->low + i * (tail->n + 1);
    describe_bins(side, *tail);
    double far = side->far, at_far = side->at_far;
    struct cal_pool_sums all = {at_far, at_far * far, at_far * far * far};
    const double *counts = tail->count;
    double *count_from = tail->count_from, *sum_from = tail->sum_from;
    double *squares_from = tail->squares_from;
    count_from[tail->n] = all.count;
    sum_from[tail->n] = all.sum;
    squares_from[tail->n] = all.squares;
    for (size_t i = tail->n; i-- > 0;) {
        count_from[i] = all.count += counts[i];
        sum_from[i] = all.sum += sum_from[i];
        squares_from[i] = all.squares += squares_from[i];
    }
    tail->all = all;
    tail->far = tail->n ? far : 0;
}

CAL_WIDE static double find_lump(const struct cal_tail *tail, double least_count)
{
    if (tail->n && cal_tail_pile(tail) > least_count)
        return tail->far;
    const double *count = tail->count;
    int64_t last = -1;
    for (int64_t i = 0, n = tail->n; i < n; i++)
        last = CAL_MAX(last, count[i] > least_count ? i : -1);
    return last < 0 ? 0 : tail->high[last];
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
        tail->low = malloc((tail->n + (size_t)1) * COLUMNS * sizeof *tail->low);
        bins[sign]->counts = calloc(tail->n + 1, sizeof *bins[sign]->counts);
        ready = ready && tail->low && bins[sign]->counts;
    }
    if (ready) {
        struct cal_density sides[CAL_SIGNS];
        add_samples(&total, samples, n);
        cal_density_init(sides, &total, pool->binned);
        double count = 0;
        for (int sign = 0; sign < CAL_SIGNS; sign++) {
            fill_tail(&pool->tails[sign], &sides[sign]);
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
