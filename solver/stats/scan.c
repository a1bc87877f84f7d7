#include "solver/stats/scan.h"

#include <math.h>
#include <string.h>

#include "solver/base/array.h"

enum {
    /* Elements that stay in the nearest cache, to be read twice or out of order. */
    CACHED_TILE = 8192,
    GATHER_BYTES = 16384,
    PAIRS_TILE = 4096,
    /* Far-apart layers that a row is read from at once: the prefetcher follows only so many. */
    ROW_LAYERS = 8,
    /* Past this length, reducing a row's lanes costs less than reading out of order. */
    LONG_ROW = 256,
    SCRATCH_COLUMNS = 512,
    /* Rows of a multiple of this length fill the widest kernel's vectors. */
    FULL_ROW = 64,
};

/* The three dimensions that a kernel covers. Layers all fall in the same slices. Columns do too,
 * or else there is one row. */
struct box {
    const char *data;
    struct cal_dim columns, rows, layers;
    const struct cal_scan_arrays *arrays;
    ptrdiff_t slice; /* of the element at `data` */
};

static struct cal_panel panel_of(const struct box *box, enum cal_dtype dtype)
{
    return (struct cal_panel){box->data,
                              dtype,
                              box->columns.n,
                              box->rows.n,
                              box->layers.n,
                              (size_t)box->rows.stride,
                              (size_t)box->layers.stride};
}

static void run_kernels(struct cal_scan *scan, const struct box *box, enum cal_dtype dtype)
{
    const struct cal_kernels *kernels = scan->kernels;
    struct cal_panel panel = panel_of(box, dtype);
    struct cal_tally again = {0}, *tally = &scan->tally;
    if (scan->table) {
        kernels->count_bins(&panel, scan->table, tally);
        if (!scan->sliced)
            return;
        tally = &again; /* which must not count twice */
    }
    bool by_column = box->columns.step;
    ptrdiff_t at = box->slice;
    struct cal_extremes ranges = {.step = by_column ? 1 : box->rows.step};
    if (box->arrays->min)
        ranges = (struct cal_extremes){box->arrays->min + at, box->arrays->max + at, ranges.step};
    struct cal_powers all = box->arrays->powers;
    if (all.sum) {
        struct cal_powers powers = {all.sum + at, all.square + at, all.skipped + at};
        (by_column ? kernels->sum_columns : kernels->sum_rows)(&panel, &ranges, &powers);
    } else {
        (by_column ? kernels->range_columns : kernels->range_rows)(&panel, &ranges, tally);
    }
}

/* Moves a box to a dense copy of its elements, each of `size` bytes. */
static void make_dense(struct box *box, const void *dense, size_t size)
{
    box->data = dense;
    if (!box->columns.step) { /* one long row is read faster than short ones */
        box->columns.n *= box->layers.n;
        box->layers.n = 1;
    }
    box->layers.stride = (ptrdiff_t)(size * box->columns.n);
    box->rows.stride = box->layers.stride * (ptrdiff_t)box->layers.n;
}

/* Copies the elements that lie `offset` bytes after those of the box. */
static void gather(const struct cal_scan *scan, const struct box *box, ptrdiff_t offset,
                   char *dense)
{
    size_t size = cal_dtype_size(scan->dtype), row_size = size * box->columns.n;
    struct cal_copy copy = {.size = size,
                            .length = box->columns.n,
                            .n_rows = box->layers.n,
                            .stride = box->columns.stride,
                            .row_stride = box->layers.stride,
                            .to_row_stride = (ptrdiff_t)row_size};
    for (size_t row = 0; row < box->rows.n; row++) {
        copy.from = box->data + offset + (ptrdiff_t)row * box->rows.stride;
        copy.to = dense + row * row_size * box->layers.n;
        scan->kernels->copy(&copy);
    }
}

static bool has_partners_between(const struct cal_scan *scan, const struct box *box)
{
    ptrdiff_t size = (ptrdiff_t)cal_dtype_size(scan->dtype);
    return scan->of_pairs && scan->partner == size && box->columns.stride == 2 * size;
}

