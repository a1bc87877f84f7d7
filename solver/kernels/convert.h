/* convert.h: the kernels that quantize and dequantize.
 * Quantizing must give the result of dividing by the scale, which is slow, and beside a tie a
 * product with the reciprocal may round the other way. So long rows of bytes multiply by two
 * numbers that bracket the reciprocal. Where both products round alike, so does the quotient
 * between them, and only the rest are divided. */
#ifndef CAL_CONVERT_H
#define CAL_CONVERT_H

#include "solver/kernels/rounding.h"

enum { CONVERT_AHEAD = 4096 }; /* bytes; what the processor prefetches alone leaves memory idle */

/* A loop is compiled for those of these that are constants. */
struct form {
    bool quantizes, wide, by_column, is_signed;
    enum cal_dtype dtype, expressed;
    size_t size;
    enum cal_rounding rounding;
};

/* A scale and a zero point for each lane: the wide ones if the form is wide. */
struct pairs {
    cal_vec scale, zero_point;
    cal_doubles wide_scale, wide_zero_point;
};

CAL_INLINE void load_pairs(struct form form, const struct cal_conversion *c, size_t first,
                           struct pairs *out)
{
    size_t at = first * (form.wide ? sizeof(double) : sizeof(float));
    const void *scales = c->scales + at, *zero_points = c->zero_points + at;
    if (form.wide && form.by_column) {
        memcpy(&out->wide_scale, scales, sizeof out->wide_scale);
        memcpy(&out->wide_zero_point, zero_points, sizeof out->wide_zero_point);
    } else if (form.wide) {
        out->wide_scale = *(const double *)scales - (cal_doubles){0};
        out->wide_zero_point = *(const double *)zero_points - (cal_doubles){0};
        out->scale = cal_vec_splat((float)*(const double *)scales);
        out->zero_point = cal_vec_splat((float)*(const double *)zero_points);
    } else if (form.by_column) {
        out->scale = cal_vec_load(CAL_F32, scales);
        out->zero_point = cal_vec_load(CAL_F32, zero_points);
    } else {
        out->scale = cal_vec_splat(*(const float *)scales);
        out->zero_point = cal_vec_splat(*(const float *)zero_points);
    }
}

CAL_INLINE bool rounds_to_halves(struct form form)
{
    return cal_dtype_size(form.expressed) == 2 && form.expressed != form.dtype;
}

/* Unlike a summary, a cast takes a double past float's range to infinity. */
CAL_INLINE cal_vec load_reals(struct form form, const void *from)
{
    if (form.dtype == CAL_F64) {
        cal_doubles wide;
        memcpy(&wide, from, sizeof wide);
        return __builtin_convertvector(wide, cal_vec);
    }
    cal_vec v = cal_vec_load(form.dtype, from);
    if (!rounds_to_halves(form))
        return v;
    /* NaN is stored as -infinity is. The sum makes it quiet. */
    return round_to_halves(form.expressed, cal_vec_at_least(v + 0.0F, cal_vec_splat(-INFINITY)));
}

CAL_INLINE void store_reals(enum cal_dtype dtype, void *to, cal_vec v)
{
    if (dtype == CAL_F16) {
        cal_vec_store_f16(to, v);
    } else if (dtype == CAL_BF16) {
        cal_bits_store(2, to, (cal_bits)round_to_halves(CAL_BF16, v) >> 16);
    } else if (dtype == CAL_F64) {
        cal_doubles wide = __builtin_convertvector(v, cal_doubles);
        memcpy(to, &wide, sizeof wide);
    } else {
        memcpy(to, &v, sizeof v);
    }
}

CAL_INLINE cal_bits quantize_lanes(struct form form, const void *from, const struct pairs *pairs,
                                   const struct bounds *bounds)
{
    if (!form.wide)
        return round_floats(form.rounding, load_reals(form, from) / pairs->scale, pairs->zero_point,
                            bounds);
    bool exact = form.expressed == CAL_F64;
    cal_doubles steps;
    if (exact && form.dtype == CAL_F64)
        memcpy(&steps, from, sizeof steps);
    else
        steps = __builtin_convertvector(load_reals(form, from), cal_doubles);
    steps /= pairs->wide_scale;
    return round_doubles(form.rounding, exact, &steps, &pairs->wide_zero_point, bounds);
}

CAL_INLINE void dequantize_lanes(struct form form, const void *from, void *to,
                                 const struct pairs *pairs)
{
    uint32_t sign = (uint32_t)form.is_signed << (8 * form.size - 1);
    cal_bits stored = (cal_bits_load(form.size, from) ^ sign) - sign;
    bool fits_int = form.size < 4 || form.is_signed;
    if (form.wide) {
        cal_doubles reals = fits_int ? __builtin_convertvector((cal_ints)stored, cal_doubles)
                                     : __builtin_convertvector(stored, cal_doubles);
        reals = (reals - pairs->wide_zero_point) * pairs->wide_scale;
        if (form.dtype == CAL_F64)
            memcpy(to, &reals, sizeof reals);
        else
            store_reals(CAL_F32, to, __builtin_convertvector(reals, cal_vec));
        return;
    }
    cal_vec reals = fits_int ? __builtin_convertvector((cal_ints)stored, cal_vec)
                             : __builtin_convertvector(stored, cal_vec);
    reals = (reals - pairs->zero_point) * pairs->scale;
    store_reals(form.dtype, to,
                rounds_to_halves(form) ? round_to_halves(form.expressed, reals) : reals);
}

CAL_INLINE void convert_lanes(struct form form, const void *from, void *to,
                              const struct pairs *pairs, const struct bounds *bounds)
{
    if (form.quantizes)
        cal_bits_store(form.size, to, quantize_lanes(form, from, pairs, bounds));
    else
        dequantize_lanes(form, from, to, pairs);
}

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
        cal_ints differ = {0};
        cal_bits stored[BRACKET_VECTORS];
#pragma GCC unroll 4
        for (size_t v = 0; v < BRACKET_VECTORS; v++) {
            cal_vec reals = load_reals(form, from + (at + v * CAL_LANES) * size);
            cal_vec rounded = cal_vec_multiply_add(reals, low, shift);
            differ |= (cal_ints)rounded ^ (cal_ints)cal_vec_multiply_add(reals, high, shift);
            stored[v] = saturate_rounded(rounded, bounds);
        }
        /* Sums that differ in sign alone are far out of range, so that bit may be lost. */
        if (__builtin_expect(!cal_mask_lanes(cal_ints_less((cal_ints){0}, differ & INT32_MAX)),
                             true)) {
            for (size_t v = 0; v < BRACKET_VECTORS; v++)
                cal_bits_store(1, to + at + v * CAL_LANES, stored[v]);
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
    const struct bounds bounds = {cal_vec_splat((float)c.min), cal_vec_splat((float)c.max), c.min,
                                  c.max};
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
