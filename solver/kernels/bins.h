/* bins.h: the histogram kernel.
 * Vectors turn a few hundred values into bin numbers, leaving out zeros: after a ReLU they would
 * all queue for one counter. Plain increments count the previous few hundred in the same loop, so
 * the processor's vector and integer units work side by side. Increments set the pace, at about
 * one a cycle, so the vector units also have time to find the range. */
#ifndef CAL_BINS_H
#define CAL_BINS_H

#include "solver/kernels/ends.h"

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
    return ((cal_bits)cal_vec_splat(magnitude))[0] >> CAL_BIN_SHIFT;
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
    cal_vec least;              /* of the magnitudes behind `numbers` */
    struct ends ends, earlier;  /* of the values read since the last swap, and before it */
    const uint32_t *next, *end; /* what is left to count in `spare` */
    struct sieve sieve;
};

CAL_INLINE void stage_count_some(struct stage *stage, struct cal_bin_table *table)
{
#pragma GCC unroll 16
    for (size_t i = 0; i < CAL_LANES; i++)
        table->counts[stage->next[i]]++;
    stage->next += CAL_LANES;
}

/* Counts the rest of the spare buffer, and swaps the two. */
CAL_INLINE void stage_swap(struct stage *stage, struct cal_bin_table *table)
{
    while (stage->next < stage->end)
        stage_count_some(stage, table);
    if (!stage->n)
        return;
    uint32_t first = bin_of(cal_vec_least(stage->least));
    uint32_t last = bin_of(cal_vec_greatest(cal_vec_max(stage->ends.hi, -stage->ends.lo)));
    open_bins(table, first, last + 1);
    if (first == last)
        count_alike(table->counts, first, stage->numbers, stage->n);
    uint32_t *filled = stage->numbers;
    cal_bits_store(4, filled + stage->n, fillers());
    stage->next = filled;
    stage->end = filled + (first == last ? 0 : stage->n);
    stage->numbers = stage->spare;
    stage->spare = filled;
    stage->n = 0;
    stage->least = cal_vec_splat(INFINITY);
    stage->earlier = ends_hull(stage->earlier, stage->ends);
    stage->ends = ends_empty();
}

/* One signed comparison for 0 < |v| < infinity: the sum moves 1 to INT32_MIN, and 0 to the top. */
CAL_INLINE cal_mask has_bin(cal_vec v)
{
    return cal_ints_less((cal_ints)((cal_bits)cal_vec_magnitude(v) + INT32_MAX),
                         cal_ints_splat(INT32_MIN + CAL_INFINITY_BITS - 1));
}

/* Adds a vector of which every lane has a bin. */
CAL_INLINE void stage_add_all(struct stage *stage, cal_vec v, struct cal_bin_table *table)
{
    stage->least = cal_vec_min(stage->least, (cal_vec)cal_vec_magnitude(v));
    stage->ends = ends_hull(stage->ends, (struct ends){v, v});
    cal_bits_store(4, stage->numbers + stage->n, (cal_bits)v >> CAL_BIN_SHIFT);
    stage->n += CAL_LANES;
    if (__builtin_expect(stage->next < stage->end, true))
        stage_count_some(stage, table);
}

/* Adds the first `n` lanes of any vector. The others must be 0. */
CAL_INLINE void stage_add(struct stage *stage, cal_vec v, size_t n, struct cal_bin_table *table)
{
    cal_mask keep = has_bin(v);
    stage->least = cal_vec_min(
        stage->least, cal_vec_select(keep, (cal_vec)cal_vec_magnitude(v), cal_vec_splat(INFINITY)));
    stage->ends = ends_hull(stage->ends, ends_first(ends_of(&stage->sieve, v), n));
    stage->n += cal_bits_store_kept(stage->numbers + stage->n, keep, (cal_bits)v >> CAL_BIN_SHIFT,
                                    fillers());
    if (stage->next < stage->end)
        stage_count_some(stage, table);
}

/* Adds at most STAGED elements. These loops make no calls, so their constants stay in registers. */
CAL_INLINE void stage_read(enum cal_dtype dtype, struct stage *stage, const char *x, size_t n,
                           size_t ahead, struct cal_bin_table *table)
{
    size_t size = CAL_LANES * cal_dtype_size(dtype);
    const char *end = x + n / CAL_LANES * size;
    for (; x < end; x += size) {
        cal_vec v = cal_vec_load(dtype, x);
        if (__builtin_expect(!cal_mask_all(has_bin(v)), false))
            break;
        cal_prefetch(x, ahead, size);
        stage_add_all(stage, v, table);
    }
    for (; x < end; x += size) {
        cal_prefetch(x, ahead, size);
        stage_add(stage, cal_vec_load(dtype, x), CAL_LANES, table);
    }
    if (n % CAL_LANES) {
        cal_prefetch(x, ahead, 1);
        stage_add(stage, cal_vec_load_first(dtype, x, n % CAL_LANES), n % CAL_LANES, table);
    }
}

CAL_INLINE void count_bins_of(enum cal_dtype dtype, struct cal_panel panel, struct stage stage,
                              struct cal_bin_table *table, struct cal_tally *tally)
{
    size_t size = cal_dtype_size(dtype), ahead = cal_panel_ahead(panel, BINS_AHEAD);
    for (size_t row = 0; row < panel.n_rows; row++) {
        for (size_t layer = 0; layer < panel.depth; layer++) {
            const char *x = panel.data + layer * panel.layer_stride + row * panel.row_stride;
            for (size_t at = 0; at < panel.length; at += STAGED) {
                size_t n = panel.length - at < STAGED ? panel.length - at : STAGED;
                stage_read(dtype, &stage, x + at * size, n, ahead, table);
                if (stage.n >= STAGED)
                    stage_swap(&stage, table);
            }
        }
    }
    stage_swap(&stage, table);
    while (stage.next < stage.end)
        stage_count_some(&stage, table);
    tally_add(tally, ends_hull(stage.earlier, stage.ends), stage.sieve);
}

static void count_bins(const struct cal_panel *panel, struct cal_bin_table *table,
                       struct cal_tally *tally)
{
    _Alignas(CAL_CACHE_LINE) uint32_t buffers[2][2 * STAGED + 2 * CAL_LANES];
    struct stage stage = {.numbers = buffers[0],
                          .spare = buffers[1],
                          .least = cal_vec_splat(INFINITY),
                          .ends = ends_empty(),
                          .earlier = ends_empty(),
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
    CAL_FOR_DTYPE(panel->dtype, count_bins_of, joined, stage, table, tally);
}

#endif