/* For a box of pairs, or one whose elements are not adjacent: runs the kernels on a dense copy. */
static void run_on_copy(struct cal_scan *scan, struct box box, bool adjacent)
{
    _Alignas(64) float dense[GATHER_BYTES / sizeof(float)];
    char *first = (char *)dense, *second = first + GATHER_BYTES / 2;
    ptrdiff_t partner = scan->partner;
    if (!adjacent) {
        gather(scan, &box, 0, first);
        if (scan->of_pairs)
            gather(scan, &box, partner, second);
        partner = second - first;
        make_dense(&box, dense, cal_dtype_size(scan->dtype));
    }
    if (scan->of_pairs) {
        _Alignas(64) float sums[PAIRS_TILE];
        struct cal_panel panel = panel_of(&box, scan->dtype);
        scan->kernels->add_pairs(&panel, partner, adjacent && has_partners_between(scan, &box),
                                 sums);
        make_dense(&box, sums, sizeof *sums);
        run_kernels(scan, &box, CAL_F32);
    } else {
        run_kernels(scan, &box, scan->dtype);
    }
}

/* Narrows `dim`, one of the box's own, to at most `n` indices from `start` on. */
static void crop(struct box *box, struct cal_dim *dim, size_t start, size_t n)
{
    box->data += (ptrdiff_t)start * dim->stride;
    box->slice += (ptrdiff_t)start * dim->step;
    dim->n = CAL_MIN(dim->n - start, n);
}

/* How many layers to read each row from before the next, when they lie further apart than rows. */
static size_t far_depth(const struct box *box)
{
    size_t cached = CACHED_TILE / (box->columns.n * box->rows.n);
    size_t followed = CAL_MIN(ROW_LAYERS, 1 + LONG_ROW / box->columns.n);
    return CAL_MAX(cached, followed);
}

/* The histogram kernel reads a dense copy of such runs faster than the runs themselves. */
static bool has_short_runs(const struct box *box)
{
    ptrdiff_t run = box->columns.stride * (ptrdiff_t)box->columns.n;
    return box->columns.n < FULL_ROW && box->layers.n > 1 && box->layers.stride != run &&
           box->rows.stride != run;
}

