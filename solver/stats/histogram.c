#include "solver/stats/histogram.h"

#include <inttypes.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/stats/sums.h"

struct cal_histogram *cal_histogram_new(void)
{
    struct cal_histogram *histogram = malloc(sizeof *histogram);
    if (histogram)
        *histogram = (struct cal_histogram){.unbinned = CAL_RANGE_EMPTY};
    return histogram;
}

void cal_histogram_free(struct cal_histogram *histogram)
{
    if (!histogram)
        return;
    free(histogram->positive.counts);
    free(histogram->negative.counts);
    free(histogram);
}

/* Gives `bins` itself if it has a place for each of `other`, and otherwise a wider copy. */
static bool widen(const struct cal_bins *bins, const struct cal_bins *other, struct cal_bins *wide)
{
    uint32_t first = other->first, end = other->first + other->n;
    if (bins->n && bins->first < first)
        first = bins->first;
    if (bins->n && bins->first + bins->n > end)
        end = bins->first + bins->n;
    *wide = *bins;
    if (!other->n || end - first == bins->n)
        return true;
    *wide = (struct cal_bins){first, end - first, calloc(end - first, sizeof *wide->counts)};
    if (wide->counts && bins->n)
        memcpy(wide->counts + (bins->first - first), bins->counts, bins->n * sizeof *bins->counts);
    return wide->counts != NULL;
}

/* Frees the counts of `bins` unless `kept` shares them. */
static void drop(const struct cal_bins *bins, const struct cal_bins *kept)
{
    if (bins->counts != kept->counts)
        free(bins->counts);
}

CAL_WIDE static void add_bins(struct cal_bins *bins, const struct cal_bins *other)
{
    const size_t at = other->first - bins->first, n = other->n;
    const uint64_t *more = other->counts;
    uint64_t *counts = bins->counts;
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        counts[at + i] = cal_count_sum(counts[at + i], more[i]);
}

bool cal_histogram_merge(struct cal_histogram *histogram, const struct cal_histogram *other)
{
    struct cal_bins positive, negative;
    if (!widen(&histogram->positive, &other->positive, &positive))
        return false;
    if (!widen(&histogram->negative, &other->negative, &negative)) {
        drop(&positive, &histogram->positive);
        return false;
    }
    add_bins(&positive, &other->positive);
    add_bins(&negative, &other->negative);
    drop(&histogram->positive, &positive);
    drop(&histogram->negative, &negative);
    *histogram =
        (struct cal_histogram){cal_count_sum(histogram->zeros, other->zeros), positive, negative,
                               cal_range_hull(histogram->unbinned, other->unbinned)};
    return true;
}

/* Numbers all bins in the order of their values, with the exact zeros at 0. */
static int32_t place_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t magnitude = bits & INT32_MAX;
    int32_t place = magnitude ? 1 + (int32_t)(magnitude >> CAL_BIN_SHIFT) : 0;
    return bits >> 31 ? -place : place;
}

struct tally {
    int32_t lowest, highest;
    uint64_t count;
};

static void tally_place(struct tally *tally, int32_t place)
{
    tally->lowest = CAL_MIN(tally->lowest, place);
    tally->highest = CAL_MAX(tally->highest, place);
}

static void tally_bins(struct tally *tally, struct cal_bins bins, int32_t sign)
{
    if (bins.n == 0)
        return;
    tally_place(tally, sign * (int32_t)(bins.first + 1));
    tally_place(tally, sign * (int32_t)(bins.first + bins.n));
    /* Summed by halves, which cannot overflow, so that the loop vectorizes. */
    uint64_t low = 0, high = 0;
    for (size_t i = 0; i < bins.n; i++) {
        low += bins.counts[i] & UINT32_MAX;
        high += bins.counts[i] >> 32;
    }
    tally->count =
        cal_count_sum(cal_count_sum(tally->count, low), high > INT32_MAX ? INT64_MAX : high << 32);
}

int cal_histogram_verify(const struct cal_summary *summary, struct cal_error *err)
{
    const struct cal_histogram *histogram = summary->histogram;
    struct cal_range range = summary->range, unbinned = histogram->unbinned;
    struct tally tally = {INT32_MAX, INT32_MIN, histogram->zeros};
    if (histogram->zeros)
        tally_place(&tally, 0);
    tally_bins(&tally, histogram->positive, 1);
    tally_bins(&tally, histogram->negative, -1);
    bool all_binned = cal_range_is_empty(unbinned);
    if (all_binned ? tally.count != summary->count : tally.count > summary->count)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the histogram holds %" PRIu64 " values, and count is %" PRIu64,
                        tally.count, summary->count);
    if (all_binned && tally.count == 0 && cal_range_is_empty(range))
        return 0;
    if (!all_binned) {
        tally_place(&tally, place_of(unbinned.min));
        tally_place(&tally, place_of(unbinned.max));
    }
    if (tally.lowest != place_of(range.min) || tally.highest != place_of(range.max) ||
        unbinned.min < range.min || unbinned.max > range.max)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the histogram's outermost bins are not those of the range [%.9g, %.9g]",
                        range.min, range.max);
    return 0;
}
