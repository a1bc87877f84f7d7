#include "solver/stats/verify.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/stats/count.h"
#include "solver/stats/histogram.h"
#include "solver/stats/slices.h"

static float float_of_order(int32_t order)
{
    int32_t bits = order < 0 ? order ^ INT32_MAX : order;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline bool is_sound(float min, float max)
{
    /* No branch, so that the loop over it vectorizes. */
    return ((-INFINITY < min) & (min <= max) & (max < INFINITY)) |
           ((min == INFINITY) & (max == -INFINITY));
}

static int verify_slices(const struct cal_slices *slices, struct cal_range range,
                         struct cal_error *err)
{
    const float *min = slices->min, *max = slices->max;
    size_t n = cal_slicing_count(slices->slicing);
    int32_t least = cal_float_order(slices->unsliced.min),
            greatest = cal_float_order(slices->unsliced.max);
    uint32_t n_sound = 0;
    for (size_t i = 0; i < n; i++) {
        n_sound += is_sound(min[i], max[i]);
        least = CAL_MIN(least, cal_float_order(min[i]));
        greatest = CAL_MAX(greatest, cal_float_order(max[i]));
    }
    struct cal_range hull = {float_of_order(least), float_of_order(greatest)};
    for (size_t i = 0; i < n && n_sound < n; i++) {
        int rc = is_sound(min[i], max[i]) ? 0 : cal_range_make(min[i], max[i], &hull, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "slice %zu", i);
    }
    if (hull.min != range.min || hull.max != range.max)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the slices span [%.9g, %.9g], not the range [%.9g, %.9g]", hull.min,
                        hull.max, range.min, range.max);
    return 0;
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

static int verify_histogram(const struct cal_summary *summary, struct cal_error *err)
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

int cal_summary_verify(const struct cal_summary *summary, struct cal_error *err)
{
    if (summary->batches == 0)
        return CAL_FAIL(err, CAL_EINVALID, "batches is 0; a summary is of at least one");
    if (summary->count > 0 && cal_range_is_empty(summary->range))
        return CAL_FAIL(err, CAL_EINVALID, "count is %" PRIu64 ", but min and max are missing",
                        summary->count);
    int rc = summary->slices ? verify_slices(summary->slices, summary->range, err) : 0;
    return rc || !summary->histogram ? rc : verify_histogram(summary, err);
}
