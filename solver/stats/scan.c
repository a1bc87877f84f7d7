#include "solver/stats/scan.h"

#include <math.h>
#include <string.h>

#include "solver/base/array.h"

enum {
    /* Elements that stay in the nearest cache, to be read twice or out of order. */
    CACHED_TILE = 8192,
    GATHER_BYTES = 16384,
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
    float *min, *max; /* of the element at `data` */
};

static void run_kernels(struct cal_scan *scan, const struct box *box)
{
    struct cal_panel panel = {box->data,
                              scan->dtype,
                              box->columns.n,
                              box->rows.n,
                              box->layers.n,
                              (size_t)box->rows.stride,
                              (size_t)box->layers.stride};
    struct cal_tally again = {0}, *tally = &scan->tally;
    if (scan->table) {
        scan->kernels->count_bins(&panel, scan->table, tally);
        if (!scan->sliced)
            return;
        tally = &again; /* which must not count twice */
    }
    if (box->columns.step)
        scan->kernels->range_columns(&panel, &(struct cal_extremes){box->min, box->max, 1}, tally);
    else
        scan->kernels->range_rows(
            &panel, &(struct cal_extremes){box->min, box->max, box->rows.step}, tally);
}

/* For a box whose elements are not adjacent: runs the kernels on a dense copy. */
static void run_gathered(struct cal_scan *scan, struct box box)
{
    _Alignas(64) char dense[GATHER_BYTES];
    size_t size = cal_dtype_size(scan->dtype), row_size = size * box.columns.n;
    struct cal_copy copy = {.size = size,
                            .length = box.columns.n,
                            .n_rows = box.layers.n,
                            .stride = box.columns.stride,
                            .row_stride = box.layers.stride,
                            .to_row_stride = (ptrdiff_t)row_size};
    for (size_t row = 0; row < box.rows.n; row++) {
        copy.from = box.data + (ptrdiff_t)row * box.rows.stride;
        copy.to = dense + row * row_size * box.layers.n;
        scan->kernels->copy(&copy);
    }
    box.data = dense;
    box.layers.stride = (ptrdiff_t)row_size;
    box.rows.stride = (ptrdiff_t)(row_size * box.layers.n);
    run_kernels(scan, &box);
}

/* Narrows `dim`, one of the box's own, to at most `n` indices from `start` on. */
static void crop(struct box *box, struct cal_dim *dim, size_t start, size_t n)
{
    box->data += (ptrdiff_t)start * dim->stride;
    box->min += (ptrdiff_t)start * dim->step;
    box->max += (ptrdiff_t)start * dim->step;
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
    bool far_layers = box->rows.n > 1 && box->layers.stride > box->rows.stride;
    size_t room = !adjacent                     ? GATHER_BYTES / size
                  : scan->table && scan->sliced ? CACHED_TILE
                                                : CAL_PANEL_LIMIT;
    if (adjacent && !far_layers && box->columns.n * box->rows.n * box->layers.n <= room) {
        run_kernels(scan, box);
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
                if (adjacent)
                    run_kernels(scan, &tile);
                else
                    run_gathered(scan, tile);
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

/* Finds adjacent ranges for `joined` layers' columns, and then widens the box's own by them. */
static void scan_through_scratch(struct cal_scan *scan, const struct box *box, size_t joined)
{
    _Alignas(64) float min[SCRATCH_COLUMNS], max[SCRATCH_COLUMNS];
    size_t length = box->columns.n, rest = box->layers.n % joined;
    for (size_t i = 0; i < joined * length; i++) {
        min[i] = INFINITY;
        max[i] = -INFINITY;
    }
    struct box wide = {
        box->data, {joined * length, box->columns.stride, 1},
        box->rows, {box->layers.n / joined, box->layers.stride * (ptrdiff_t)joined, 0},
        min,       max};
    scan_tiles(scan, &wide);
    if (rest) {
        wide.data += (ptrdiff_t)wide.layers.n * wide.layers.stride;
        wide.columns.n = rest * length;
        wide.layers.n = 1;
        scan_tiles(scan, &wide);
    }
    for (size_t half = joined * length / 2; joined > 1; joined /= 2, half /= 2) {
        for (size_t i = 0; i < half; i++) {
            min[i] = min[half + i] < min[i] ? min[half + i] : min[i];
            max[i] = max[half + i] > max[i] ? max[half + i] : max[i];
        }
    }
    for (size_t i = 0; i < length; i++) {
        ptrdiff_t at = (ptrdiff_t)i * box->columns.step;
        box->min[at] = min[i] < box->min[at] ? min[i] : box->min[at];
        box->max[at] = max[i] > box->max[at] ? max[i] : box->max[at];
    }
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

/* Takes from the traversal its fastest outer dimension that moves between slices, or that does not.
 */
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

void cal_scan_view(struct cal_scan *scan, struct cal_traversal *traversal)
{
    struct box box = {.data = traversal->data,
                      .columns = traversal->dims[0],
                      .rows = {.n = 1},
                      .layers = take(traversal, false),
                      .min = scan->min + traversal->slice,
                      .max = scan->max + traversal->slice};
    if (!box.columns.step)
        box.rows = take(traversal, scan->sliced);
    scan_outer(scan, traversal, traversal->rank - 1, &box);
}
