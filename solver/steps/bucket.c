#include "solver/steps/bucket.h"

#include "solver/base/array.h"

enum { WIDTHS_BEHIND = 4 };

static int bit_length(int64_t number)
{
    return number > 0 ? 64 - __builtin_clzll((uint64_t)number) : 0;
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
