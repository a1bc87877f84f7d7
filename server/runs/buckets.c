#include "server/runs/buckets.h"

#include <stdlib.h>

#include "solver/stats/count.h"
#include "solver/steps/bucket.h"

enum { BUSY_GROUPS = 24 };

/* A piece is folded with the smaller ones once together they are over so many times its size.
 * So a large piece is rewritten only after much has been written beside it. Past the newest groups
 * a piece seldom gains another, and the two would stay apart for much of the run. */
static bool is_worth_folding(int64_t total, int64_t largest, size_t group)
{
    return group < BUSY_GROUPS ? total > 3 * largest : 2 * total > 3 * largest;
}

static int compare_buckets(const struct cal_head *head, const struct cal_piece *a,
                           const struct cal_piece *b)
{
    return cal_bucket_compare(cal_bucket_of(a->steps, head->steps.last),
                              cal_bucket_of(b->steps, head->steps.last));
}

/* Pieces that compare equal here may be folded. */
static int compare_groups(const struct cal_head *head, const struct cal_piece *a,
                          const struct cal_piece *b)
{
    int order = compare_buckets(head, a, b);
    return order ? order : a->earlier - b->earlier;
}

static int compare_pieces(const void *a, const void *b, void *head)
{
    const struct cal_piece *x = a, *y = b;
    int order = compare_groups(head, x, y);
    return order ? order : (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

void cal_pieces_sort(struct cal_head *head)
{
    if (head->n_pieces > 1)
        qsort_r(head->pieces, head->n_pieces, sizeof *head->pieces, compare_pieces, head);
}

size_t cal_pieces_bucket(const struct cal_head *head, size_t first, struct cal_span *steps)
{
    size_t end = first;
    *steps = CAL_SPAN_EMPTY;
    while (end < head->n_pieces &&
           compare_buckets(head, &head->pieces[first], &head->pieces[end]) == 0)
        *steps = cal_span_hull(*steps, head->pieces[end++].steps);
    return end;
}

int cal_pieces_load(const struct cal_stored_run *run, size_t first, size_t end,
                    struct cal_sheet *sheet, struct cal_error *err)
{
    int rc = 0;
    for (size_t i = first; i < end && !rc; i++)
        rc = cal_piece_load(run, &run->head.pieces[i], sheet, err);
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

int cal_pieces_add(struct cal_stored_run *run, const struct cal_sheet *sheet, bool earlier,
                   struct cal_error *err)
{
    struct cal_head *head = &run->head;
    if (cal_rows_is_empty(&sheet->rows))
        return 0;
    if (!CAL_RESERVE(head->pieces, head->pieces_capacity, head->n_pieces + 1))
        return CAL_FAIL_NOMEM(err);
    struct cal_piece *piece = &head->pieces[head->n_pieces++];
    int rc = cal_piece_store(run, sheet, piece, err);
    piece->earlier = earlier;
    count_non_finite(piece, &sheet->rows);
    return rc;
}

/* Leaves a gap in the list, for `close_gaps`. */
static int drop(struct cal_stored_run *run, struct cal_piece *piece, struct cal_error *err)
{
    struct cal_key key = {CAL_KIND_ROWS, run->name, piece->index};
    int64_t last = piece->index + piece->n_records - 1;
    piece->n_records = 0;
    return cal_store_remove(run->store, key, last, err);
}

static void close_gaps(struct cal_head *head)
{
    size_t kept = 0;
    for (size_t i = 0; i < head->n_pieces; i++)
        if (head->pieces[i].n_records > 0)
            head->pieces[kept++] = head->pieces[i];
    head->n_pieces = kept;
}

static int fold(struct cal_stored_run *run, size_t first, size_t end, struct cal_error *err)
{
    struct cal_sheet sheet = {.steps = CAL_SPAN_EMPTY};
    int rc = cal_pieces_load(run, first, end, &sheet, err);
    /* A damaged piece stays for queries to report. It must not stop the run's new steps. */
    bool damaged = rc == CAL_EIO;
    for (size_t i = first; i < end && !rc; i++)
        rc = drop(run, &run->head.pieces[i], err);
    if (!rc)
        rc = cal_pieces_add(run, &sheet, run->head.pieces[first].earlier, err);
    cal_sheet_fini(&sheet);
    return damaged ? 0 : rc;
}

int cal_pieces_fold(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    cal_pieces_sort(head);
    int rc = 0;
    size_t n = head->n_pieces;
    for (size_t first = 0, end = 0, group = 0; first < n && !rc; first = end, group++) {
        size_t fold_end = first;
        int64_t total = 0;
        for (; end < n && compare_groups(head, &head->pieces[first], &head->pieces[end]) == 0;
             end++) {
            total += head->pieces[end].bytes;
            if (is_worth_folding(total, head->pieces[end].bytes, group))
                fold_end = end + 1;
        }
        if (fold_end > first)
            rc = fold(run, first, fold_end, err);
    }
    close_gaps(head);
    return rc;
}

int cal_pieces_retire(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    cal_pieces_sort(head);
    int rc = 0;
    for (size_t first = 0, end = 0; first < head->n_pieces; first = end) {
        /* With its bucket's steps, a piece fares the same whether it has been folded or not. */
        struct cal_span steps;
        end = cal_pieces_bucket(head, first, &steps);
        for (size_t i = first; i < end && !rc; i++) {
            head->pieces[i].steps = steps;
            head->pieces[i].earlier = true;
            if (cal_span_is_empty(steps) || cal_span_is_empty(head->steps))
                rc = drop(run, &head->pieces[i], err);
        }
    }
    close_gaps(head);
    return rc;
}

/* A frozen weight may have been sent only once. */
static int keep_weights_before(struct cal_stored_run *run, const struct cal_rows *rows,
                               int64_t step, struct cal_error *err)
{
    struct cal_sheet kept = {.steps = CAL_SPAN_EMPTY};
    int rc = 0;
    for (struct cal_row *row = rows->items; row != rows->items + rows->n && !rc; row++) {
        if (row->weight && row->step < step) {
            kept.steps = cal_span_hull(kept.steps, cal_span_of(row->step));
            rc = cal_sheet_add(&kept, &(struct cal_rows){.items = row, .n = 1}, err);
        }
    }
    if (!rc)
        rc = cal_pieces_add(run, &kept, true, err);
    cal_sheet_fini(&kept);
    return rc;
}

int cal_pieces_cut(struct cal_stored_run *run, int64_t step, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    struct cal_sheet straddling = {.steps = CAL_SPAN_EMPTY};
    int rc = 0;
    for (size_t i = 0; i < head->n_pieces && !rc; i++) {
        struct cal_piece *piece = &head->pieces[i];
        if (!piece->earlier || piece->steps.last < step)
            continue;
        rc = piece->steps.first < step ? cal_piece_load(run, piece, &straddling, err) : 0;
        /* Damage must not stop a restart, which sends the weights that it trains again. */
        if (!rc || rc == CAL_EIO)
            rc = drop(run, piece, err);
    }
    close_gaps(head);
    if (!rc && straddling.rows.n > 0)
        rc = keep_weights_before(run, &straddling.rows, step, err);
    cal_sheet_fini(&straddling);
    return rc;
}
