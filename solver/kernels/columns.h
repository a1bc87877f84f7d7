/* columns.h: the kernel that finds the least and greatest value of each column.
 * A panel is split into strips of columns, whose ranges stay in the nearest cache, and a strip into
 * bands of layers. A band is read downwards, which keeps a column's range in a register. Memory is
 * fastest in order, so meanwhile the next band is fetched that way. */
#ifndef CAL_KERNELS_COLUMNS_H
#define CAL_KERNELS_COLUMNS_H

#include "solver/base/array.h"
#include "solver/kernels/ends.h"

enum {
    STRIP = 1024,        /* columns, and half as many of doubles */
    SHALLOW_STRIP = 256, /* where one band holds all the layers */
    BAND_BYTES = 12288,  /* so that two fit the nearest cache */
    LEAST_BAND = 4,
    DEEPEST_BAND = 16,
};

/* Walks through the next band. Its places are offsets, since they may lie past the data. */
struct fetcher {
    const char *data;
    size_t at, layer_end, layer_size, layer_stride;
};

CAL_INLINE void fetch(struct fetcher *fetcher, size_t size)
{
    cal_prefetch(fetcher->data, fetcher->at, size);
    fetcher->at += size;
    size_t gap = fetcher->layer_stride - fetcher->layer_size;
    if (__builtin_expect(fetcher->at >= fetcher->layer_end, false)) {
        fetcher->at = fetcher->layer_end + gap;
        fetcher->layer_end += fetcher->layer_stride;
    }
}

/* Both walk down the layers of `band` from column `at`, and return the hull of what they read. */
CAL_INLINE struct ends descend_group(enum cal_dtype dtype, struct cal_panel band, size_t at,
                                     struct cal_extremes ranges, struct fetcher *fetcher,
                                     struct sieve *sieve)
{
    size_t size = cal_dtype_size(dtype);
    struct group all = group_empty();
#pragma GCC unroll 2
    for (size_t layer = 0; layer < band.depth; layer++) {
        const char *x = band.data + at * size + layer * band.layer_stride;
        fetch(fetcher, GROUP * size);
        all = group_read(all, dtype, x, CAL_LANES * size, CAL_LANES, sieve);
    }
    widen_lanes(ranges, at, CAL_LANES, all.a);
    widen_lanes(ranges, at += CAL_LANES, CAL_LANES, all.b);
    widen_lanes(ranges, at += CAL_LANES, CAL_LANES, all.c);
    widen_lanes(ranges, at + CAL_LANES, CAL_LANES, all.d);
    return group_hull(all);
}

CAL_INLINE struct ends descend_one(enum cal_dtype dtype, struct cal_panel band, size_t at, size_t n,
                                   struct cal_extremes ranges, struct fetcher *fetcher,
                                   struct sieve *sieve)
{
    size_t size = cal_dtype_size(dtype);
    struct ends all = ends_empty();
#pragma GCC unroll 2
    for (size_t layer = 0; layer < band.depth; layer++) {
        const char *x = band.data + at * size + layer * band.layer_stride;
        fetch(fetcher, CAL_LANES * size);
        all = ends_hull(all, ends_of(sieve, cal_vec_load_first(dtype, x, n)));
    }
    widen_lanes(ranges, at, n, all);
    return ends_first(all, n);
}

/* The next band starts `next` bytes after this one. */
CAL_INLINE struct ends read_band(enum cal_dtype dtype, struct cal_panel band, size_t next,
                                 struct cal_extremes ranges, struct sieve *sieve)
{
    size_t size = band.length * cal_dtype_size(dtype);
    size_t end = band.layer_stride == size ? SIZE_MAX : next + size; /* or there are no gaps */
    struct fetcher fetcher = {band.data, next, end, size, band.layer_stride};
    struct ends all = ends_empty();
    size_t at = 0, rest = band.length % CAL_LANES;
    for (; at + GROUP <= band.length; at += GROUP)
        all = ends_hull(all, descend_group(dtype, band, at, ranges, &fetcher, sieve));
    for (; at + CAL_LANES <= band.length; at += CAL_LANES)
        all = ends_hull(all, descend_one(dtype, band, at, CAL_LANES, ranges, &fetcher, sieve));
    return rest ? ends_hull(all, descend_one(dtype, band, at, rest, ranges, &fetcher, sieve)) : all;
}

CAL_INLINE void range_columns_of(enum cal_dtype dtype, struct cal_panel panel,
                                 struct cal_extremes ranges, struct cal_tally *tally)
{
    struct sieve sieve = {0};
    struct ends all = ends_empty();
    struct cal_panel band = panel;
    size_t size = cal_dtype_size(dtype);
    bool is_shallow = panel.depth <= DEEPEST_BAND;
    size_t length = (is_shallow ? SHALLOW_STRIP : STRIP) / (dtype == CAL_F64 ? 2 : 1);
    for (size_t left = 0; left < panel.length; left += band.length) {
        /* The last strip takes a short rest along. */
        band.length = panel.length - left < length * 3 / 2 ? panel.length - left : length;
        size_t depth = CAL_MAX(BAND_BYTES / (band.length * size), LEAST_BAND);
        depth = is_shallow ? panel.depth : CAL_MIN(depth, DEEPEST_BAND);
        struct cal_extremes strip = {ranges.min + left, ranges.max + left, 1};
        for (size_t top = 0; top < panel.depth; top += depth) {
            band.data = panel.data + left * size + top * panel.layer_stride;
            band.depth = CAL_MIN(panel.depth - top, depth);
            size_t next = is_shallow ? band.length * size : depth * panel.layer_stride;
            all = ends_hull(all, read_band(dtype, band, next, strip, &sieve));
        }
    }
    tally_add(tally, all, sieve);
}

static void range_columns(const struct cal_panel *panel, const struct cal_extremes *ranges,
                          struct cal_tally *tally)
{
    CAL_FOR_DTYPE(panel->dtype, range_columns_of, *panel, *ranges, tally);
}

#endif
