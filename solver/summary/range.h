/* range.h: the least and greatest finite value seen. */
#ifndef CAL_RANGE_H
#define CAL_RANGE_H

#include <math.h>

#include "solver/summary/public.h"

#define CAL_RANGE_EMPTY ((struct cal_range){INFINITY, -INFINITY})

static inline bool cal_range_is_empty(struct cal_range range)
{
    return range.min > range.max;
}

static inline struct cal_range cal_range_hull(struct cal_range a, struct cal_range b)
{
    return (struct cal_range){b.min < a.min ? b.min : a.min, b.max > a.max ? b.max : a.max};
}

/* Verifies ends that come from outside, rounds them to float and turns -0 into 0. Fails with
 * CAL_EINVALID if one is NaN, infinite or past float's range, or if min > max. */
int cal_range_make(double min, double max, struct cal_range *out, struct cal_error *err);

#endif
