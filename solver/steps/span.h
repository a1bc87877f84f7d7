/* span.h: a stretch of training steps. */
#ifndef CAL_SPAN_H
#define CAL_SPAN_H

#include <stdbool.h>
#include <stdint.h>

/* Both ends are included. Data without a step has the empty span. */
struct cal_span {
    int64_t first, last;
};

#define CAL_SPAN_EMPTY ((struct cal_span){INT64_MAX, -1})

/* The span of one step; a negative step is none. */
static inline struct cal_span cal_span_of(int64_t step)
{
    return step < 0 ? CAL_SPAN_EMPTY : (struct cal_span){step, step};
}

static inline bool cal_span_is_empty(struct cal_span span)
{
    return span.first > span.last;
}

static inline bool cal_span_overlaps(struct cal_span a, struct cal_span b)
{
    return !cal_span_is_empty(a) && !cal_span_is_empty(b) && a.first <= b.last && b.first <= a.last;
}

static inline bool cal_span_holds(struct cal_span outer, struct cal_span inner)
{
    if (cal_span_is_empty(inner))
        return cal_span_is_empty(outer);
    return outer.first <= inner.first && inner.last <= outer.last;
}

static inline struct cal_span cal_span_hull(struct cal_span a, struct cal_span b)
{
    return (struct cal_span){a.first < b.first ? a.first : b.first,
                             a.last > b.last ? a.last : b.last};
}

#endif
