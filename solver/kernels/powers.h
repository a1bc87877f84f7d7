/* powers.h: the kernels that add values up: with their squares by row or by column, and in pairs.
 * Sums of doubles depend on their order, so the order is the same for any number of lanes. A
 * float's square is exact as a double, so fusing the multiplication changes nothing either. */
#ifndef CAL_KERNELS_POWERS_H
#define CAL_KERNELS_POWERS_H

#include "solver/base/array.h"
#include "solver/kernels/ends.h"

enum {
    /* Element i of a row goes to partial sum i % CAL_MAX_LANES. */
    ROW_PARTS = CAL_MAX_LANES / CAL_PART_LANES,
    SUMMED_BAND = 16,    /* layers that a column's sums stay in registers for */
    SUMMED_AHEAD = 4096, /* bytes */
};

struct lanes {
    struct ends ends;
    cal_bits skipped;
};

/* Adds `n` elements to N_PARTS of `sum` and of `square`. */
CAL_INLINE void add_powers(enum cal_dtype dtype, const char *x, size_t n, struct lanes *lanes,
                           cal_doubles *sum, cal_doubles *square)
{
    cal_vec v = cal_vec_load_first(dtype, x, n);
    struct ends ends = {v, v};
    if (__builtin_expect(!cal_vec_all_finite(v), false)) {
        cal_mask finite = cal_vec_is_finite(v);
        ends = ends_where(finite, ends);
        lanes->skipped += 1 - cal_bits_count((cal_bits){0}, finite);
        v = cal_vec_select(finite, v, (cal_vec){0});
    }
    lanes->ends = ends_hull(lanes->ends, ends_first(ends, n));
#pragma GCC unroll 2
    for (size_t part = 0; part < N_PARTS; part++) {
        cal_doubles wide = cal_vec_part(v, part);
        sum[part] += wide;
        square[part] = cal_doubles_multiply_add(wide, wide, square[part]);
    }
}

CAL_INLINE bool has_skipped(struct lanes lanes)
{
    return !cal_mask_all(cal_ints_equal((cal_ints)lanes.skipped, (cal_ints){0}));
}

