#include "solver/summary/verify.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/summary/histogram.h"
#include "solver/summary/slices.h"

static int verify_slices(const struct cal_slices *slices, struct cal_range range,
                         struct cal_error *err)
{
    struct cal_range hull = slices->unsliced;
    for (size_t i = 0; i < cal_slicing_count(slices->slicing); i++) {
        struct cal_range slice = {slices->min[i], slices->max[i]};
        bool unseen = slice.min == INFINITY && slice.max == -INFINITY;
        int rc = unseen ? 0 : cal_range_make(slice.min, slice.max, &slice, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "slice %zu", i);
        hull = cal_range_hull(hull, slice);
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
    for (uint32_t i = 0; i < bins.n; i++)
        tally->count = CAL_MIN(tally->count + bins.counts[i], (uint64_t)INT64_MAX);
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
