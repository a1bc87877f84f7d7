/* bins.h: the histogram kernel.
 * Vectors turn a few hundred values into bin numbers, leaving out zeros: after a ReLU they would
 * all queue for one counter. A plain loop then counts those numbers, about one a cycle. */
#ifndef CAL_BINS_H
#define CAL_BINS_H

#include "solver/kernels/load.h"

enum {
    STAGED = 512, /* numbers gathered before they are counted */
    UNROLL = 8,
    BINS_AHEAD = 4096, /* bytes; they arrive while the counting loop runs */
    /* Between the two signs lie the places of infinity and NaN. Fillers are counted there. */
    FILLER = CAL_BINS_A_SIDE,
    N_FILLERS = CAL_TABLE_NEGATIVE - FILLER,
};

static void clear_bins(struct cal_bin_table *table, uint32_t first, uint32_t end)
{
    memset(table->counts + first, 0, (end - first) * sizeof *table->counts);
    memset(table->counts + CAL_TABLE_NEGATIVE + first, 0, (end - first) * sizeof *table->counts);
}

static void open_bins(struct cal_bin_table *table, uint32_t first, uint32_t end)
{
    if (!table->end) {
        memset(table->counts + FILLER, 0, N_FILLERS * sizeof *table->counts);
        table->first = table->end = first;
    }
    if (first < table->first) {
        clear_bins(table, first, table->first);
        table->first = first;
    }
    if (end > table->end) {
        clear_bins(table, table->end, end);
        table->end = end;
    }
}

static uint32_t bin_of(float magnitude)
{
    return (uint32_t)cal_float_order(magnitude) >> CAL_BIN_SHIFT;
}

/* Counts `n` numbers, of values whose magnitudes lie from `least` to `greatest`. */
static void count_staged(struct cal_bin_table *table, uint32_t *staged, size_t n, float least,
                         float greatest)
{
    uint32_t first = bin_of(least), last = bin_of(greatest);
    uint64_t *counts = table->counts;
    open_bins(table, first, last + 1);
    if (first == last) {
        /* Constants, masks and signs: each increment would wait for the one before. */
        uint32_t positive = 0, negative = 0;
        for (size_t i = 0; i < n; i++) {
            positive += staged[i] == first;
            negative += staged[i] == first + CAL_TABLE_NEGATIVE;
        }
        counts[first] += positive;
        counts[first + CAL_TABLE_NEGATIVE] += negative;
        return;
    }
    for (size_t i = 0; i < UNROLL; i++)
        staged[n + i] = FILLER;
    for (size_t i = 0; i < n; i += UNROLL)
        for (size_t k = 0; k < UNROLL; k++)
            counts[staged[i + k]]++;
}

/* The numbers that wait to be counted, and the ends of their values' magnitudes. */
struct stage {
    size_t n;
    cal_vec least, greatest;
};

CAL_INLINE struct stage stage_flush(struct stage stage, uint32_t *staged,
                                    struct cal_bin_table *table)
{
    if (stage.n)
        count_staged(table, staged, stage.n, cal_vec_least(stage.least),
                     cal_vec_greatest(stage.greatest));
    return (struct stage){0, cal_vec_splat(INFINITY), cal_vec_splat(0)};
}

CAL_INLINE struct stage stage_add(struct stage stage, cal_vec v, uint32_t *staged,
                                  struct cal_bin_table *table)
{
    /* One signed comparison for 0 < |v| < infinity: the sum moves 1 to INT32_MIN, and 0 to the
     * top. */
    cal_ints magnitude = cal_vec_magnitude(v);
    cal_mask keep = cal_ints_less((cal_ints)((cal_bits)magnitude + INT32_MAX),
                                  cal_ints_splat(INT32_MIN + CAL_INFINITY_BITS - 1));
    stage.least =
        cal_vec_min(stage.least, cal_vec_select(keep, (cal_vec)magnitude, cal_vec_splat(INFINITY)));
    stage.greatest =
        cal_vec_max(stage.greatest, cal_vec_select(keep, (cal_vec)magnitude, cal_vec_splat(0)));
    stage.n += cal_bits_store_kept(staged + stage.n, keep, (cal_bits)v >> CAL_BIN_SHIFT,
                                   (cal_bits)cal_ints_iota() + FILLER);
    return __builtin_expect(stage.n < STAGED, 1) ? stage : stage_flush(stage, staged, table);
}

CAL_INLINE void count_bins_of(enum cal_dtype dtype, struct cal_panel panel, uint32_t *staged,
                              struct cal_bin_table *table)
{
    struct stage stage = stage_flush((struct stage){0}, staged, table);
    for (size_t layer = 0; layer < panel.depth; layer++) {
        for (size_t row = 0; row < panel.n_rows; row++) {
            const char *x = panel.data + layer * panel.layer_stride + row * panel.row_stride;
            size_t n = panel.length;
            for (; n >= CAL_LANES; n -= CAL_LANES, x += CAL_LANES * cal_dtype_size(dtype)) {
                cal_prefetch(x, BINS_AHEAD, CAL_LANES * cal_dtype_size(dtype));
                stage = stage_add(stage, cal_vec_load(dtype, x), staged, table);
            }
            if (n)
                stage = stage_add(stage, cal_vec_load_first(dtype, x, n), staged, table);
        }
    }
    stage_flush(stage, staged, table);
}

static void count_bins(const struct cal_panel *panel, struct cal_bin_table *table)
{
    _Alignas(CAL_CACHE_LINE) uint32_t staged[STAGED + CAL_LANES + UNROLL];
    /* Adjacent rows are read as one, so that short ones still fill their vectors. */
    struct cal_panel joined = *panel;
    size_t size = cal_dtype_size(panel->dtype);
    if (joined.row_stride == joined.length * size) {
        joined.length *= joined.n_rows;
        joined.n_rows = 1;
    }
    if (joined.layer_stride == joined.length * size) {
        joined.length *= joined.depth;
        joined.depth = 1;
    }
    CAL_FOR_DTYPE(panel->dtype, count_bins_of, joined, staged, table)
}

#endif
