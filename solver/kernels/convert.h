/* convert.h: the kernels that quantize and dequantize.
 * Quantizing must give the result of dividing by the scale, which is slow, and beside a tie a
 * product with the reciprocal may round the other way. So long rows of bytes multiply by two
 * numbers that bracket the reciprocal. Where both products round alike, so does the quotient
 * between them, and only the rest are divided. */
#ifndef CAL_CONVERT_H
#define CAL_CONVERT_H

#include "solver/kernels/load.h"

/* Floats from 2^23 to 2^24 are the integers, so adding this one rounds to even, and leaves the
 * result's two's complement in the low bits. */
#define CAL_ROUNDER 0x1.8p23F

enum { CONVERT_AHEAD = 4096 }; /* bytes; what the processor prefetches alone leaves memory idle */

/* The constants for which a loop is compiled. */
struct convert_form {
    bool quantizes;
    enum cal_dtype dtype;
    size_t size;
    enum cal_rounding rounding;
};

struct convert_limits {
    cal_vec min, max;
    cal_ints sign; /* the top bit of a signed integer, or 0 */
};

CAL_INLINE cal_vec clamp_lanes(cal_vec v, cal_vec min, cal_vec max)
{
    return cal_vec_min(cal_vec_at_least(v, min), max);
}

CAL_INLINE cal_ints saturate_rounded(cal_vec rounded, const struct convert_limits *limits)
{
    return (cal_ints)clamp_lanes(rounded, limits->min + CAL_ROUNDER, limits->max + CAL_ROUNDER);
}

CAL_INLINE cal_ints round_lanes(enum cal_rounding rounding, cal_vec steps, cal_vec zero_point,
                                const struct convert_limits *limits)
{
    if (rounding == CAL_ROUND_TRUNC)
        return __builtin_convertvector(clamp_lanes(steps + zero_point, limits->min, limits->max),
                                       cal_ints);
    if (rounding == CAL_ROUND_AWAY) {
        /* At this size a tie has its lowest bit clear, so setting that moves it away from 0, and
         * moves no other value onto or across a tie. */
        steps = clamp_lanes(steps, cal_vec_splat(-0x1p20F), cal_vec_splat(0x1p20F));
        steps = (cal_vec)((cal_bits)steps | 1);
    }
    return saturate_rounded(steps + CAL_ROUNDER + zero_point, limits);
}

/* Unlike a summary, a cast takes a double past float's range to infinity. */
CAL_INLINE cal_vec load_reals(enum cal_dtype dtype, const void *from)
{
    if (dtype != CAL_F64)
        return cal_vec_load(dtype, from);
    double wide __attribute__((vector_size(8 * CAL_LANES)));
    memcpy(&wide, from, sizeof wide);
    return __builtin_convertvector(wide, cal_vec);
}

