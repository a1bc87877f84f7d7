/* kernels.h: the loops over tensor values, compiled once for each instruction set.
 * All variants give the same results, provided that they run in the default float mode
 * (float_mode.h). Data needs no alignment, and no byte outside it is read. */
#ifndef CAL_KERNELS_H
#define CAL_KERNELS_H

#include "solver/base/tensor.h"
#include "solver/stats/public.h"
#include "solver/types/public.h"

enum { CAL_CACHE_LINE = 64, CAL_PANEL_LIMIT = 1 << 24 };

/* `depth` layers of `n_rows` rows of `length` adjacent elements. None of the three is 0, and their
 * product is at most CAL_PANEL_LIMIT, so that lanes can count in 32 bits. */
struct cal_panel {
    const char *data;
    enum cal_dtype dtype;
    size_t length, n_rows, depth;
    size_t row_stride, layer_stride; /* in bytes */
};

/* The ranges that a kernel widens: the i-th is `min[i * step]` to `max[i * step]`. */
struct cal_extremes {
    float *min, *max;
    ptrdiff_t step;
};

/* What a kernel adds to beside such ranges, with the same step. */
struct cal_powers {
    double *sum, *square; /* of the finite values */
    double *skipped;      /* the count of the others */
};

/* What a kernel adds up over all of a panel. */
struct cal_tally {
    struct cal_range range;
    uint64_t nan, pos_inf, neg_inf;
};

/* A float32's bin in a histogram is its exponent and 5 mantissa bits. */
enum {
    CAL_BIN_SHIFT = 18,         /* the bits of |value|, shifted by this, are its bin */
    CAL_BINS_A_SIDE = 255 * 32, /* the finite ones */
    CAL_TABLE_NEGATIVE = 1 << (31 - CAL_BIN_SHIFT), /* where the sign bit puts a bin */
    CAL_TABLE_SIZE = CAL_TABLE_NEGATIVE + CAL_BINS_A_SIDE
};

/* A count for every bin. Only bins `first` to `end - 1` of each sign are initialized, so that a
 * small tensor does not pay for clearing them all. Start with `first` and `end` at 0. */
struct cal_bin_table {
    uint32_t first, end;
    uint64_t counts[CAL_TABLE_SIZE];
};

/* `n_rows` rows of `length` elements of 1, 2, 4 or 8 bytes. In the copy, those of a row are
 * adjacent. Strides are in bytes. */
struct cal_copy {
    const char *from;
    char *to;
    size_t size, length, n_rows;
    ptrdiff_t stride, row_stride, to_row_stride;
};

enum { CAL_MAX_LANES = 16 };

/* `n_rows` adjacent rows of `length` reals, and as many integers that stand for them. */
struct cal_conversion {
    const char *from;
    char *to;
    size_t length, n_rows;
    enum cal_dtype dtype;     /* of the reals */
    enum cal_dtype expressed; /* to which they are rounded */
    size_t size;              /* of an integer */
    bool is_signed;
    /* Element `i` of row `r` has the pair `r * row_step`, plus `i` if `by_column`. The pairs are
     * doubles if `wide`, and else floats. CAL_MAX_LANES more may be read. Scales are rounded to
     * `expressed`, and zero points fit the integers. */
    const char *scales, *zero_points;
    size_t row_step;
    bool by_column, wide;
    double min, max; /* to which quantizing saturates */
    enum cal_rounding rounding;
};

struct cal_kernels {
    const char *name;
    /* Widens one range for each row, by that row of every layer. */
    void (*range_rows)(const struct cal_panel *panel, const struct cal_extremes *ranges,
                       struct cal_tally *tally);
    /* Widens one range for each place in a row. `n_rows` and `step` must be 1. */
    void (*range_columns)(const struct cal_panel *panel, const struct cal_extremes *ranges,
                          struct cal_tally *tally);
    /* As those two, and they add up the values and their squares as well. If `min` is NULL they
     * only add, and skip nothing. */
    void (*sum_rows)(const struct cal_panel *panel, const struct cal_extremes *ranges,
                     const struct cal_powers *powers);
    void (*sum_columns)(const struct cal_panel *panel, const struct cal_extremes *ranges,
                        const struct cal_powers *powers);
    /* Adds to each element the one `partner` bytes further on, and writes the sums as dense
     * [row][layer][column]. They saturate, and are not finite only where an element is not.
     * With `between`, a row is twice as long, and has each partner right after its element. */
    void (*add_pairs)(const struct cal_panel *panel, ptrdiff_t partner, bool between, float *to);
    /* Counts the values that are finite and not 0. */
    void (*count_bins)(const struct cal_panel *panel, struct cal_bin_table *table,
                       struct cal_tally *tally);
    /* May read the gaps between the elements of a row, where those are only a few apart. */
    void (*copy)(const struct cal_copy *copy);
    /* solver/types/values.c says which types these two serve, and which need `wide`. */
    void (*quantize)(const struct cal_conversion *conversion);
    void (*dequantize)(const struct cal_conversion *conversion);
};

/* The variants that this processor runs, fastest first, and NULL past the last. There is always
 * one at 0, and the last is the scalar one. */
const struct cal_kernels *cal_kernels_get(size_t index);

extern const struct cal_kernels cal_kernels_avx512, cal_kernels_avx2, cal_kernels_neon,
    cal_kernels_scalar;

#endif
