#include "server/runs/buckets.h"

#include <stdlib.h>

#include "solver/stats/sums.h"
#include "solver/steps/bucket.h"

enum { BUSY_BUCKETS = 24 };
enum { LARGEST_PIECE_BYTES = 4 << 20 /* in memory */, SMALL_PIECE_BYTES = 128 << 10 /* stored */ };

/* A commit folds about so much, and so many times what it adds. That keeps up, since a fold leaves
 * two thirds at most of tensors that came before. */
enum { FOLD_BYTES = 1 << 20, FOLD_FACTOR = 3 };

/* The roundest id above the first and up to the last, or the only one. */
static int64_t middle_of(struct cal_span ids)
{
    uint64_t differing = (uint64_t)(ids.first ^ ids.last);
    int n_low_bits = differing ? 63 - __builtin_clzll(differing) : 0;
    return ids.last >> n_low_bits << n_low_bits;
}

/* Only schema 1 made such pieces. They may be of any size, so they stay as they are. */
static bool is_unstriped(const struct cal_piece *piece)
{
    return piece->bytes > LARGEST_PIECE_BYTES && piece->ids.first != piece->ids.last;
}

static int64_t stripe_of(const struct cal_piece *piece)
{
    if (piece->bytes < SMALL_PIECE_BYTES || cal_span_is_empty(piece->ids))
        return -1;
    return 2 * middle_of(piece->ids) + (piece->ids.first == piece->ids.last);
}

/* A piece is folded with the smaller ones once together they are over so many times its size.
 * So a large piece is rewritten only after much has been written beside it. Past the newest buckets
 * a piece seldom gains another, and the two would stay apart for much of the run. */
static bool is_worth_folding(int64_t total, int64_t largest, size_t bucket)
{
    return bucket < BUSY_BUCKETS ? total > 3 * largest : 2 * total > 3 * largest;
}

static int compare_buckets(const struct cal_piece *a, const struct cal_piece *b, int64_t highest)
{
    return cal_bucket_compare(cal_bucket_of(a->steps, highest), cal_bucket_of(b->steps, highest));
}

