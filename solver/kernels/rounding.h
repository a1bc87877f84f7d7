/* rounding.h: from a number of steps to the stored integer, and between the types of reals.
 * Floats serve for storage of up to 16 bits. Doubles serve for the rest, and for f64 types. */
#ifndef CAL_ROUNDING_H
#define CAL_ROUNDING_H

#include "solver/kernels/load.h"

/* Floats from 2^23 to 2^24 are the integers, so adding this one rounds to even, and leaves the
 * result's two's complement in the low bits. Likewise for doubles. */
#define CAL_ROUNDER 0x1.8p23F
#define CAL_WIDE_ROUNDER 0x1.8p52

struct bounds {
    cal_vec min, max;
    cal_doubles wide_min, wide_max;
};

CAL_INLINE cal_vec clamp_lanes(cal_vec v, cal_vec min, cal_vec max)
{
    return cal_vec_min(cal_vec_at_least(v, min), max);
}

CAL_INLINE cal_bits round_floats(enum cal_rounding rounding, cal_vec steps, cal_vec zero_point,
                                 const struct bounds *bounds)
{
    if (rounding == CAL_ROUND_TRUNC)
        return (cal_bits) __builtin_convertvector(
            clamp_lanes(steps + zero_point, bounds->min, bounds->max), cal_ints);
    if (rounding == CAL_ROUND_AWAY) {
        /* At this size a tie has its lowest bit clear, so setting that moves it away from 0, and
         * moves no other value onto or across a tie. */
        steps = clamp_lanes(steps, cal_vec_splat(-0x1p20F), cal_vec_splat(0x1p20F));
        steps = (cal_vec)((cal_bits)steps | 1);
    }
    return (cal_bits)clamp_lanes(steps + CAL_ROUNDER + zero_point, bounds->min + CAL_ROUNDER,
                                 bounds->max + CAL_ROUNDER);
}

CAL_INLINE cal_doubles splat_double(double value)
{
    return value - (cal_doubles){0};
}

/* Rounds to floats, unless the type's arithmetic is `in_doubles`. */
CAL_INLINE cal_doubles in_precision(bool in_doubles, cal_doubles v)
{
    return in_doubles
               ? v
               : __builtin_convertvector(__builtin_convertvector(v, CAL_PART(float)), cal_doubles);
}

CAL_INLINE cal_doubles truncate_doubles(cal_doubles v)
{
    cal_longs sign = (cal_longs)v & UINT64_C(1) << 63;
    cal_doubles magnitude = (cal_doubles)((cal_longs)v ^ sign),
                nearest = magnitude + CAL_WIDE_ROUNDER;
    /* Where that rounded up, the integer before it is one bit pattern lower. */
    cal_longs went_up = (cal_longs)(magnitude - (nearest - CAL_WIDE_ROUNDER)) >> 63;
    cal_doubles whole = (cal_doubles)((cal_longs)nearest - went_up) - CAL_WIDE_ROUNDER;
    return (cal_doubles)((cal_longs)whole | sign);
}

/* As `round_floats`. */
CAL_INLINE cal_longs round_doubles(enum cal_rounding rounding, bool in_doubles, cal_doubles steps,
                                   cal_doubles zero_point, const struct bounds *bounds)
{
    cal_doubles min = bounds->wide_min, max = bounds->wide_max;
    steps = in_precision(in_doubles, steps);
    if (rounding == CAL_ROUND_TRUNC) {
        cal_doubles sum = in_precision(in_doubles, steps + in_precision(in_doubles, zero_point));
        return (cal_longs)(truncate_doubles(cal_doubles_clamp(sum, min, max)) + CAL_WIDE_ROUNDER);
    }
    steps = cal_doubles_clamp(steps, min - zero_point, max - zero_point);
    if (rounding == CAL_ROUND_AWAY)
        steps = (cal_doubles)((cal_longs)steps | 1);
    return (cal_longs)(steps + CAL_WIDE_ROUNDER + zero_point);
}

/* For bf16 no lane may be NaN, whose bits could carry into the sign. */
CAL_INLINE cal_vec round_to_halves(enum cal_dtype dtype, cal_vec v)
{
    cal_bits bits = (cal_bits)v;
    if (dtype == CAL_BF16)
        return (cal_vec)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    uint16_t halves[CAL_LANES];
    cal_vec_store_f16(halves, v);
    return cal_vec_load_f16(halves);
}

#endif
