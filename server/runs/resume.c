#include "server/runs/resume.h"

#include <stdlib.h>

#include "solver/stats/sums.h"

static bool covers(const struct cal_attempt *earlier, int64_t from, int64_t to)
{
    return earlier->first_step <= to && cal_attempt_reached(earlier) >= from;
}

static bool descends(const struct cal_head *head, const struct cal_attempt *attempt,
                     const struct cal_attempt *from)
{
    while (attempt && attempt != from)
        attempt = cal_head_slot(head, attempt->parent);
    return attempt;
}

/* Jobs are sampled, and a crash loses their last batches, so the parent need not have reached the
 * checkpoint. One that got less than half the way, such as a rerun that crashed at once, is passed
 * over. If the latest falls short and another job's does not, there is no telling. */
int64_t cal_resume_parent(const struct cal_head *head, const struct cal_attempt *attempt)
{
    int64_t before = attempt->first_step - 1;
    const struct cal_attempt *latest = NULL;
    for (size_t i = (size_t)(attempt - head->attempts);
         attempt->first_step < INT64_MAX && i-- > 0;) {
        const struct cal_attempt *earlier = &head->attempts[i];
        if (latest && covers(earlier, before, before) && !descends(head, latest, earlier))
            return CAL_NO_SLOT;
        if (!latest && covers(earlier, before - before / 10, before))
            return earlier->slot;
        if (!latest && covers(earlier, before / 2, before))
            latest = earlier;
    }
    return latest ? latest->slot : CAL_NO_SLOT;
}

void cal_resume_link(struct cal_head *head)
{
    for (size_t i = 0; i < head->n_attempts; i++)
        if (!head->attempts[i].keeps_parent)
            head->attempts[i].parent = cal_resume_parent(head, &head->attempts[i]);
}

static const struct cal_attempt *root_of(const struct cal_head *head,
                                         const struct cal_attempt *attempt)
{
    while (attempt->parent != CAL_NO_SLOT)
        attempt = cal_head_slot(head, attempt->parent);
    return attempt;
}

int64_t cal_resume_sure_step(const struct cal_head *head, const struct cal_attempt *attempt)
{
    const struct cal_attempt *root = root_of(head, attempt);
    for (; attempt != root; attempt = cal_head_slot(head, attempt->parent)) {
        int64_t before = attempt->first_step - 1;
        for (const struct cal_attempt *rival = head->attempts; rival < attempt; rival++)
            if (covers(rival, before - before / 10, before) && root_of(head, rival) != root)
                return attempt->first_step;
    }
    return 0;
}

const struct cal_model_note *cal_resume_model(const struct cal_head *head,
                                              const struct cal_attempt *attempt)
{
    const struct cal_attempt *owner = attempt;
    while (owner && !owner->model.is_own)
        owner = cal_head_slot(head, owner->parent);
    return owner ? &owner->model : &attempt->model;
}

static bool ends_before(struct cal_span steps, int64_t step)
{
    return !cal_span_is_empty(steps) && steps.last < step && step < INT64_MAX;
}

static void add_pieces(struct cal_totals *totals, const struct cal_attempt *attempt, size_t first,
                       size_t end)
{
    for (size_t i = first; i < end; i++) {
        const struct cal_piece *piece = &attempt->pieces.items[i];
        totals->steps = cal_span_hull(totals->steps, piece->steps);
        totals->nan = cal_count_sum(totals->nan, (uint64_t)piece->nan);
        totals->inf = cal_count_sum(totals->inf, (uint64_t)piece->inf);
    }
    if (!(totals->slots >> attempt->slot & 1))
        totals->batches = cal_count_sum(totals->batches, (uint64_t)attempt->batches);
    totals->slots |= UINT64_C(1) << attempt->slot;
}