static int compare_pieces(const void *a, const void *b, void *highest)
{
    const struct cal_piece *x = a, *y = b;
    int order = compare_buckets(x, y, *(int64_t *)highest);
    if (!order)
        order = (stripe_of(x) > stripe_of(y)) - (stripe_of(x) < stripe_of(y));
    return order ? order : (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

void cal_buckets_sort(struct cal_attempt *attempt)
{
    struct cal_pieces *pieces = &attempt->pieces;
    int64_t highest = cal_extent_highest(attempt->extent);
    if (pieces->n > 1)
        qsort_r(pieces->items, pieces->n, sizeof *pieces->items, compare_pieces, &highest);
}

size_t cal_buckets_next(const struct cal_attempt *attempt, size_t first, struct cal_span *steps)
{
    const struct cal_piece *items = attempt->pieces.items;
    int64_t highest = cal_extent_highest(attempt->extent);
    size_t end = first + 1;
    *steps = items[first].steps;
    while (end < attempt->pieces.n && compare_buckets(&items[first], &items[end], highest) == 0)
        *steps = cal_span_hull(*steps, items[end++].steps);
    return end;
}

int cal_buckets_load(const struct cal_stored_run *run, const struct cal_attempt *attempt,
                     size_t first, size_t end, struct cal_sheet *sheet, struct cal_error *err)
{
    int rc = 0;
    for (size_t i = first; i < end && !rc; i++)
        rc = cal_piece_load(run, attempt->slot, &attempt->pieces.items[i], sheet, err);
    return rc;
}

/* Not of weights: a fold drops replaced ones, so their counts would depend on when it comes. */
static void count_non_finite(struct cal_piece *piece, const struct cal_rows *rows)
{
    for (size_t i = 0; i < rows->n; i++) {
        const struct cal_summary *summary = &rows->items[i].summary;
        if (rows->items[i].weight)
            continue;
        piece->nan = (int64_t)cal_count_sum(piece->nan, summary->nan);
        piece->inf =
            (int64_t)cal_count_sum(piece->inf, cal_count_sum(summary->pos_inf, summary->neg_inf));
    }
}

/* Sets `half`, which has room, to the rows on one side of `middle`. It borrows their summaries. */
static void take_half(const struct cal_rows *rows, int64_t middle, bool is_upper,
                      struct cal_rows *half)
{
    const struct cal_columns *c = &rows->columns;
    half->n = half->columns.n = 0;
    for (size_t i = 0; i < c->n; i++)
        if ((c->ids[i] >= middle) == is_upper)
            cal_columns_append(&half->columns, c->ids[i], (struct cal_range){c->min[i], c->max[i]},
                               c->batches[i], c->count[i]);
    for (size_t i = 0; i < rows->n; i++)
        if ((rows->items[i].id >= middle) == is_upper)
            half->items[half->n++] = rows->items[i];
}

static int add_rows(struct cal_stored_run *run, struct cal_attempt *attempt, struct cal_span steps,
                    const struct cal_rows *rows, struct cal_error *err)
{
    struct cal_span ids = cal_rows_ids(rows);
    if (ids.first == ids.last || cal_rows_fit(rows, LARGEST_PIECE_BYTES)) {
        struct cal_piece piece = {.steps = steps, .ids = ids};
        int rc = cal_piece_store(run, rows, &piece, err);
        count_non_finite(&piece, rows);
        return rc ? rc : cal_pieces_append(&attempt->pieces, piece, err);
    }
    struct cal_rows half = {0};
    int rc = cal_rows_reserve(&half, rows->columns.n, rows->n, err);
    for (int is_upper = 0; is_upper < 2 && !rc; is_upper++) {
        take_half(rows, middle_of(ids), is_upper, &half);
        rc = add_rows(run, attempt, steps, &half, err);
    }
    half.n = 0;
    cal_rows_fini(&half);
    return rc;
}

int cal_buckets_add(struct cal_stored_run *run, struct cal_attempt *attempt,
                    const struct cal_sheet *sheet, struct cal_error *err)
{
    return cal_rows_is_empty(&sheet->rows)
               ? 0
               : add_rows(run, attempt, sheet->steps, &sheet->rows, err);
}

/* Leaves the folded pieces in the list, with no records. */
static int fold(struct cal_stored_run *run, struct cal_attempt *attempt, size_t first, size_t end,
                struct cal_error *err)
{
    struct cal_sheet sheet = {.steps = CAL_SPAN_EMPTY};
    int rc = cal_buckets_load(run, attempt, first, end, &sheet, err);
    /* A damaged piece stays for queries to report. It must not stop the run's new steps. */
    bool damaged = rc == CAL_EIO;
    for (size_t i = first; i < end && !rc; i++) {
        rc = cal_piece_remove(run, &attempt->pieces.items[i], err);
        attempt->pieces.items[i].n_records = 0;
    }
    if (!rc)
        rc = cal_buckets_add(run, attempt, &sheet, err);
    cal_sheet_fini(&sheet);
    return damaged ? 0 : rc;
}

static int64_t bytes_of(const struct cal_pieces *pieces, size_t first, size_t end)
{
    int64_t bytes = 0;
    for (size_t i = first; i < end; i++)
        bytes += pieces->items[i].bytes;
    return bytes;
}

/* Folds what is worth it in each stripe of one bucket, until `*allowance` is used up. */
static int fold_bucket(struct cal_stored_run *run, struct cal_attempt *attempt, size_t first,
                       size_t end, size_t bucket, int64_t *allowance, struct cal_error *err)
{
    const struct cal_pieces *pieces = &attempt->pieces;
    int rc = 0;
    for (size_t next = first; *allowance > 0 && first < end && !rc; first = next) {
        size_t fold_end = first;
        int64_t total = 0, stripe = stripe_of(&pieces->items[first]);
        for (; next < end && stripe_of(&pieces->items[next]) == stripe; next++) {
            total += pieces->items[next].bytes;
            if (is_worth_folding(total, pieces->items[next].bytes, bucket) &&
                !is_unstriped(&pieces->items[next]))
                fold_end = next + 1;
        }
        *allowance -= bytes_of(pieces, first, fold_end);
        if (fold_end > first)
            rc = fold(run, attempt, first, fold_end, err);
    }
    return rc;
}

static int fold_all(struct cal_stored_run *run, struct cal_attempt *attempt, int64_t allowance,
                    struct cal_error *err)
{
    struct cal_pieces *pieces = &attempt->pieces;
    cal_buckets_sort(attempt);
    int rc = 0;
    size_t n = pieces->n, kept = 0;
    for (size_t first = 0, end = 0, bucket = 0; first < n && !rc; first = end, bucket++) {
        struct cal_span steps;
        end = cal_buckets_next(attempt, first, &steps);
        rc = fold_bucket(run, attempt, first, CAL_MIN(end, n), bucket, &allowance, err);
    }
    for (size_t i = 0; i < pieces->n; i++)
        if (pieces->items[i].n_records > 0)
            pieces->items[kept++] = pieces->items[i];
    pieces->n = kept;
    return rc;
}

int cal_buckets_save(struct cal_stored_run *run, struct cal_attempt *attempt, struct cal_error *err)
{
    struct cal_timeline *waiting = &attempt->waiting;
    waiting->highest = CAL_MAX(cal_extent_highest(attempt->extent), 0);
    size_t n_before = attempt->pieces.n;
    int rc = cal_timeline_coarsen(waiting, err);
    for (size_t i = 0; i < waiting->n && !rc; i++)
        rc = cal_buckets_add(run, attempt, &waiting->sheets[i], err);
    cal_timeline_fini(waiting);
    int64_t added = bytes_of(&attempt->pieces, n_before, attempt->pieces.n);
    return rc ? rc : fold_all(run, attempt, FOLD_BYTES + FOLD_FACTOR * added, err);
}
