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
    double wide_min, wide_max;
};

CAL_INLINE cal_vec clamp_lanes(cal_vec v, cal_vec min, cal_vec max)
{
    return cal_vec_min(cal_vec_at_least(v, min), max);
}

CAL_INLINE cal_bits saturate_rounded(cal_vec rounded, const struct bounds *bounds)
{
    return (cal_bits)clamp_lanes(rounded, bounds->min + CAL_ROUNDER, bounds->max + CAL_ROUNDER);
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
    return saturate_rounded(steps + CAL_ROUNDER + zero_point, bounds);
}

/* As a float, an integer's distance from a bound keeps its sign. NaN counts as below. */
CAL_INLINE cal_bits saturate_doubles(const cal_doubles *integers, const struct bounds *bounds)
{
    cal_vec above = __builtin_convertvector(*integers - bounds->wide_min, cal_vec);
    cal_vec below = __builtin_convertvector(bounds->wide_max - *integers, cal_vec);
    cal_vec low_bits =
        (cal_vec) __builtin_convertvector((cal_longs)(*integers + CAL_WIDE_ROUNDER), cal_bits);
    cal_vec min = (cal_vec)((uint32_t)(int64_t)bounds->wide_min + (cal_bits){0});
    cal_vec max = (cal_vec)((uint32_t)(int64_t)bounds->wide_max + (cal_bits){0});
    cal_mask too_high = cal_ints_less((cal_ints)below, (cal_ints){0});
    cal_mask too_low =
        cal_ints_less((cal_ints)cal_vec_at_least(above, cal_vec_splat(-1)), (cal_ints){0});
    return (cal_bits)cal_vec_select(too_low, min, cal_vec_select(too_high, max, low_bits));
}

CAL_INLINE void round_to_floats(cal_doubles *v)
{
    *v = __builtin_convertvector(__builtin_convertvector(*v, cal_vec), cal_doubles);
}

/* Unless `exact`, the steps are rounded to floats, and so is what truncation adds up. Values past
 * 2^51 come out inexact, and saturate all the same. */
CAL_INLINE cal_bits round_doubles(enum cal_rounding rounding, bool exact,
                                  const cal_doubles *quotient, const cal_doubles *zero_point,
                                  const struct bounds *bounds)
{
    const uint64_t sign = UINT64_C(1) << 63;
    cal_doubles steps = *quotient, shift = *zero_point;
    if (!exact)
        round_to_floats(&steps);
    if (rounding == CAL_ROUND_TRUNC) {
        if (!exact)
            round_to_floats(&shift);
        steps += shift;
        if (!exact)
            round_to_floats(&steps);
        /* Where the magnitude was rounded up, the integer before it is one bit pattern lower. */
        cal_doubles magnitude = (cal_doubles)((cal_longs)steps & ~sign);
        cal_doubles nearest = magnitude + CAL_WIDE_ROUNDER;
        cal_longs went_up = (cal_longs)(magnitude - (nearest - CAL_WIDE_ROUNDER)) >> 63;
        cal_doubles whole = (cal_doubles)((cal_longs)nearest - went_up) - CAL_WIDE_ROUNDER;
        steps = (cal_doubles)((cal_longs)whole ^ ((cal_longs)steps & sign));
    } else {
        /* As for floats, but infinity, whose exponent carries into the sign, must stay. */
        if (rounding == CAL_ROUND_AWAY)
            steps = (cal_doubles)((cal_longs)steps |
                                  ~(((cal_longs)steps & ~sign) + (UINT64_C(1) << 52)) >> 63);
        steps = steps + CAL_WIDE_ROUNDER - CAL_WIDE_ROUNDER + shift;
    }
    return saturate_doubles(&steps, bounds);
}

/* No lane may be NaN. */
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