/* The columns' step must be 0 or 1. */
static void scan_tiles(struct cal_scan *scan, const struct box *box)
{
    size_t size = cal_dtype_size(scan->dtype);
    bool adjacent = box->columns.stride == (ptrdiff_t)size && !(scan->table && has_short_runs(box));
    adjacent |= has_partners_between(scan, box);
    bool far_layers = box->rows.n > 1 && box->layers.stride > box->rows.stride;
    size_t room = !adjacent                     ? GATHER_BYTES / size / (scan->of_pairs ? 2 : 1)
                  : scan->of_pairs              ? PAIRS_TILE
                  : scan->table && scan->sliced ? CACHED_TILE
                                                : CAL_PANEL_LIMIT;
    bool in_place = adjacent && !scan->of_pairs;
    if (in_place && !far_layers && box->columns.n * box->rows.n * box->layers.n <= room) {
        run_kernels(scan, box, scan->dtype);
        return;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no box is empty
    size_t length = CAL_MIN(box->columns.n, room), depth = CAL_MIN(box->layers.n, room / length);
    if (far_layers)
        depth = CAL_MIN(depth, scan->table ? 1 : far_depth(box));
    size_t n_rows = CAL_MIN(box->rows.n, room / (length * depth));
    for (size_t layer = 0; layer < box->layers.n; layer += depth) {
        for (size_t row = 0; row < box->rows.n; row += n_rows) {
            for (size_t column = 0; column < box->columns.n; column += length) {
                struct box tile = *box;
                crop(&tile, &tile.layers, layer, depth);
                crop(&tile, &tile.rows, row, n_rows);
                crop(&tile, &tile.columns, column, length);
                if (in_place)
                    run_kernels(scan, &tile, scan->dtype);
                else
                    run_on_copy(scan, tile, adjacent);
            }
        }
    }
}

/* How many layers to read as one long row. A few channels, such as 3, would leave most of a
 * vector idle; 64 layers of them fill 12 vectors, and each lane still sees a single channel. */
static size_t layers_to_join(const struct box *box)
{
    size_t length = box->columns.n;
    if (length > SCRATCH_COLUMNS / 2 ||
        box->layers.stride != box->columns.stride * (ptrdiff_t)length)
        return 1;
    size_t n = 1;
    while (n * length % FULL_ROW && 2 * n * length <= SCRATCH_COLUMNS)
        n *= 2;
    return box->layers.n >= 8 * n ? n : 1;
}

/* Adds `n` adjacent places of `from` to those of `to` that are `step` apart. */
static inline void add_places(const struct cal_scan_arrays *to, ptrdiff_t at, ptrdiff_t step,
                              const struct cal_scan_arrays *from, size_t first, size_t n)
{
    for (size_t i = 0; to->min && i < n; i++) {
        ptrdiff_t k = at + (ptrdiff_t)i * step;
        to->min[k] = CAL_MIN(from->min[first + i], to->min[k]);
        to->max[k] = CAL_MAX(from->max[first + i], to->max[k]);
    }
    for (size_t i = 0; to->powers.sum && i < n; i++) {
        ptrdiff_t k = at + (ptrdiff_t)i * step;
        to->powers.sum[k] += from->powers.sum[first + i];
        to->powers.square[k] += from->powers.square[first + i];
        to->powers.skipped[k] += from->powers.skipped[first + i];
    }
}

/* Scans `joined` layers' columns into adjacent places, and then adds those to the box's own. */
static void scan_through_scratch(struct cal_scan *scan, const struct box *box, size_t joined)
{
    _Alignas(64) float min[SCRATCH_COLUMNS], max[SCRATCH_COLUMNS];
    _Alignas(64) double powers[3 * SCRATCH_COLUMNS];
    size_t length = box->columns.n, n = joined * length, rest = box->layers.n % joined;
    for (size_t i = 0; i < n; i++) {
        min[i] = INFINITY;
        max[i] = -INFINITY;
    }
    struct cal_scan_arrays scratch = {.min = box->arrays->min ? min : NULL, .max = max};
    if (box->arrays->powers.sum)
        scratch.powers = (struct cal_powers){memset(powers, 0, 3 * n * sizeof *powers), powers + n,
                                             powers + 2 * n};
    struct box wide = {
        box->data, {n, box->columns.stride, 1},
        box->rows, {box->layers.n / joined, box->layers.stride * (ptrdiff_t)joined, 0},
        &scratch,  0};
    scan_tiles(scan, &wide);
    if (rest) {
        wide.data += (ptrdiff_t)wide.layers.n * wide.layers.stride;
        wide.columns.n = rest * length;
        wide.layers.n = 1;
        scan_tiles(scan, &wide);
    }
    for (size_t half = n / 2; joined > 1; joined /= 2, half /= 2)
        add_places(&scratch, 0, 1, &scratch, half, half);
    add_places(box->arrays, box->slice, box->columns.step, &scratch, 0, length);
}

static void scan_box(struct cal_scan *scan, const struct box *box)
{
    size_t joined = box->columns.step ? layers_to_join(box) : 1;
    if (joined == 1 && (box->columns.step == 0 || box->columns.step == 1)) {
        scan_tiles(scan, box);
        return;
    }
    for (size_t column = 0; column < box->columns.n; column += SCRATCH_COLUMNS) {
        struct box strip = *box;
        crop(&strip, &strip.columns, column, SCRATCH_COLUMNS);
        scan_through_scratch(scan, &strip, joined);
    }
}

/* Takes out the fastest outer dimension that moves between slices, or that does not. */
static struct cal_dim take(struct cal_traversal *traversal, bool sliced)
{
    for (int d = 1; d < traversal->rank; d++) {
        struct cal_dim dim = traversal->dims[d];
        if ((dim.step != 0) == sliced) {
            traversal->rank--;
            memmove(&traversal->dims[d], &traversal->dims[d + 1],
                    (size_t)(traversal->rank - d) * sizeof dim);
            return dim;
        }
    }
    return (struct cal_dim){.n = 1};
}

/* Scans `box` at each index of the traversal's dimensions from `d` down to 1. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the rank
static void scan_outer(struct cal_scan *scan, const struct cal_traversal *traversal, int d,
                       const struct box *box)
{
    if (d == 0) {
        scan_box(scan, box);
        return;
    }
    for (size_t i = 0; i < traversal->dims[d].n; i++) {
        struct box moved = *box;
        struct cal_dim dim = traversal->dims[d];
        crop(&moved, &dim, i, 1);
        scan_outer(scan, traversal, d - 1, &moved);
    }
}

static void scan_traversal(struct cal_scan *scan, struct cal_traversal *traversal)
{
    struct box box = {.data = traversal->data,
                      .columns = traversal->dims[0],
                      .rows = {.n = 1},
                      .layers = take(traversal, false),
                      .arrays = &scan->arrays,
                      .slice = traversal->slice};
    if (!box.columns.step)
        box.rows = take(traversal, scan->sliced);
    scan_outer(scan, traversal, traversal->rank - 1, &box);
}

void cal_scan_tensor(struct cal_scan *scan, const struct cal_tensor *tensor,
                     const struct cal_shard *shard)
{
    scan->dtype = tensor->dtype;
    scan->sliced = shard->slicing.n_channels;
    for (int part = 0; shard->n && part < cal_traversal_count(shard); part++) {
        struct cal_traversal traversal;
        if (cal_traversal_init(&traversal, tensor, shard, part))
            scan_traversal(scan, &traversal);
    }
}
