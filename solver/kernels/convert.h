/* convert.h: the kernels that quantize and dequantize.
 * Quantizing must give the result of dividing by the scale, which is slow, and beside a tie a
 * product with the reciprocal may round the other way. So long rows of bytes multiply by two
 * numbers that bracket the reciprocal. Where both products round alike, so does the quotient
 * between them, and only the rest are divided. */
#ifndef CAL_CONVERT_H
#define CAL_CONVERT_H

#include "solver/kernels/convert_lanes.h"

enum { CONVERT_AHEAD = 4096 }; /* bytes; what the processor prefetches alone leaves memory idle */

enum { BRACKET_VECTORS = 4, BRACKET_LANES = BRACKET_VECTORS * CAL_LANES };

/* Quantizes to bytes as many whole groups of vectors as `length` holds, and says how far it got. */
CAL_INLINE size_t quantize_bracketed(struct form form, const char *from, char *to, size_t length,
                                     const struct pairs *pairs, const struct bounds *bounds)
{
    cal_vec scale = pairs->scale;
    if (length < BRACKET_LANES || scale[0] < 0x1p-100F || scale[0] > 0x1p100F)
        return 0;
    /* A factor, its product and the quotient each err by 2^-24 at most. For an f64 type the
     * quotient hardly does, but the scale and the value do. */
    float margin = form.wide ? 0x1p-21F : 0x1p-22F;
    cal_vec low = (1 - margin) / scale, high = (1 + margin) / scale;
    cal_vec shift = pairs->zero_point + CAL_ROUNDER;
    size_t size = cal_dtype_size(form.dtype), at = 0;
    for (; at + BRACKET_LANES <= length; at += BRACKET_LANES) {
        cal_prefetch(from + at * size, CONVERT_AHEAD, BRACKET_LANES * size);
        cal_ints differ = {0}, stored[BRACKET_VECTORS];
#pragma GCC unroll 4
        for (size_t v = 0; v < BRACKET_VECTORS; v++) {
            cal_vec reals = load_reals(form, from + (at + v * CAL_LANES) * size);
            cal_vec rounded = cal_vec_multiply_add(reals, low, shift);
            differ |= (cal_ints)rounded ^ (cal_ints)cal_vec_multiply_add(reals, high, shift);
            stored[v] = (cal_ints)saturate_rounded(rounded, bounds);
        }
        /* Sums that differ in sign alone are far out of range, so that bit may be lost. */
        if (__builtin_expect(!cal_mask_lanes(cal_ints_less((cal_ints){0}, differ & INT32_MAX)),
                             true)) {
            cal_ints_store_8_of_four(to + at, stored);
        } else {
#pragma GCC unroll 1
            for (size_t i = at; i < at + BRACKET_LANES; i += CAL_LANES)
                convert_lanes(form, from + i * size, to + i, pairs, bounds);
        }
    }
    return at;
}

/* A row's last vector may reach into the next rows, which are then written again. Only at the
 * end of all rows does it go through a copy. */
CAL_INLINE void convert_rows(struct form form, const struct cal_conversion *conversion)
{
    const struct cal_conversion c = *conversion; /* a copy, which no store can alias */
    const struct bounds bounds = {cal_vec_splat((float)c.min), cal_vec_splat((float)c.max),
                                  splat_double(c.min), splat_double(c.max)};
    size_t from_size = form.quantizes ? cal_dtype_size(form.dtype) : form.size;
    size_t to_size = form.quantizes ? form.size : cal_dtype_size(form.dtype);
    size_t n = c.length * c.n_rows, whole = n < CAL_LANES ? 0 : n - CAL_LANES + 1;
    for (size_t start = 0, pair = 0; start < n; start += c.length, pair += c.row_step) {
        struct pairs pairs;
        load_pairs(form, &c, pair, &pairs);
        size_t at = start;
        if (form.quantizes && form.size == 1 && form.rounding != CAL_ROUND_TRUNC && !form.by_column)
            at += quantize_bracketed(form, c.from + at * from_size, c.to + at, c.length, &pairs,
                                     &bounds);
        for (; at < start + c.length; at += CAL_LANES) {
            if (form.by_column)
                load_pairs(form, &c, pair + at - start, &pairs);
            const char *from = c.from + at * from_size;
            if (__builtin_expect(at < whole, true)) {
                cal_prefetch(from, CONVERT_AHEAD, CAL_LANES * from_size);
                convert_lanes(form, from, c.to + at * to_size, &pairs, &bounds);
            } else {
                cal_vec in[2] = {0}, out[2];
                memcpy(in, from, (n - at) * from_size);
                convert_lanes(form, in, out, &pairs, &bounds);
                memcpy(c.to + at * to_size, out, (n - at) * to_size);
            }
        }
    }
}

CAL_INLINE void convert_as(struct form form, const struct cal_conversion *c)
{
    struct form by_column = form;
    by_column.by_column = true;
    if (c->by_column)
        convert_rows(by_column, c);
    else
        convert_rows(form, c);
}

/* The usual conversion, to or from bytes with ties to even, has loops of its own. */
CAL_INLINE struct form usual_form(struct form form, enum cal_dtype expressed)
{
    form.size = 1;
    form.rounding = CAL_ROUND_EVEN;
    form.expressed = expressed;
    return form;
}

CAL_INLINE void convert(enum cal_dtype dtype, bool quantizes, const struct cal_conversion *c)
{
    struct form form = {.quantizes = quantizes,
                        .is_signed = c->is_signed,
                        .dtype = dtype,
                        .expressed = c->expressed,
                        .size = c->size,
                        .rounding = c->rounding};
    struct form wide = form;
    wide.wide = true;
    bool is_usual = form.size == 1 && form.rounding == CAL_ROUND_EVEN;
    if (c->wide)
        convert_as(wide, c);
    else if (is_usual && !rounds_to_halves(form))
        convert_as(usual_form(form, CAL_F32), c);
    else if (is_usual && dtype == CAL_F32 && form.expressed == CAL_F16)
        convert_as(usual_form(form, CAL_F16), c);
    else if (is_usual && dtype == CAL_F32)
        convert_as(usual_form(form, CAL_BF16), c);
    else
        convert_as(form, c);
}

static void quantize(const struct cal_conversion *c)
{
    CAL_FOR_DTYPE(c->dtype, convert, true, c);
}

static void dequantize(const struct cal_conversion *c)
{
    CAL_FOR_DTYPE(c->dtype, convert, false, c);
}

#endif
