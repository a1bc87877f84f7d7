/* rows.h: the kernel that finds the least and greatest value of each row. */
#ifndef CAL_KERNELS_ROWS_H
#define CAL_KERNELS_ROWS_H

#include "solver/kernels/ends.h"

enum { ROW_AHEAD = 8192 }; /* bytes */

CAL_INLINE struct ends read_row(enum cal_dtype dtype, struct cal_panel panel, size_t row,
                                size_t ahead, struct sieve *sieve)
{
    size_t size = cal_dtype_size(dtype);
    struct ends all = ends_empty(); /* one for each of a group would not fit AVX2's registers */
    for (size_t layer = 0; layer < panel.depth; layer++) {
        const char *x = panel.data + row * panel.row_stride + layer * panel.layer_stride;
        size_t n = panel.length;
        for (; n >= GROUP; n -= GROUP, x += GROUP * size) {
            cal_prefetch(x, ahead, GROUP * size);
            struct group g = group_load(dtype, x, CAL_LANES * size, CAL_LANES);
            if (__builtin_expect(!sieve->in_use && group_is_finite(g), true))
                all = ends_hull(all, group_hull(g));
            else
                all = ends_hull(all, group_hull(group_sift(sieve, g)));
        }
        for (; n >= CAL_LANES; n -= CAL_LANES, x += CAL_LANES * size) {
            cal_prefetch(x, ahead, CAL_LANES * size);
            all = ends_hull(all, ends_of(sieve, cal_vec_load(dtype, x)));
        }
        if (n) {
            cal_prefetch(x, ahead, 1);
            all = ends_hull(all, ends_first(ends_of(sieve, cal_vec_load_first(dtype, x, n)), n));
        }
    }
    return all;
}

/* Reads `n` columns from `at` on, of the four rows from `row` on. */
CAL_INLINE struct group read_across(enum cal_dtype dtype, struct cal_panel panel, size_t row,
                                    size_t at, size_t n, size_t ahead, struct sieve *sieve,
                                    struct group all)
{
    const char *x = panel.data + row * panel.row_stride + at * cal_dtype_size(dtype);
    for (size_t layer = 0; layer < panel.depth; layer++) {
        const char *corner = x + layer * panel.layer_stride;
        for (size_t i = 0; i < 4; i++)
            cal_prefetch(corner, ahead + i * panel.row_stride, 1);
        all = group_read(all, dtype, corner, panel.row_stride, n, sieve);
    }
    return all;
}

/* Halves the lanes that each row has, and puts the rows of `b` after those of `a`. */
CAL_INLINE struct ends fold(struct ends a, struct ends b)
{
    return ends_hull((struct ends){cal_vec_evens(a.lo, b.lo), cal_vec_evens(a.hi, b.hi)},
                     (struct ends){cal_vec_odds(a.lo, b.lo), cal_vec_odds(a.hi, b.hi)});
}

/* Both give each of four rows a quarter of the lanes. Short rows are read side by side. */
CAL_INLINE struct ends read_four_short_rows(enum cal_dtype dtype, struct cal_panel panel,
                                            size_t row, size_t ahead, struct sieve *sieve)
{
    struct group all = group_empty();
    size_t rest = panel.length % CAL_LANES, whole = panel.length - rest;
    if (rest) {
        all = read_across(dtype, panel, row, whole, rest, ahead, sieve, all);
        all = (struct group){ends_first(all.a, rest), ends_first(all.b, rest),
                             ends_first(all.c, rest), ends_first(all.d, rest)};
    }
    for (size_t at = 0; at < whole; at += CAL_LANES)
        all = read_across(dtype, panel, row, at, CAL_LANES, ahead, sieve, all);
    return fold(fold(all.a, all.b), fold(all.c, all.d));
}

CAL_INLINE struct ends read_four_long_rows(enum cal_dtype dtype, struct cal_panel panel, size_t row,
                                           size_t ahead, struct sieve *sieve)
{
    struct ends rows[4];
#pragma GCC unroll 1
    for (size_t i = 0; i < 4; i++)
        rows[i] = read_row(dtype, panel, row + i, ahead, sieve);
    return fold(fold(rows[0], rows[1]), fold(rows[2], rows[3]));
}

/* Gives each of CAL_LANES rows a lane. Reducing short rows one by one would take longer than
 * reading them. */
CAL_INLINE struct ends read_rows(enum cal_dtype dtype, struct cal_panel panel, size_t row,
                                 size_t ahead, struct sieve *sieve)
{
    struct ends parts[CAL_MAX_LANES / 4];
#pragma GCC unroll 1
    for (size_t i = 0; 4 * i < CAL_LANES; i++)
        parts[i] = panel.length < GROUP
                       ? read_four_short_rows(dtype, panel, row + 4 * i, ahead, sieve)
                       : read_four_long_rows(dtype, panel, row + 4 * i, ahead, sieve);
    if (CAL_LANES == 16)
        return fold(fold(parts[0], parts[1]), fold(parts[2], parts[3]));
    return CAL_LANES == 8 ? fold(parts[0], parts[1]) : parts[0];
}

CAL_INLINE void range_rows_of(enum cal_dtype dtype, struct cal_panel panel,
                              struct cal_extremes ranges, struct cal_tally *tally)
{
    struct sieve sieve = {0};
    struct ends all = ends_empty();
    size_t ahead = cal_panel_ahead(panel, ROW_AHEAD), row = 0;
    bool can_fold = CAL_LANES >= 4 && ranges.step == 1;
    for (; can_fold && row + CAL_LANES <= panel.n_rows; row += CAL_LANES) {
        struct ends ends = read_rows(dtype, panel, row, ahead, &sieve);
        widen_lanes(ranges, row, CAL_LANES, ends);
        all = ends_hull(all, ends);
    }
    for (; row < panel.n_rows; row++) {
        struct ends ends = read_row(dtype, panel, row, ahead, &sieve);
        ptrdiff_t at = (ptrdiff_t)row * ranges.step;
        widen(ranges.min + at, ranges.max + at, ends_range(ends));
        all = ends_hull(all, ends);
    }
    tally_add(tally, all, sieve);
}

static void range_rows(const struct cal_panel *panel, const struct cal_extremes *ranges,
                       struct cal_tally *tally)
{
    CAL_FOR_DTYPE(panel->dtype, range_rows_of, *panel, *ranges, tally);
}

#endif
