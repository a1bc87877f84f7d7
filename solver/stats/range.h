/* range.h: the least and greatest finite value seen. */
#ifndef CAL_RANGE_H
#define CAL_RANGE_H

#include <math.h>
#include <string.h>

#include "solver/base/array.h"
#include "solver/stats/public.h"

#define CAL_RANGE_EMPTY ((struct cal_range){INFINITY, -INFINITY})

static inline bool cal_range_is_empty(struct cal_range range)
{
    return range.min > range.max;
}

/* An integer that sorts as `value` does. Floats themselves compare denormals as 0 on a thread
 * whose host has set flush-to-zero. */
static inline int32_t cal_float_order(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

static inline struct cal_range cal_range_hull(struct cal_range a, struct cal_range b)
{
    return (struct cal_range){cal_float_order(b.min) < cal_float_order(a.min) ? b.min : a.min,
                              cal_float_order(b.max) > cal_float_order(a.max) ? b.max : a.max};
}

/* Moves both ends into `bounds`, unless either range is empty. */
static inline struct cal_range cal_range_clamp(struct cal_range range, struct cal_range bounds)
{
    if (cal_range_is_empty(range) || cal_range_is_empty(bounds))
        return range;
    return (struct cal_range){CAL_MIN(CAL_MAX(range.min, bounds.min), bounds.max),
                              CAL_MIN(CAL_MAX(range.max, bounds.min), bounds.max)};
}

/* Verifies ends that come from outside, rounds them to float and turns -0 into 0. Fails with
 * CAL_EINVALID if one is NaN, infinite or past float's range, or if min > max. */
int cal_range_make(double min, double max, struct cal_range *out, struct cal_error *err);

/* The greatest magnitude; 0 for an empty range. */
static inline double cal_range_peak(struct cal_range range)
{
    float peak = -range.min > range.max ? -range.min : range.max;
    return peak > 0 ? peak : 0;
}

#endif
