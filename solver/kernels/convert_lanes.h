/* convert_lanes.h: quantizing and dequantizing one vector of elements. */
#ifndef CAL_CONVERT_LANES_H
#define CAL_CONVERT_LANES_H

#include "solver/kernels/rounding.h"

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
    cal_doubles wide_scale[N_PARTS], wide_zero_point[N_PARTS];
};

CAL_INLINE void load_pairs(struct form form, const struct cal_conversion *c, size_t first,
                           struct pairs *out)
{
    size_t at = first * (form.wide ? sizeof(double) : sizeof(float));
    const void *scales = c->scales + at, *zero_points = c->zero_points + at;
    if (form.wide && form.by_column) {
        for (size_t part = 0; part < N_PARTS; part++) {
            memcpy(&out->wide_scale[part], (const char *)scales + part * sizeof(cal_doubles),
                   sizeof(cal_doubles));
            memcpy(&out->wide_zero_point[part],
                   (const char *)zero_points + part * sizeof(cal_doubles), sizeof(cal_doubles));
        }
    } else if (form.wide) {
        for (size_t part = 0; part < N_PARTS; part++) {
            out->wide_scale[part] = splat_double(*(const double *)scales);
            out->wide_zero_point[part] = splat_double(*(const double *)zero_points);
        }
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
        cal_wide_vec wide;
        memcpy(&wide, from, sizeof wide);
        return __builtin_convertvector(wide, cal_vec);
    }
    cal_vec v = cal_vec_load(form.dtype, from);
    if (!rounds_to_halves(form))
        return v;
    if (form.expressed == CAL_BF16) /* NaN is stored as -infinity is. The sum makes it quiet. */
        v = cal_vec_at_least(v + 0.0F, cal_vec_splat(-INFINITY));
    return round_to_halves(form.expressed, v);
}

CAL_INLINE void store_reals(enum cal_dtype dtype, void *to, cal_vec v)
{
    if (dtype == CAL_F16) {
        cal_vec_store_f16(to, v);
    } else if (dtype == CAL_BF16) {
        cal_bits_store(2, to, (cal_bits)round_to_halves(CAL_BF16, v) >> 16);
    } else if (dtype == CAL_F64) {
        cal_wide_vec wide = __builtin_convertvector(v, cal_wide_vec);
        memcpy(to, &wide, sizeof wide);
    } else {
        memcpy(to, &v, sizeof v);
    }
}

/* Stores a part's lanes as the narrower `type`. */
#define STORE_PART(to, part, v, type)                                          \
    do {                                                                       \
        CAL_PART(type) narrow = __builtin_convertvector(v, CAL_PART(type));    \
        memcpy((char *)(to) + (part) * sizeof narrow, &narrow, sizeof narrow); \
    } while (0)

CAL_INLINE void quantize_wide(struct form form, const char *from, void *to,
                              const struct pairs *pairs, const struct bounds *bounds)
{
    bool in_doubles = form.expressed == CAL_F64;
    cal_vec floats = load_reals(form, from);
#pragma GCC unroll 2
    for (size_t part = 0; part < N_PARTS; part++) {
        CAL_PART(float) some;
        memcpy(&some, (const char *)&floats + part * sizeof some, sizeof some);
        cal_doubles reals = __builtin_convertvector(some, cal_doubles);
        if (in_doubles && form.dtype == CAL_F64)
            memcpy(&reals, from + part * sizeof reals, sizeof reals);
        cal_longs stored = round_doubles(form.rounding, in_doubles, reals / pairs->wide_scale[part],
                                         pairs->wide_zero_point[part], bounds);
        if (form.size == 1)
            STORE_PART(to, part, stored, uint8_t);
        else if (form.size == 2)
            STORE_PART(to, part, stored, uint16_t);
        else
            STORE_PART(to, part, stored, uint32_t);
    }
}

/* With their sign extended, if they have one. */
CAL_INLINE cal_bits load_stored(struct form form, const void *from)
{
    uint32_t sign = (uint32_t)form.is_signed << (8 * form.size - 1);
    return (cal_bits_load(form.size, from) ^ sign) - sign;
}

CAL_INLINE bool may_exceed_int(struct form form)
{
    return form.size == 4 && !form.is_signed;
}

CAL_INLINE void dequantize_wide(struct form form, const void *from, void *to,
                                const struct pairs *pairs)
{
    cal_bits stored = load_stored(form, from);
#pragma GCC unroll 2
    for (size_t part = 0; part < N_PARTS; part++) {
        CAL_PART(uint32_t) some;
        memcpy(&some, (const char *)&stored + part * sizeof some, sizeof some);
        cal_doubles reals = may_exceed_int(form)
                                ? __builtin_convertvector(some, cal_doubles)
                                : __builtin_convertvector((CAL_PART(int32_t))some, cal_doubles);
        reals = (reals - pairs->wide_zero_point[part]) * pairs->wide_scale[part];
        if (form.dtype == CAL_F64)
            STORE_PART(to, part, reals, double);
        else
            STORE_PART(to, part, reals, float);
    }
}

CAL_INLINE void convert_lanes(struct form form, const void *from, void *to,
                              const struct pairs *pairs, const struct bounds *bounds)
{
    if (form.quantizes && form.wide) {
        quantize_wide(form, from, to, pairs, bounds);
    } else if (form.quantizes) {
        cal_vec steps = load_reals(form, from) / pairs->scale;
        cal_bits_store(form.size, to,
                       round_floats(form.rounding, steps, pairs->zero_point, bounds));
    } else if (form.wide) {
        dequantize_wide(form, from, to, pairs);
    } else {
        cal_bits stored = load_stored(form, from);
        cal_vec reals = may_exceed_int(form) ? __builtin_convertvector(stored, cal_vec)
                                             : __builtin_convertvector((cal_ints)stored, cal_vec);
        reals = (reals - pairs->zero_point) * pairs->scale;
        store_reals(form.dtype, to,
                    rounds_to_halves(form) ? round_to_halves(form.expressed, reals) : reals);
    }
}

#endif