struct cal_totals cal_resume_totals(const struct cal_head *head, struct cal_attempt *attempt)
{
    struct cal_totals totals = {.steps = CAL_SPAN_EMPTY};
    add_pieces(&totals, attempt, 0, attempt->pieces.n);
    for (int64_t step = attempt->first_step; (attempt = cal_head_slot(head, attempt->parent));
         step = CAL_MIN(step, attempt->first_step)) {
        cal_buckets_sort(attempt);
        for (size_t first = 0, end = 0; first < attempt->pieces.n; first = end) {
            struct cal_span steps;
            end = cal_buckets_next(attempt, first, &steps);
            if (ends_before(steps, step))
                add_pieces(&totals, attempt, first, end);
        }
    }
    return totals;
}

static int take_weights(void *sheet, struct cal_rows *rows, struct cal_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < rows->n && !rc; i++)
        if (rows->items[i].weight)
            rc = cal_sheet_take(sheet, &(struct cal_rows){.items = &rows->items[i], .n = 1}, err);
    return rc;
}

/* All pieces merge first, so that it does not matter which of them have been folded. */
static int load_weights(const struct cal_stored_run *run, int64_t slot,
                        const struct cal_pieces *pieces, int64_t step, struct cal_sheet *out,
                        struct cal_error *err)
{
    const struct cal_catalog *catalog = &run->catalog;
    struct cal_sheet all = {.steps = CAL_SPAN_EMPTY};
    bool *wanted = calloc(catalog->names.n + 1, sizeof *wanted);
    if (!wanted)
        return CAL_FAIL_NOMEM(err);
    struct cal_rows_taker taker = {take_weights, &all, slot, wanted, 0};
    for (uint32_t id = 0; id < catalog->names.n; id++) {
        const struct cal_form *form = cal_catalog_form(catalog, id, slot);
        taker.n_wanted += wanted[id] = form && form->weight;
    }
    int rc = 0;
    for (size_t i = 0; i < pieces->n && taker.n_wanted > 0 && !rc; i++)
        if (pieces->items[i].steps.first < step)
            rc = cal_piece_read(run, &pieces->items[i], &taker, err);
    for (size_t i = 0; i < all.rows.n && !rc; i++) {
        struct cal_row *row = &all.rows.items[i];
        if (row->step >= 0 && row->step < step) {
            out->steps = cal_span_hull(out->steps, cal_span_of(row->step));
            rc = cal_sheet_take(out, &(struct cal_rows){.items = row, .n = 1}, err);
        }
    }
    cal_sheet_fini(&all);
    free(wanted);
    return rc;
}

int cal_resume_absorb(struct cal_stored_run *run, struct cal_attempt *attempt,
                      struct cal_sheet *weights, struct cal_error *err)
{
    struct cal_attempt *parent = cal_head_slot(&run->head, attempt->parent);
    struct cal_pieces rest = {0};
    int64_t step = attempt->first_step == INT64_MAX ? 0 : attempt->first_step;
    int rc = cal_catalog_inherit(&run->catalog, attempt->slot, parent->slot, err);
    cal_buckets_sort(parent);
    for (size_t first = 0, end = 0; first < parent->pieces.n && !rc; first = end) {
        struct cal_span steps;
        end = cal_buckets_next(parent, first, &steps);
        for (size_t i = first; i < end && !rc; i++) {
            /* With its bucket's steps, a piece fares the same whether it has been folded or not. */
            struct cal_piece piece = parent->pieces.items[i];
            piece.steps = steps;
            rc = cal_pieces_append(ends_before(steps, step) ? &attempt->pieces : &rest, piece, err);
        }
    }
    free(parent->pieces.items);
    parent->pieces = rest;
    attempt->parent = parent->parent;
    attempt->first_step = CAL_MIN(step, parent->first_step);
    if (!attempt->model.is_own && parent->model.is_own)
        attempt->model = parent->model;
    weights->steps = CAL_SPAN_EMPTY;
    return rc ? rc : load_weights(run, attempt->slot, &rest, step, weights, err);
}