CAL_INLINE void store_reals(enum cal_dtype dtype, void *to, cal_vec v)
{
    cal_bits bits = (cal_bits)v;
    if (dtype == CAL_F16)
        cal_vec_store_f16(to, v);
    else if (dtype == CAL_BF16)
        cal_ints_store_16(to, (cal_ints)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
    else
        memcpy(to, &v, sizeof v);
}

CAL_INLINE void convert_lanes(struct convert_form form, const void *from, void *to, cal_vec scale,
                              cal_vec zero_point, const struct convert_limits *limits)
{
    if (form.quantizes) {
        cal_vec steps = load_reals(form.dtype, from) / scale;
        cal_ints stored = round_lanes(form.rounding, steps, zero_point, limits);
        if (form.size == 1)
            cal_ints_store_8(to, stored);
        else
            cal_ints_store_16(to, stored);
    } else {
        cal_ints raw = form.size == 1 ? cal_ints_load_8(from)
                                      : (cal_ints)((cal_bits)cal_vec_load_bf16(from) >> 16);
        cal_vec stored = __builtin_convertvector((raw ^ limits->sign) - limits->sign, cal_vec);
        store_reals(form.dtype, to, (stored - zero_point) * scale);
    }
}

enum { BRACKET_VECTORS = 4, BRACKET_LANES = BRACKET_VECTORS * CAL_LANES };

/* Quantizes to bytes as many whole groups of vectors as `length` holds, and says how far it got. */
CAL_INLINE size_t quantize_bracketed(struct convert_form form, const char *from, char *to,
                                     size_t length, cal_vec scale, cal_vec zero_point,
                                     const struct convert_limits *limits)
{
    if (length < BRACKET_LANES || scale[0] < 0x1p-100F || scale[0] > 0x1p100F)
        return 0;
    /* A factor, its product and the quotient each err by 2^-24 at most. */
    cal_vec low = (1 - 0x1p-22F) / scale, high = (1 + 0x1p-22F) / scale;
    cal_vec shift = zero_point + CAL_ROUNDER;
    size_t size = cal_dtype_size(form.dtype), at = 0;
    for (; at + BRACKET_LANES <= length; at += BRACKET_LANES) {
        cal_prefetch(from + at * size, CONVERT_AHEAD, BRACKET_LANES * size);
        cal_ints differ = {0}, stored[BRACKET_VECTORS];
        for (size_t v = 0; v < BRACKET_VECTORS; v++) {
            cal_vec reals = load_reals(form.dtype, from + (at + v * CAL_LANES) * size);
            cal_vec rounded = cal_vec_multiply_add(reals, low, shift);
            differ |= (cal_ints)rounded ^ (cal_ints)cal_vec_multiply_add(reals, high, shift);
            stored[v] = saturate_rounded(rounded, limits);
        }
        /* Sums that differ in sign alone are far out of range, so that bit may be lost. */
        if (__builtin_expect(!cal_mask_lanes(cal_ints_less((cal_ints){0}, differ & INT32_MAX)),
                             true)) {
            for (size_t v = 0; v < BRACKET_VECTORS; v++)
                cal_ints_store_8(to + at + v * CAL_LANES, stored[v]);
        } else {
            for (size_t i = at; i < at + BRACKET_LANES; i += CAL_LANES)
                convert_lanes(form, from + i * size, to + i, scale, zero_point, limits);
        }
    }
    return at;
}

CAL_INLINE cal_vec load_parameters(bool by_column, const float *row, size_t column)
{
    return by_column ? cal_vec_load(CAL_F32, row + column) : cal_vec_splat(*row);
}

/* A row's last vector may reach into the next rows, which are then written again. Only at the
 * end of all rows does it go through a copy. */
CAL_INLINE void convert_rows(struct convert_form form, bool by_column,
                             const struct cal_conversion *conversion)
{
    const struct cal_conversion c = *conversion; /* a copy, which no store can alias */
    const struct convert_limits limits = {cal_vec_splat(c.min), cal_vec_splat(c.max),
                                          cal_ints_splat(c.is_signed << (8 * form.size - 1))};
    size_t from_size = form.quantizes ? cal_dtype_size(form.dtype) : form.size;
    size_t to_size = form.quantizes ? form.size : cal_dtype_size(form.dtype);
    size_t n = c.length * c.n_rows, whole = n < CAL_LANES ? 0 : n - CAL_LANES + 1;
    for (size_t start = 0, pair = 0; start < n; start += c.length, pair += c.row_step) {
        cal_vec scale = load_parameters(by_column, c.scales + pair, 0);
        cal_vec zero_point = load_parameters(by_column, c.zero_points + pair, 0);
        size_t at = start;
        if (form.quantizes && form.size == 1 && form.rounding != CAL_ROUND_TRUNC && !by_column)
            at += quantize_bracketed(form, c.from + at * from_size, c.to + at, c.length, scale,
                                     zero_point, &limits);
        for (; at < start + c.length; at += CAL_LANES) {
            if (by_column) {
                scale = load_parameters(true, c.scales + pair, at - start);
                zero_point = load_parameters(true, c.zero_points + pair, at - start);
            }
            const char *from = c.from + at * from_size;
            if (__builtin_expect(at < whole, true)) {
                cal_prefetch(from, CONVERT_AHEAD, CAL_LANES * from_size);
                convert_lanes(form, from, c.to + at * to_size, scale, zero_point, &limits);
            } else {
                cal_vec in[2] = {0}, out;
                memcpy(in, from, (n - at) * from_size);
                convert_lanes(form, in, &out, scale, zero_point, &limits);
                memcpy(c.to + at * to_size, &out, (n - at) * to_size);
            }
        }
    }
}

CAL_INLINE void convert_as(struct convert_form form, const struct cal_conversion *c)
{
    if (c->by_column)
        convert_rows(form, true, c);
    else
        convert_rows(form, false, c);
}

CAL_INLINE void quantize_from(enum cal_dtype dtype, const struct cal_conversion *c)
{
    if (c->size == 1 && c->rounding == CAL_ROUND_EVEN)
        convert_as((struct convert_form){true, dtype, 1, CAL_ROUND_EVEN}, c);
    else
        convert_as((struct convert_form){true, dtype, c->size, c->rounding}, c);
}

static void quantize(const struct cal_conversion *c)
{
    CAL_FOR_DTYPE(c->dtype, quantize_from, c)
}

static void dequantize(const struct cal_conversion *c)
{
    if (c->size == 1 && c->dtype == CAL_F32)
        convert_as((struct convert_form){.dtype = CAL_F32, .size = 1}, c);
    else
        convert_as((struct convert_form){.dtype = c->dtype, .size = c->size}, c);
}

#endif
