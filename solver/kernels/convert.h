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

/* Factors below and above a scale's reciprocal, and what is added to the products to round them. */
struct bracket {
    cal_vec low, high, shift;
    cal_ints min, max; /* the bits of the rounded bounds */
};

/* Fails, and stores nothing, unless both products round alike. They never do where a sum is finite
 * and below 2^23, so the bits of the sums that are left may be clamped as integers. */
CAL_INLINE bool quantize_group(struct form form, bool expects_nan, const char *from, char *to,
                               const struct bracket *bracket)
{
    cal_ints agree = cal_ints_splat(-1), rounded[BRACKET_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < BRACKET_VECTORS; v++) {
        cal_vec reals = load_reals(form, from + v * CAL_LANES * cal_dtype_size(form.dtype));
        if (expects_nan)
            reals = cal_vec_at_least(reals, cal_vec_splat(-INFINITY));
        cal_vec sum = cal_vec_multiply_add(reals, bracket->low, bracket->shift);
        agree &= sum == cal_vec_multiply_add(reals, bracket->high, bracket->shift);
        rounded[v] = (cal_ints)sum;
    }
    if (__builtin_expect(!cal_mask_all(cal_ints_less(agree, (cal_ints){0})), false))
        return false;
    cal_ints_store_8_clamped(to, rounded, bracket->min, bracket->max);
    return true;
}

/* Quantizes groups from `at` on until one fails or none is left, and says how far it got. */
CAL_INLINE size_t quantize_groups(struct form form, bool expects_nan, const char *from, char *to,
                                  size_t at, size_t end, const struct bracket *bracket)
{
    size_t size = cal_dtype_size(form.dtype);
    for (; at < end; at += BRACKET_LANES) {
        cal_prefetch(from + at * size, CONVERT_AHEAD, BRACKET_LANES * size);
        if (!quantize_group(form, expects_nan, from + at * size, to + at, bracket))
            break;
    }
    return at;
}

/* Quantizes to bytes as many whole groups of vectors as `length` holds, and says how far it got.
 * NaN fails a group unless it is expected, which costs time. So it is only once it has been seen.
 */
CAL_INLINE size_t quantize_bracketed(struct form form, const char *from, char *to, size_t length,
                                     const struct pairs *pairs, const struct bounds *bounds,
                                     bool *seen_nan)
{
    cal_vec scale = pairs->scale;
    if (length < BRACKET_LANES || scale[0] < 0x1p-100F || scale[0] > 0x1p100F)
        return 0;
    /* A factor, its product and the quotient each err by 2^-24 at most. For an f64 type the
     * quotient hardly does, but the scale and the value do. */
    float margin = form.wide ? 0x1p-21F : 0x1p-22F;
    const struct bracket bracket = {
        (1 - margin) / scale, (1 + margin) / scale, pairs->zero_point + CAL_ROUNDER,
        (cal_ints)(bounds->min + CAL_ROUNDER), (cal_ints)(bounds->max + CAL_ROUNDER)};
    size_t size = cal_dtype_size(form.dtype), end = length - length % BRACKET_LANES;
    for (size_t at = 0;;) {
        at = *seen_nan ? quantize_groups(form, true, from, to, at, end, &bracket)
                       : quantize_groups(form, false, from, to, at, end, &bracket);
        if (__builtin_expect(at == end, true))
            return end;
#pragma GCC unroll 1
        for (size_t v = 0; v < BRACKET_VECTORS; v++, at += CAL_LANES) {
            *seen_nan |= cal_vec_has_nan(load_reals(form, from + at * size));
            convert_lanes(form, from + at * size, to + at, pairs, bounds);
        }
    }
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
    bool seen_nan = false;
    for (size_t start = 0, pair = 0; start < n; start += c.length, pair += c.row_step) {
        struct pairs pairs;
        load_pairs(form, &c, pair, &pairs);
        size_t at = start;
        if (form.quantizes && form.size == 1 && form.rounding != CAL_ROUND_TRUNC && !form.by_column)
            at += quantize_bracketed(form, c.from + at * from_size, c.to + at, c.length, &pairs,
                                     &bounds, &seen_nan);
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
