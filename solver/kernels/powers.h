/* powers.h: the kernels that add values up: with their squares by row or by column, and in pairs.
 * Sums of doubles depend on their order, so the order is the same for any number of lanes. A
 * float's square is exact as a double, so fusing the multiplication changes nothing either.
 * Values are first taken to be finite. If a sum shows that one was not, that row or band is read
 * again with care, and so is the rest of the panel. */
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
    cal_bits finite; /* of the values that each lane has seen with care, and its padding */
    uint32_t seen;
};

/* How to read: each is a constant in the loops, which are compiled once for each. */
struct reading {
    enum cal_dtype dtype;
    bool ranged, careful;
};

/* Adds `n` elements to N_PARTS of `sum` and of `square`. */
CAL_INLINE void add_powers(struct reading how, const char *x, size_t n, struct lanes *lanes,
                           cal_doubles *sum, cal_doubles *square)
{
    cal_vec v = cal_vec_load_first(how.dtype, x, n);
    struct ends ends = {v, v};
    if (how.careful) {
        cal_mask finite = cal_vec_is_finite(v);
        ends = ends_where(finite, ends);
        lanes->finite = cal_bits_count(lanes->finite, finite);
        lanes->seen++;
        v = cal_vec_select(finite, v, (cal_vec){0});
    }
    if (how.ranged)
        lanes->ends = ends_hull(lanes->ends, ends_first(ends, n));
    /* Widening from memory saves a shuffle. */
    const char *floats = how.dtype == CAL_F32 && n == CAL_LANES && !how.careful ? x : (char *)&v;
#pragma GCC unroll 2
    for (size_t part = 0; part < N_PARTS; part++) {
        cal_doubles wide = cal_doubles_load_f32(floats + part * CAL_PART_LANES * sizeof(float));
        sum[part] += wide;
        square[part] = cal_doubles_multiply_add(wide, wide, square[part]);
    }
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
CAL_INLINE void add_stretch(struct reading how, const char *x, size_t n, struct lanes *lanes,
                            cal_doubles sum[ROW_PARTS], cal_doubles square[ROW_PARTS])
{
#pragma GCC unroll 4
    for (size_t at = 0; at < CAL_MAX_LANES; at += CAL_LANES)
        if (at < n)
            add_powers(how, x + at * cal_dtype_size(how.dtype), CAL_MIN(n - at, CAL_LANES), lanes,
                       sum + at / CAL_PART_LANES, square + at / CAL_PART_LANES);
}

/* Gives false, and changes nothing, if the row needs more care. */
CAL_INLINE bool sum_row(struct reading how, struct cal_panel panel, size_t row, size_t ahead,
                        struct cal_extremes ranges, struct cal_powers powers)
{
    size_t stretch = CAL_MAX_LANES * cal_dtype_size(how.dtype);
    struct lanes lanes = {.ends = ends_empty()};
    cal_doubles sum[ROW_PARTS] = {0}, square[ROW_PARTS] = {0};
    for (size_t layer = 0; layer < panel.depth; layer++) {
        const char *x = panel.data + row * panel.row_stride + layer * panel.layer_stride;
        size_t n = panel.length;
        for (; n >= CAL_MAX_LANES; n -= CAL_MAX_LANES, x += stretch) {
            cal_prefetch(x, ahead, stretch);
            add_stretch(how, x, CAL_MAX_LANES, &lanes, sum, square);
        }
        cal_prefetch(x, ahead, 1);
        add_stretch(how, x, n, &lanes, sum, square);
    }
    ptrdiff_t at = (ptrdiff_t)row * ranges.step;
    double squares = total_of(square);
    if (how.ranged && !isfinite(squares))
        return false;
    if (how.ranged)
        widen(ranges.min + at, ranges.max + at, ends_range(lanes.ends));
    powers.sum[at] += total_of(sum);
    powers.square[at] += squares;
    uint32_t skipped = 0;
    for (size_t i = 0; how.careful && i < CAL_LANES; i++)
        skipped += lanes.seen - lanes.finite[i];
    if (how.careful)
        powers.skipped[at] += skipped;
    return true;
}

CAL_INLINE void sum_rows_of(enum cal_dtype dtype, struct cal_panel panel,
                            struct cal_extremes ranges, struct cal_powers powers)
{
    size_t ahead = cal_panel_ahead(panel, SUMMED_AHEAD), row = 0;
    for (; !ranges.min && row < panel.n_rows; row++)
        sum_row((struct reading){dtype, false, false}, panel, row, ahead, ranges, powers);
    while (row < panel.n_rows &&
           sum_row((struct reading){dtype, true, false}, panel, row, ahead, ranges, powers))
        row++;
    for (; row < panel.n_rows; row++)
        sum_row((struct reading){dtype, true, true}, panel, row, ahead, ranges, powers);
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
 * fetches as much of the next band that way. Gives false, and changes nothing, if the columns need
 * more care. */
CAL_INLINE bool sum_down(struct reading how, struct cal_panel band, size_t at, size_t n,
                         struct cal_extremes ranges, struct cal_powers powers)
{
    size_t size = cal_dtype_size(how.dtype);
    bool dense = band.layer_stride == band.length * size;
    size_t next = SUMMED_BAND * band.layer_stride + at * size * (dense ? SUMMED_BAND : 1);
    size_t next_stride = dense ? CAL_LANES * size : band.layer_stride;
    struct lanes lanes = {.ends = ends_empty()};
    cal_doubles sum[N_PARTS] = {0}, square[N_PARTS] = {0};
    for (size_t layer = 0; layer < band.depth; layer++) {
        cal_prefetch(band.data, next + layer * next_stride, CAL_LANES * size);
        add_powers(how, band.data + at * size + layer * band.layer_stride, n, &lanes, sum, square);
    }
    /* Times 0, what is finite gives 0, and the rest gives NaN, which as two floats is not finite.
     */
    cal_doubles check = (square[0] + square[N_PARTS - 1]) * 0.0;
    cal_vec top;
    memcpy(&top, (char *)&check + sizeof check - sizeof top, sizeof top);
    if (how.ranged && !how.careful && !cal_vec_all_finite(top))
        return false;
    if (how.ranged)
        widen_lanes(ranges, at, n, lanes.ends);
    add_lanes(powers.sum + at, sum, n);
    add_lanes(powers.square + at, square, n);
    int32_t skipped[CAL_LANES];
    memcpy(skipped, (cal_bits[]){lanes.seen - lanes.finite}, sizeof skipped);
    for (size_t i = 0; how.careful && i < n; i++)
        powers.skipped[at + i] += skipped[i];
    return true;
}

/* Adds the columns from `at` on, and gives the first that needs more care, or the length. */
CAL_INLINE size_t sum_band(struct reading how, struct cal_panel band, size_t at,
                           struct cal_extremes ranges, struct cal_powers powers)
{
    for (; at + CAL_LANES <= band.length; at += CAL_LANES)
        if (!sum_down(how, band, at, CAL_LANES, ranges, powers))
            return at;
    size_t rest = band.length % CAL_LANES;
    return rest && !sum_down(how, band, at, rest, ranges, powers) ? at : band.length;
}

CAL_INLINE void sum_columns_of(enum cal_dtype dtype, struct cal_panel panel,
                               struct cal_extremes ranges, struct cal_powers powers)
{
    struct cal_panel band = panel;
    bool careful = false;
    for (size_t top = 0; top < panel.depth; top += SUMMED_BAND) {
        band.data = panel.data + top * panel.layer_stride;
        band.depth = CAL_MIN(panel.depth - top, SUMMED_BAND);
        size_t at =
            !ranges.min ? sum_band((struct reading){dtype, false, false}, band, 0, ranges, powers)
            : !careful  ? sum_band((struct reading){dtype, true, false}, band, 0, ranges, powers)
                        : 0;
        if ((careful = at < band.length))
            sum_band((struct reading){dtype, true, true}, band, at, ranges, powers);
    }
}

CAL_INLINE void add_pair_lanes(enum cal_dtype dtype, const char *x, ptrdiff_t partner, bool between,
                               size_t n, float *to)
{
    cal_vec a = cal_vec_load_first(dtype, x, between ? CAL_MIN(2 * n, CAL_LANES) : n), b = {0};
    if (between) {
        if (2 * n > CAL_LANES)
            b = cal_vec_load_first(dtype, x + CAL_LANES * cal_dtype_size(dtype), 2 * n - CAL_LANES);
        cal_vec evens = cal_vec_evens(a, b);
        b = cal_vec_odds(a, b);
        a = evens;
    } else {
        b = cal_vec_load_first(dtype, x + partner, n);
    }
    cal_vec sum = a + b;
    if (__builtin_expect(!cal_vec_all_finite(sum), false)) {
        /* The halves cannot overflow, and the greatest float is one step below infinity. */
        cal_vec held = cal_vec_select(cal_vec_is_finite(sum), sum, (cal_vec)((cal_bits)sum - 1));
        sum = cal_vec_select(cal_vec_is_finite(a * 0.5F + b * 0.5F), held, sum);
    }
    cal_vec_store_first(to, sum, n);
}

CAL_INLINE void add_pairs_of(enum cal_dtype dtype, struct cal_panel panel, ptrdiff_t partner,
                             bool between, float *to)
{
    size_t stride = cal_dtype_size(dtype) * (between ? 2 : 1);
    size_t ahead =
        between ? SUMMED_AHEAD : CAL_MAX(cal_panel_ahead(panel, SUMMED_AHEAD), panel.layer_stride);
    size_t rest = panel.length % CAL_LANES, whole = panel.length - rest;
    for (size_t row = 0; row < panel.n_rows; row++) {
        for (size_t layer = 0; layer < panel.depth; layer++, to += panel.length) {
            const char *x = panel.data + row * panel.row_stride + layer * panel.layer_stride;
            for (size_t at = 0; at < whole; at += CAL_LANES) {
                cal_prefetch(x + at * stride, ahead, CAL_LANES * stride);
                if (!between)
                    cal_prefetch(x + at * stride + partner, ahead, CAL_LANES * stride);
                add_pair_lanes(dtype, x + at * stride, partner, between, CAL_LANES, to + at);
            }
            cal_prefetch(x + whole * stride, ahead, 1);
            if (rest)
                add_pair_lanes(dtype, x + whole * stride, partner, between, rest, to + whole);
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

static void add_pairs(const struct cal_panel *panel, ptrdiff_t partner, bool between, float *to)
{
    if (between)
        CAL_FOR_DTYPE(panel->dtype, add_pairs_of, *panel, 0, true, to);
    else
        CAL_FOR_DTYPE(panel->dtype, add_pairs_of, *panel, partner, false, to);
}

#endif
