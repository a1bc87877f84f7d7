/* bins.h: the histogram kernel.
 * Vectors turn a few hundred values into bin numbers, leaving out zeros: after a ReLU they would
 * all queue for one counter. Plain increments count the previous few hundred in the same loop, so
 * the processor's vector and integer units work side by side. */
#ifndef CAL_BINS_H
#define CAL_BINS_H

#include "solver/kernels/load.h"

enum {
    STAGED = 512,      /* numbers gathered before they are counted */
    BINS_AHEAD = 4096, /* bytes */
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

CAL_INLINE cal_bits fillers(void)
{
    return (cal_bits)cal_ints_iota() + FILLER;
}

static uint32_t bin_of(float magnitude)
{
    return (uint32_t)cal_float_order(magnitude) >> CAL_BIN_SHIFT;
}

/* Counts numbers that are all of one magnitude, as those of constants, masks and signs are.
 * One by one, each increment would wait for the one before. */
static void count_alike(uint64_t *counts, uint32_t bin, const uint32_t *numbers, size_t n)
{
    uint32_t positive = 0, negative = 0;
    for (size_t i = 0; i < n; i++) {
        positive += numbers[i] == bin;
        negative += numbers[i] == bin + CAL_TABLE_NEGATIVE;
    }
    counts[bin] += positive;
    counts[bin + CAL_TABLE_NEGATIVE] += negative;
}

struct stage {
    uint32_t *numbers, *spare;  /* the buffer being filled, and the one being counted */
    size_t n;                   /* in `numbers` */
    cal_vec least, greatest;    /* of the magnitudes behind `numbers` */
    const uint32_t *next, *end; /* what is left to count in `spare` */
};

CAL_INLINE struct stage stage_count_some(struct stage stage, struct cal_bin_table *table)
{
#pragma GCC unroll 16
    for (size_t i = 0; i < CAL_LANES; i++)
        table->counts[stage.next[i]]++;
    stage.next += CAL_LANES;
    return stage;
}

/* Counts the rest of the spare buffer, and swaps the two. */
CAL_INLINE struct stage stage_swap(struct stage stage, struct cal_bin_table *table)
{
    while (stage.next < stage.end)
        stage = stage_count_some(stage, table);
    if (!stage.n)
        return stage;
    uint32_t first = bin_of(cal_vec_least(stage.least)),
             last = bin_of(cal_vec_greatest(stage.greatest));
    open_bins(table, first, last + 1);
    if (first == last)
        count_alike(table->counts, first, stage.numbers, stage.n);
    cal_bits padding = fillers();
    memcpy(stage.numbers + stage.n, &padding, sizeof padding);
    return (struct stage){.numbers = stage.spare,
                          .spare = stage.numbers,
                          .least = cal_vec_splat(INFINITY),
                          .next = stage.numbers,
                          .end = stage.numbers + (first == last ? 0 : stage.n)};
}

CAL_INLINE struct stage stage_add(struct stage stage, cal_vec v, struct cal_bin_table *table)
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
    stage.n +=
        cal_bits_store_kept(stage.numbers + stage.n, keep, (cal_bits)v >> CAL_BIN_SHIFT, fillers());
    if (stage.next < stage.end)
        stage = stage_count_some(stage, table);
    return __builtin_expect(stage.n < STAGED, 1) ? stage : stage_swap(stage, table);
}

CAL_INLINE void count_bins_of(enum cal_dtype dtype, struct cal_panel panel, struct stage stage,
                              struct cal_bin_table *table)
{
    for (size_t layer = 0; layer < panel.depth; layer++) {
        for (size_t row = 0; row < panel.n_rows; row++) {
            const char *x = panel.data + layer * panel.layer_stride + row * panel.row_stride;
            size_t n = panel.length;
            for (; n >= CAL_LANES; n -= CAL_LANES, x += CAL_LANES * cal_dtype_size(dtype)) {
                cal_prefetch(x, BINS_AHEAD, CAL_LANES * cal_dtype_size(dtype));
                stage = stage_add(stage, cal_vec_load(dtype, x), table);
            }
            if (n)
                stage = stage_add(stage, cal_vec_load_first(dtype, x, n), table);
        }
    }
    stage_swap(stage_swap(stage, table), table);
}

static void count_bins(const struct cal_panel *panel, struct cal_bin_table *table)
{
    _Alignas(CAL_CACHE_LINE) uint32_t buffers[2][STAGED + 2 * CAL_LANES];
    struct stage stage = {.numbers = buffers[0],
                          .spare = buffers[1],
                          .least = cal_vec_splat(INFINITY),
                          .next = buffers[1],
                          .end = buffers[1]};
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
    CAL_FOR_DTYPE(panel->dtype, count_bins_of, joined, stage, table)
}

#endif
