#include "solver/steps/bucket.h"

#include "solver/base/array.h"

enum { WIDTHS_BEHIND = 4, HARMLESS_LEAP = 16 };

static int bit_length(int64_t number)
{
    return number > 0 ? 64 - __builtin_clzll((uint64_t)number) : 0;
}

void cal_extent_add(struct cal_extent *extent, struct cal_span steps)
{
    if (steps.last != extent->steps.last)
        extent->second = CAL_MAX(extent->second, CAL_MIN(steps.last, extent->steps.last));
    extent->steps = cal_span_hull(extent->steps, steps);
}

int64_t cal_extent_highest(struct cal_extent extent)
{
    if (extent.second < 0)
        return extent.steps.last;
    int64_t leap = extent.steps.last - extent.second, before = extent.second - extent.steps.first;
    return leap > CAL_MAX(HARMLESS_LEAP, before / 2) ? extent.second : extent.steps.last;
}

struct cal_span cal_bucket_of(struct cal_span span, int64_t highest)
{
    if (cal_span_is_empty(span))
        return CAL_SPAN_EMPTY;
    /* Up to this level the span is surely far enough behind, and two further it surely is not. */
    int level = bit_length((highest - span.first) / (2 * WIDTHS_BEHIND));
    while ((highest >> (level + 1)) - (span.first >> (level + 1)) >= WIDTHS_BEHIND)
        level++;
    level = CAL_MAX(level, bit_length(span.first ^ span.last));
    int64_t low_bits = (int64_t)((UINT64_C(1) << level) - 1);
    return (struct cal_span){span.first & ~low_bits, span.first | low_bits};
}

int cal_bucket_compare(struct cal_span a, struct cal_span b)
{
    if (cal_span_is_empty(a) || cal_span_is_empty(b))
        return cal_span_is_empty(b) - cal_span_is_empty(a);
    if (a.last != b.last)
        return a.last > b.last ? -1 : 1;
    return (a.first < b.first) - (a.first > b.first);
}
