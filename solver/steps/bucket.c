#include "solver/steps/bucket.h"

enum { WIDTHS_BEHIND = 4, MAX_LEVEL = 63 };

struct cal_span cal_bucket_of(struct cal_span span, int64_t highest)
{
    if (cal_span_is_empty(span))
        return CAL_SPAN_EMPTY;
    int level = 0;
    while (span.first >> level != span.last >> level)
        level++;
    while (level < MAX_LEVEL && highest > span.first &&
           (highest >> (level + 1)) - (span.first >> (level + 1)) >= WIDTHS_BEHIND)
        level++;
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
