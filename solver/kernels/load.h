/* load.h: elements of any type as float lanes, and other helpers built on the vocabulary. */
#ifndef CAL_LOAD_H
#define CAL_LOAD_H

#include "solver/kernels/vec.h"

enum { CAL_INFINITY_BITS = 0x7F800000 };

/* Calls `function` with `dtype` as a constant before the other arguments. */
#define CAL_FOR_DTYPE(dtype, function, ...)                  \
    ((dtype) == CAL_F32    ? function(CAL_F32, __VA_ARGS__)  \
     : (dtype) == CAL_F16  ? function(CAL_F16, __VA_ARGS__)  \
     : (dtype) == CAL_BF16 ? function(CAL_BF16, __VA_ARGS__) \
                           : function(CAL_F64, __VA_ARGS__))

CAL_INLINE cal_vec cal_vec_splat(float value)
{
    return value - (cal_vec){0};
}

CAL_INLINE cal_ints cal_ints_splat(int32_t value)
{
    return value + (cal_ints){0};
}

/* 0, 1, 2 and so on. */
CAL_INLINE cal_ints cal_ints_iota(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    cal_ints iota;
    memcpy(&iota, numbers, sizeof iota);
    return iota;
}

/* The bits of |v|, which sort as |v| does, with NaN above infinity. */
CAL_INLINE cal_ints cal_vec_magnitude(cal_vec v)
{
    return (cal_ints)v & INT32_MAX;
}

CAL_INLINE cal_mask cal_vec_is_finite(cal_vec v)
{
    return cal_ints_less(cal_vec_magnitude(v), cal_ints_splat(CAL_INFINITY_BITS));
}

CAL_INLINE bool cal_mask_all(cal_mask mask)
{
    return cal_mask_lanes(mask) == (1U << CAL_LANES) - 1;
}

CAL_INLINE bool cal_vec_all_finite(cal_vec v)
{
    return cal_mask_all(cal_vec_is_finite(v));
}

CAL_INLINE bool cal_vec_has_nan(cal_vec v)
{
    return cal_mask_lanes(cal_ints_less(cal_ints_splat(CAL_INFINITY_BITS), cal_vec_magnitude(v)));
}

/* It takes two registers, so compilers keep it in memory across a call or a branch. */
typedef double cal_wide_vec __attribute__((vector_size(8 * CAL_LANES)));

CAL_INLINE cal_vec cal_vec_load_f64(const void *from)
{
    cal_wide_vec wide;
    memcpy(&wide, from, sizeof wide);
    cal_vec v = __builtin_convertvector(wide, cal_vec);
    if (cal_vec_all_finite(v))
        return v;
    /* A finite double past float's range has become infinite; its nearest finite float lies one
     * step below. Times 0, only a finite double stays finite. */
    cal_mask was_finite = cal_vec_is_finite(__builtin_convertvector(wide * 0.0, cal_vec));
    cal_vec below = cal_vec_select(cal_vec_is_finite(v), v, (cal_vec)((cal_bits)v - 1));
    return cal_vec_select(was_finite, below, v);
}

CAL_INLINE cal_vec cal_vec_load(enum cal_dtype dtype, const void *from)
{
    if (dtype == CAL_F16)
        return cal_vec_load_f16(from);
    if (dtype == CAL_BF16)
        return cal_vec_load_bf16(from);
    if (dtype == CAL_F64)
        return cal_vec_load_f64(from);
    cal_vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* Reads `n` elements, at most CAL_LANES. The other lanes are 0. */
CAL_INLINE cal_vec cal_vec_load_first(enum cal_dtype dtype, const void *from, size_t n)
{
    if (n == CAL_LANES)
        return cal_vec_load(dtype, from);
    size_t size = n * cal_dtype_size(dtype);
    if (dtype != CAL_F64) {
        cal_vec raw = cal_vec_load_bytes(from, size);
        return cal_vec_load(dtype, &raw);
    }
    size_t low = size < sizeof(cal_vec) ? size : sizeof(cal_vec);
    cal_vec raw[2] = {cal_vec_load_bytes(from, low),
                      cal_vec_load_bytes((const char *)from + low, size - low)};
    return cal_vec_load(dtype, raw);
}

/* Each moves CAL_LANES integers of 1, 2 or 4 bytes, without a sign. */
CAL_INLINE cal_bits cal_bits_load(size_t size, const void *from)
{
    if (size == 1)
        return (cal_bits)cal_ints_load_8(from);
    return size == 2 ? (cal_bits)cal_vec_load_bf16(from) >> 16
                     : (cal_bits)cal_vec_load(CAL_F32, from);
}

CAL_INLINE void cal_bits_store(size_t size, void *to, cal_bits v)
{
    if (size == 1)
        cal_ints_store_8(to, (cal_ints)v);
    else if (size == 2)
        cal_ints_store_16(to, (cal_ints)v);
    else
        memcpy(to, &v, sizeof v);
}

/* Asks for `size` bytes that lie `ahead` of `from`. They may be past the data: a prefetch never
 * faults, and the sum is taken as an integer so that it is defined. */
CAL_INLINE void cal_prefetch(const char *from, size_t ahead, size_t size)
{
    for (size_t i = 0; i < size; i += CAL_CACHE_LINE)
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch((const void *)((uintptr_t)from + ahead + i));
}

/* How far to prefetch so as to be `wanted` bytes of elements ahead, when runs of `run` bytes start
 * `stride` apart. A fixed distance would fetch the gaps. */
static inline size_t cal_ahead_of_runs(size_t wanted, size_t run, size_t stride)
{
    return stride <= run || run >= wanted ? wanted : (wanted + run - 1) / run * stride;
}

CAL_INLINE size_t cal_panel_ahead(struct cal_panel panel, size_t wanted)
{
    size_t run = panel.length * cal_dtype_size(panel.dtype);
    if (panel.n_rows > 1 && panel.row_stride == run)
        run *= panel.n_rows;
    else if (panel.depth == 1)
        return cal_ahead_of_runs(wanted, run, panel.row_stride);
    return cal_ahead_of_runs(wanted, run, panel.layer_stride);
}

#endif
