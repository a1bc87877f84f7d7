/* ranges.h: the kernels that find least and greatest values, and count those that are not finite.
 * Such values are rare, so four vectors are screened at once: their sum is finite only if all of
 * them are. A sum that merely overflows takes the careful path for nothing, and does no harm. */
#ifndef CAL_RANGES_H
#define CAL_RANGES_H

#include "solver/kernels/load.h"

enum {
    GROUP = 4 * CAL_LANES,
    /* Layers that are read side by side. More would outrun the processor's prefetcher. */
    COLUMN_LAYERS = 16,
    /* In bytes. */
    ROW_AHEAD = 8192,
    COLUMN_AHEAD = 512,
    CACHED_ROW = 4096,
};

/* A range in each lane. */
struct ends {
    cal_vec lo, hi;
};

CAL_INLINE struct ends ends_empty(void)
{
    return (struct ends){cal_vec_splat(INFINITY), cal_vec_splat(-INFINITY)};
}

CAL_INLINE struct ends ends_hull(struct ends a, struct ends b)
{
    return (struct ends){cal_vec_min(a.lo, b.lo), cal_vec_max(a.hi, b.hi)};
}

CAL_INLINE struct ends ends_where(cal_mask mask, struct ends ends)
{
    return (struct ends){cal_vec_select(mask, ends.lo, ends_empty().lo),
                         cal_vec_select(mask, ends.hi, ends_empty().hi)};
}

CAL_INLINE struct ends ends_first(struct ends ends, size_t n)
{
    if (n == CAL_LANES)
        return ends;
    return ends_where(cal_ints_less(cal_ints_iota(), cal_ints_splat((int32_t)n)), ends);
}

/* Adding 0 turns -0 into 0. */
CAL_INLINE struct cal_range ends_range(struct ends ends)
{
    return (struct cal_range){cal_vec_least(ends.lo) + 0.0F, cal_vec_greatest(ends.hi) + 0.0F};
}

CAL_INLINE void widen(float *min, float *max, struct cal_range range)
{
    *min = range.min < *min ? range.min : *min;
    *max = range.max > *max ? range.max : *max;
}

/* Counts the lanes that are not finite, and leaves them empty. */
CAL_INLINE struct ends sift(cal_vec v, struct cal_tally *tally)
{
    cal_mask finite = cal_vec_is_finite(v);
    unsigned nan =
        cal_mask_lanes(cal_ints_less(cal_ints_splat(CAL_INFINITY_BITS), cal_vec_magnitude(v)));
    unsigned infinite = ((1U << CAL_LANES) - 1) & ~(cal_mask_lanes(finite) | nan);
    unsigned negative = cal_mask_lanes(cal_ints_less((cal_ints)v, cal_ints_splat(0)));
    tally->nan += (unsigned)__builtin_popcount(nan);
    tally->pos_inf += (unsigned)__builtin_popcount(infinite & ~negative);
    tally->neg_inf += (unsigned)__builtin_popcount(infinite & negative);
    return ends_where(finite, (struct ends){v, v});
}

/* Reads `n` elements, at most CAL_LANES. The other lanes hold 0. */
CAL_INLINE struct ends read_one(enum cal_dtype dtype, const char *x, size_t n,
                                struct cal_tally *tally)
{
    cal_vec v = cal_vec_load_first(dtype, x, n);
    return __builtin_expect(cal_vec_all_finite(v), 1) ? (struct ends){v, v} : sift(v, tally);
}

struct group {
    struct ends a, b, c, d;
};

CAL_INLINE struct group read_group(enum cal_dtype dtype, const char *x, struct cal_tally *tally)
{
    size_t size = CAL_LANES * cal_dtype_size(dtype);
    cal_vec a = cal_vec_load(dtype, x), b = cal_vec_load(dtype, x + size);
    cal_vec c = cal_vec_load(dtype, x + 2 * size), d = cal_vec_load(dtype, x + 3 * size);
    if (__builtin_expect(cal_vec_all_finite((a + b) + (c + d)), 1))
        return (struct group){{a, a}, {b, b}, {c, c}, {d, d}};
    return (struct group){sift(a, tally), sift(b, tally), sift(c, tally), sift(d, tally)};
}

CAL_INLINE struct ends group_hull(struct group group)
{
    return ends_hull(ends_hull(group.a, group.b), ends_hull(group.c, group.d));
}

CAL_INLINE struct ends read_row(enum cal_dtype dtype, const char *x, size_t n, struct ends ends,
                                struct cal_tally *tally)
{
    size_t size = cal_dtype_size(dtype);
    for (; n >= GROUP; n -= GROUP, x += GROUP * size) {
        cal_prefetch(x, ROW_AHEAD, GROUP * size);
        ends = ends_hull(ends, group_hull(read_group(dtype, x, tally)));
    }
    for (; n >= CAL_LANES; n -= CAL_LANES, x += CAL_LANES * size) {
        cal_prefetch(x, ROW_AHEAD, CAL_LANES * size);
        ends = ends_hull(ends, read_one(dtype, x, CAL_LANES, tally));
    }
    cal_prefetch(x, ROW_AHEAD, 1);
    return n ? ends_hull(ends, ends_first(read_one(dtype, x, n, tally), n)) : ends;
}