/* Adds the upper half of the partial sums to the lower, until one is left. */
CAL_INLINE double total_of(cal_doubles parts[ROW_PARTS])
{
#pragma GCC unroll 4
    for (size_t half = ROW_PARTS / 2; half > 0; half /= 2)
#pragma GCC unroll 8
        for (size_t i = 0; i < half; i++)
            parts[i] += parts[half + i];
    double lanes[CAL_PART_LANES];
    memcpy(lanes, parts, sizeof lanes);
#pragma GCC unroll 3
    for (size_t half = CAL_PART_LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 4
        for (size_t i = 0; i < half; i++)
            lanes[i] += lanes[half + i];
    return lanes[0];
}

/* Adds the next `n` elements of a row, at most CAL_MAX_LANES. */
CAL_INLINE void add_stretch(enum cal_dtype dtype, const char *x, size_t n, struct lanes *lanes,
                            cal_doubles sum[ROW_PARTS], cal_doubles square[ROW_PARTS])
{
#pragma GCC unroll 4
    for (size_t at = 0; at < CAL_MAX_LANES; at += CAL_LANES)
        if (at < n)
            add_powers(dtype, x + at * cal_dtype_size(dtype), CAL_MIN(n - at, CAL_LANES), lanes,
                       sum + at / CAL_PART_LANES, square + at / CAL_PART_LANES);
}

CAL_INLINE void sum_rows_of(enum cal_dtype dtype, struct cal_panel panel,
                            struct cal_extremes ranges, struct cal_powers powers)
{
    size_t stretch = CAL_MAX_LANES * cal_dtype_size(dtype);
    size_t ahead = cal_panel_ahead(panel, SUMMED_AHEAD);
    for (size_t row = 0; row < panel.n_rows; row++) {
        struct lanes lanes = {.ends = ends_empty()};
        cal_doubles sum[ROW_PARTS] = {0}, square[ROW_PARTS] = {0};
        for (size_t layer = 0; layer < panel.depth; layer++) {
            const char *x = panel.data + row * panel.row_stride + layer * panel.layer_stride;
            size_t n = panel.length;
            for (; n >= CAL_MAX_LANES; n -= CAL_MAX_LANES, x += stretch) {
                cal_prefetch(x, ahead, stretch);
                add_stretch(dtype, x, CAL_MAX_LANES, &lanes, sum, square);
            }
            cal_prefetch(x, ahead, 1);
            add_stretch(dtype, x, n, &lanes, sum, square);
        }
        ptrdiff_t at = (ptrdiff_t)row * ranges.step;
        widen(ranges.min + at, ranges.max + at, ends_range(lanes.ends));
        powers.sum[at] += total_of(sum);
        powers.square[at] += total_of(square);
        for (size_t i = 0; has_skipped(lanes) && i < CAL_LANES; i++)
            powers.skipped[at] += lanes.skipped[i];
    }
}

CAL_INLINE void add_lanes(double *to, const cal_doubles parts[N_PARTS], size_t n)
{
    double lanes[CAL_LANES];
    memcpy(lanes, parts, sizeof lanes);
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        to[i] += lanes[i];
}

/* Walks down `n` columns of a band, from `at` on. Memory is fastest in order, so it meanwhile
 * fetches as much of the next band that way. */
CAL_INLINE void sum_down(enum cal_dtype dtype, struct cal_panel band, size_t at, size_t n,
                         struct cal_extremes ranges, struct cal_powers powers)
{
    size_t size = cal_dtype_size(dtype);
    bool dense = band.layer_stride == band.length * size;
    size_t next = SUMMED_BAND * band.layer_stride + at * size * (dense ? SUMMED_BAND : 1);
    size_t next_stride = dense ? CAL_LANES * size : band.layer_stride;
    struct lanes lanes = {.ends = ends_empty()};
    cal_doubles sum[N_PARTS] = {0}, square[N_PARTS] = {0};
    for (size_t layer = 0; layer < band.depth; layer++) {
        cal_prefetch(band.data, next + layer * next_stride, CAL_LANES * size);
        add_powers(dtype, band.data + at * size + layer * band.layer_stride, n, &lanes, sum,
                   square);
    }
    widen_lanes(ranges, at, n, lanes.ends);
    add_lanes(powers.sum + at, sum, n);
    add_lanes(powers.square + at, square, n);
    for (size_t i = 0; has_skipped(lanes) && i < n; i++)
        powers.skipped[at + i] += lanes.skipped[i];
}

CAL_INLINE void sum_columns_of(enum cal_dtype dtype, struct cal_panel panel,
                               struct cal_extremes ranges, struct cal_powers powers)
{
    struct cal_panel band = panel;
    size_t rest = panel.length % CAL_LANES, whole = panel.length - rest;
    for (size_t top = 0; top < panel.depth; top += SUMMED_BAND) {
        band.data = panel.data + top * panel.layer_stride;
        band.depth = CAL_MIN(panel.depth - top, SUMMED_BAND);
        for (size_t at = 0; at < whole; at += CAL_LANES)
            sum_down(dtype, band, at, CAL_LANES, ranges, powers);
        if (rest)
            sum_down(dtype, band, whole, rest, ranges, powers);
    }
}

CAL_INLINE void add_pair_lanes(enum cal_dtype dtype, const char *x, ptrdiff_t partner, size_t n,
                               float *to)
{
    cal_vec a = cal_vec_load_first(dtype, x, n), b = cal_vec_load_first(dtype, x + partner, n);
    cal_vec sum = a + b;
    if (__builtin_expect(!cal_vec_all_finite(sum), false)) {
        /* The halves cannot overflow, and the greatest float is one step below infinity. */
        cal_vec held = cal_vec_select(cal_vec_is_finite(sum), sum, (cal_vec)((cal_bits)sum - 1));
        sum = cal_vec_select(cal_vec_is_finite(a * 0.5F + b * 0.5F), held, sum);
    }
    cal_vec_store_first(to, sum, n);
}

CAL_INLINE void add_pairs_of(enum cal_dtype dtype, struct cal_panel panel, ptrdiff_t partner,
                             float *to)
{
    size_t size = cal_dtype_size(dtype), rest = panel.length % CAL_LANES,
           whole = panel.length - rest;
    for (size_t row = 0; row < panel.n_rows; row++) {
        for (size_t layer = 0; layer < panel.depth; layer++, to += panel.length) {
            const char *x = panel.data + row * panel.row_stride + layer * panel.layer_stride;
            for (size_t at = 0; at < whole; at += CAL_LANES)
                add_pair_lanes(dtype, x + at * size, partner, CAL_LANES, to + at);
            if (rest)
                add_pair_lanes(dtype, x + whole * size, partner, rest, to + whole);
        }
    }
}

static void sum_rows(const struct cal_panel *panel, const struct cal_extremes *ranges,
                     const struct cal_powers *powers)
{
    CAL_FOR_DTYPE(panel->dtype, sum_rows_of, *panel, *ranges, *powers);
}

static void sum_columns(const struct cal_panel *panel, const struct cal_extremes *ranges,
                        const struct cal_powers *powers)
{
    CAL_FOR_DTYPE(panel->dtype, sum_columns_of, *panel, *ranges, *powers);
}

static void add_pairs(const struct cal_panel *panel, ptrdiff_t partner, float *to)
{
    CAL_FOR_DTYPE(panel->dtype, add_pairs_of, *panel, partner, to);
}

#endif