CAL_INLINE void range_rows_of(enum cal_dtype dtype, struct cal_panel panel,
                              struct cal_ranges ranges, struct cal_tally *out)
{
    struct cal_tally tally = *out;
    for (size_t row = 0; row < panel.n_rows; row++) {
        const char *x = panel.data + row * panel.row_stride;
        struct ends ends = ends_empty();
        for (size_t layer = 0; layer < panel.depth; layer++)
            ends = read_row(dtype, x + layer * panel.layer_stride, panel.length, ends, &tally);
        struct cal_range range = ends_range(ends);
        ptrdiff_t at = (ptrdiff_t)row * ranges.step;
        widen(ranges.min + at, ranges.max + at, range);
        widen(&tally.range.min, &tally.range.max, range);
    }
    *out = tally;
}

static void range_rows(const struct cal_panel *panel, const struct cal_ranges *ranges,
                       struct cal_tally *tally){
    CAL_FOR_DTYPE(panel->dtype, range_rows_of, *panel, *ranges, tally)}

/* Widens `n` ranges from `at` on, one by each lane. */
CAL_INLINE void widen_lanes(struct cal_ranges ranges, size_t at, size_t n, struct ends ends)
{
    struct ends old = {cal_vec_load_first(CAL_F32, ranges.min + at, n),
                       cal_vec_load_first(CAL_F32, ranges.max + at, n)};
    ends = ends_hull(old, ends);
    cal_vec_store_first(ranges.min + at, ends.lo + 0.0F, n);
    cal_vec_store_first(ranges.max + at, ends.hi + 0.0F, n);
}

/* To go with a read of `n` columns from `at` on. A band is read downwards, but memory is fastest
 * in order, so an equal share of the next band is fetched that way, if the cache can hold it. */
CAL_INLINE void prefetch_for(enum cal_dtype dtype, struct cal_panel band, size_t layer, size_t at,
                             size_t n)
{
    size_t size = cal_dtype_size(dtype), row = band.length * size;
    bool in_order = band.layer_stride == row && row <= CACHED_ROW;
    size_t start = in_order ? (band.length + at) * size * band.depth : at * size + COLUMN_AHEAD;
    cal_prefetch(band.data, start + layer * (in_order ? n * size : band.layer_stride), n * size);
}

/* Both walk down the layers of `band` from column `at`, and return the hull of what they read. */
CAL_INLINE struct ends descend_group(enum cal_dtype dtype, struct cal_panel band, size_t at,
                                     struct cal_ranges ranges, struct cal_tally *tally)
{
    struct group all = {ends_empty(), ends_empty(), ends_empty(), ends_empty()};
    for (size_t layer = 0; layer < band.depth; layer++) {
        const char *x = band.data + at * cal_dtype_size(dtype) + layer * band.layer_stride;
        prefetch_for(dtype, band, layer, at, GROUP);
        struct group next = read_group(dtype, x, tally);
        all = (struct group){ends_hull(all.a, next.a), ends_hull(all.b, next.b),
                             ends_hull(all.c, next.c), ends_hull(all.d, next.d)};
    }
    widen_lanes(ranges, at, CAL_LANES, all.a);
    widen_lanes(ranges, at += CAL_LANES, CAL_LANES, all.b);
    widen_lanes(ranges, at += CAL_LANES, CAL_LANES, all.c);
    widen_lanes(ranges, at + CAL_LANES, CAL_LANES, all.d);
    return group_hull(all);
}

CAL_INLINE struct ends descend_one(enum cal_dtype dtype, struct cal_panel band, size_t at, size_t n,
                                   struct cal_ranges ranges, struct cal_tally *tally)
{
    struct ends all = ends_empty();
    for (size_t layer = 0; layer < band.depth; layer++) {
        const char *x = band.data + at * cal_dtype_size(dtype) + layer * band.layer_stride;
        prefetch_for(dtype, band, layer, at, CAL_LANES);
        all = ends_hull(all, read_one(dtype, x, n, tally));
    }
    widen_lanes(ranges, at, n, all);
    return ends_first(all, n);
}

CAL_INLINE void range_columns_of(enum cal_dtype dtype, struct cal_panel panel,
                                 struct cal_ranges ranges, struct cal_tally *out)
{
    struct cal_tally tally = *out;
    struct ends all = ends_empty();
    for (size_t top = 0; top < panel.depth; top += COLUMN_LAYERS) {
        struct cal_panel band = panel;
        band.data += top * panel.layer_stride;
        band.depth = panel.depth - top < COLUMN_LAYERS ? panel.depth - top : COLUMN_LAYERS;
        size_t at = 0;
        for (; at + GROUP <= panel.length; at += GROUP)
            all = ends_hull(all, descend_group(dtype, band, at, ranges, &tally));
        for (; at + CAL_LANES <= panel.length; at += CAL_LANES)
            all = ends_hull(all, descend_one(dtype, band, at, CAL_LANES, ranges, &tally));
        size_t rest = panel.length % CAL_LANES;
        if (rest)
            all = ends_hull(all, descend_one(dtype, band, at, rest, ranges, &tally));
    }
    widen(&tally.range.min, &tally.range.max, ends_range(all));
    *out = tally;
}

static void range_columns(const struct cal_panel *panel, const struct cal_ranges *ranges,
                          struct cal_tally *tally)
{
    CAL_FOR_DTYPE(panel->dtype, range_columns_of, *panel, *ranges, tally)
}

#endif
