#include "server/runs/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/runs/attempt.h"
#include "server/runs/resume.h"

enum { RANKS_NAMED = 16 };

/* What can be read in haste, and what a name in the catalog counts for. */
enum { HASTE_BYTES = 4 << 20, NAME_BYTES = 32 };

/* `reached` spans the steps of all ranks. */
static bool rank_is_missing(const struct cal_rank *rank, struct cal_span reached,
                            struct cal_span steps)
{
    if (cal_span_is_empty(rank->steps))
        return !rank->seen || !cal_span_is_empty(reached);
    return cal_span_overlaps(reached, steps) && !cal_span_overlaps(rank->steps, steps);
}

static int check_ranks(const struct cal_attempt *attempt, struct cal_span steps,
                       struct cal_error *err)
{
    struct cal_buffer list = {0};
    struct cal_span reached = CAL_SPAN_EMPTY;
    for (size_t i = 0; i < attempt->n_ranks; i++)
        reached = cal_span_hull(reached, attempt->ranks[i].steps);
    size_t n = 0;
    for (size_t i = 0; i < attempt->n_ranks; i++)
        if (rank_is_missing(&attempt->ranks[i], reached, steps) && n++ < RANKS_NAMED)
            cal_buffer_printf(&list, "%s%zu", n > 1 ? ", " : "", i);
    if (n == 0)
        return 0;
    if (n > RANKS_NAMED)
        cal_buffer_printf(&list, " and %zu more", n - RANKS_NAMED);
    int rc =
        !cal_buffer_string(&list)
            ? CAL_FAIL_NOMEM(err)
            : CAL_FAIL(err, CAL_EUNSOLVABLE,
                       "attempt \"%s\" declared %zu ranks, and nothing has come from rank%s %s"
                       "%s; wait for %s, or start a new attempt. If the processes are separate "
                       "jobs, give each a run of its own, and alone=True in Python",
                       attempt->id.bytes, attempt->n_ranks, n > 1 ? "s" : "", list.bytes,
                       cal_span_is_empty(reached) ? "" : " in these steps", n > 1 ? "them" : "it");
    cal_buffer_fini(&list);
    return rc;
}

static int check_whole(const struct cal_attempt *attempt, struct cal_span steps,
                       struct cal_error *err)
{
    bool lost = attempt->lost;
    for (size_t i = 0; i < attempt->n_ranks; i++)
        lost |= attempt->ranks[i].lost;
    if (cal_attempt_lacks_graph(attempt))
        return CAL_FAIL(err, CAL_EUNSOLVABLE,
                        "the job of attempt \"%s\" has set a graph that the daemon lacks, as after "
                        "a backup is restored; wait for the job to send it again, or set it for "
                        "this attempt",
                        attempt->id.bytes);
    if (lost)
        return CAL_FAIL(err, CAL_EUNSOLVABLE,
                        "the daemon has lost batches of attempt \"%s\", as after a backup is "
                        "restored, so its weights may be stale, or its latest steps gone; wait for "
                        "each rank of the job to send more, or start a new attempt",
                        attempt->id.bytes);
    return check_ranks(attempt, steps, err);
}

/* Counted from the slowest rank, so that none is left out. A stray step counts only for as long as
 * the job may have leapt there: until it goes on below it. */
static struct cal_span recent_steps(const struct cal_attempt *attempt)
{
    struct cal_span stored = cal_pieces_steps(&attempt->pieces);
    if (cal_span_is_empty(stored))
        return stored;
    int64_t highest = cal_attempt_reached(attempt), reached = CAL_MIN(stored.last, highest);
    for (size_t i = 0; i < attempt->n_ranks; i++)
        if (!cal_span_is_empty(attempt->ranks[i].steps))
            reached = CAL_MIN(reached, attempt->ranks[i].steps.last);
    struct cal_span recent = cal_window_recent(CAL_MIN(stored.first, reached), reached);
    if (attempt->went_on && highest < attempt->extent.steps.last)
        recent.last = highest;
    return recent;
}

/* A bucket on its way into the window. Its records go there one by one, so that it is never whole
 * in memory beside it. */
struct filling {
    struct cal_window *window;
    struct cal_span steps;
    enum cal_reach reach;
    bool *wanted; /* by id */
};

static int take_row(const struct filling *filling, struct cal_row *row, struct cal_error *err)
{
    if (!filling->wanted[row->id])
        return 0;
    return cal_window_take(filling->window, row, filling->steps, filling->reach, err);
}

static int take_rows(void *context, struct cal_rows *rows, struct cal_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < rows->columns.n && !rc; i++) {
        struct cal_row row = cal_columns_row(&rows->columns, i);
        rc = take_row(context, &row, err);
    }
    for (size_t i = 0; i < rows->n && !rc; i++)
        rc = take_row(context, &rows->items[i], err);
    return rc;
}

static int take_bucket(const struct cal_snapshot *snapshot, size_t first, size_t end,
                       struct filling *filling, struct cal_error *err)
{
    struct cal_window *window = filling->window;
    if (filling->reach == CAL_INSIDE)
        window->steps = cal_span_hull(window->steps, filling->steps);
    struct cal_rows_taker taker = {take_rows, filling, snapshot->attempt->slot, filling->wanted, 0};
    for (uint32_t id = 0; id < window->names->n; id++) {
        filling->wanted[id] = cal_catalog_form(&snapshot->run.catalog, id, taker.slot) &&
                              cal_window_wants(window, id, filling->reach);
        taker.n_wanted += filling->wanted[id];
    }
    int rc = 0;
    for (size_t i = first; i < end && taker.n_wanted > 0 && !rc; i++)
        rc = cal_piece_read(&snapshot->run, &snapshot->attempt->pieces.items[i], &taker, err);
    return rc;
}

static int fill_window(struct cal_snapshot *snapshot, struct cal_span chosen, enum cal_reach before,
                       struct cal_error *err)
{
    const struct cal_attempt *attempt = snapshot->attempt;
    const struct cal_catalog *catalog = &snapshot->run.catalog;
    struct filling filling = {&snapshot->window,
                              .wanted = calloc(catalog->names.n + 1, sizeof(bool))};
    int rc = filling.wanted ? cal_window_init(&snapshot->window, &catalog->names, err)
                            : CAL_FAIL_NOMEM(err);
    for (uint32_t id = 0; id < catalog->names.n && !rc; id++) {
        const struct cal_form *form = cal_catalog_form(catalog, id, attempt->slot);
        if (form)
            cal_window_expect(&snapshot->window, id, form->weight, &form->outline);
    }
    for (size_t first = 0, end = 0; first < attempt->pieces.n && !rc; first = end) {
        end = cal_buckets_next(attempt, first, &filling.steps);
        bool has_steps = !cal_span_is_empty(filling.steps);
        filling.reach =
            !has_steps || cal_span_overlaps(filling.steps, chosen) ? CAL_INSIDE : before;
        if (has_steps && before == CAL_BEFORE_WIDENING && filling.steps.last < snapshot->sure_step)
            filling.reach = CAL_BEFORE;
        if (!has_steps || filling.steps.first <= chosen.last)
            rc = take_bucket(snapshot, first, end, &filling, err);
    }
    /* Declared ranks have been checked, and one that lags leaves its shards of activations uneven.
     */
    for (size_t id = 0; id < catalog->names.n && attempt->n_ranks > 0 && !rc; id++)
        if (!snapshot->window.tensors[id].weight)
            snapshot->window.tensors[id].summary.uneven = 0;
    free(filling.wanted);
    return rc;
}

static int check_steps(const struct cal_snapshot *snapshot, struct cal_error *err)
{
    struct cal_span stored = cal_pieces_steps(&snapshot->attempt->pieces);
    if (cal_span_is_empty(stored))
        return CAL_FAIL(err, CAL_EINVALID, "run \"%.*s\" has no steps to choose from",
                        CAL_TEXT_ARG(snapshot->run.name));
    if (cal_span_is_empty(snapshot->window.steps))
        return CAL_FAIL(err, CAL_EINVALID,
                        "run \"%.*s\" has nothing in these steps; its steps go from %" PRId64
                        " to %" PRId64,
                        CAL_TEXT_ARG(snapshot->run.name), stored.first, stored.last);
    return 0;
}

static bool takes_long(const struct cal_head *head, const struct cal_attempt *attempt,
                       const struct cal_names *tensors)
{
    size_t n_tensors = tensors ? tensors->n : (size_t)head->n_names;
    int64_t bytes = head->n_names * NAME_BYTES;
    for (; attempt; attempt = cal_head_slot(head, attempt->parent))
        for (size_t i = 0; i < attempt->pieces.n; i++)
            bytes += cal_piece_bytes(&attempt->pieces.items[i], n_tensors);
    return bytes > HASTE_BYTES;
}

static int absorb_parents(struct cal_snapshot *snapshot, struct cal_error *err)
{
    struct cal_attempt *attempt = snapshot->attempt;
    int rc = 0;
    for (struct cal_sheet *weights = snapshot->weights; attempt->parent != CAL_NO_SLOT && !rc;
         weights++)
        if (!(rc = cal_resume_absorb(&snapshot->run, attempt, weights, err)) && weights->rows.n > 0)
            rc = cal_pieces_append(
                &attempt->pieces,
                (struct cal_piece){.steps = weights->steps, .rows = &weights->rows}, err);
    cal_buckets_sort(attempt);
    return rc;
}

/* Begins a transaction, and reads all but the statistics. */
static int open_run(struct cal_snapshot *snapshot, struct cal_store *store,
                    const struct cal_snapshot_request *request, struct cal_error *err)
{
    *snapshot = (struct cal_snapshot){.run = {.store = store,
                                              .name = request->run,
                                              .skips_histograms = request->skips_histograms}};
    struct cal_stored_run *run = &snapshot->run;
    int rc = cal_store_begin(store, err);
    if (rc || (rc = cal_head_load(&run->head, store, run->name, err)) ||
        (rc = cal_head_choose(&run->head, run->name, request->attempt, &snapshot->attempt, err)) ||
        (request->purpose == CAL_TO_SOLVE &&
         (rc = check_whole(snapshot->attempt, request->steps, err))))
        return rc;
    if (request->in_haste && takes_long(&run->head, snapshot->attempt, request->tensors))
        return CAL_TAKES_LONG;
    snapshot->stamp = run->head.stamp;
    snapshot->sure_step = cal_resume_sure_step(&run->head, snapshot->attempt);
    rc = cal_catalog_load_for(run, request->tensors, err);
    return rc ? rc : absorb_parents(snapshot, err);
}

static int load_model(struct cal_snapshot *snapshot, struct cal_error *err)
{
    const struct cal_model_note *model = &snapshot->attempt->model;
    struct cal_key key = {CAL_KIND_GRAPH, snapshot->run.name, model->graph};
    cal_buffer_append(&snapshot->target, model->target.bytes, model->target.size);
    int rc = cal_buffer_check(&snapshot->target, err);
    if (!rc && model->graph != CAL_NO_GRAPH)
        rc = cal_store_get(snapshot->run.store, key, &snapshot->graph, err);
    return rc == CAL_ENOTFOUND ? cal_store_fail_damaged(key, err) : rc;
}

static int load_window(struct cal_snapshot *snapshot, const struct cal_snapshot_request *request,
                       struct cal_error *err)
{
    if (!cal_span_is_empty(request->steps)) {
        int rc = fill_window(snapshot, request->steps, CAL_BEFORE, err);
        return rc ? rc : check_steps(snapshot, err);
    }
    if (request->purpose == CAL_TO_SOLVE)
        return fill_window(snapshot, recent_steps(snapshot->attempt), CAL_BEFORE_WIDENING, err);
    return fill_window(snapshot, (struct cal_span){0, INT64_MAX}, CAL_BEFORE, err);
}

int cal_snapshot_peek(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                      int64_t *stamp, bool *has_graph, struct cal_error *err)
{
    struct cal_head head;
    struct cal_attempt *chosen = NULL;
    int rc = cal_head_load(&head, store, run, err);
    if (!rc && !(rc = cal_head_choose(&head, run, attempt, &chosen, err))) {
        *stamp = head.stamp;
        *has_graph = cal_resume_model(&head, chosen)->graph != CAL_NO_GRAPH;
    }
    cal_head_fini(&head);
    return rc;
}

int cal_snapshot_load(struct cal_snapshot *snapshot, struct cal_store *store,
                      const struct cal_snapshot_request *request, struct cal_error *err)
{
    int rc = open_run(snapshot, store, request, err);
    if (!rc && request->purpose == CAL_TO_SOLVE)
        rc = load_model(snapshot, err);
    if (!rc)
        rc = load_window(snapshot, request, err);
    cal_store_rollback(store);
    return rc;
}

int cal_snapshot_visit(struct cal_snapshot *snapshot, struct cal_store *store,
                       const struct cal_snapshot_request *request, cal_bucket_visitor *visit,
                       void *context, struct cal_error *err)
{
    int rc = open_run(snapshot, store, request, err);
    for (size_t first = 0, end = 0; !rc && first < snapshot->attempt->pieces.n; first = end) {
        struct cal_sheet bucket = {0};
        end = cal_buckets_next(snapshot->attempt, first, &bucket.steps);
        if (!(rc = cal_buckets_load(&snapshot->run, snapshot->attempt, first, end, &bucket, err)) &&
            !(rc = cal_sheet_flatten(&bucket, err)))
            visit(context, &bucket);
        cal_sheet_fini(&bucket);
    }
    cal_store_rollback(store);
    return rc;
}

int cal_fail_no_tensor(struct cal_text tensor, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_ENOTFOUND, "there are no statistics of tensor \"%.*s\"",
                    CAL_TEXT_ARG(tensor));
}

void cal_snapshot_fini(struct cal_snapshot *snapshot)
{
    cal_window_fini(&snapshot->window);
    cal_catalog_fini(&snapshot->run.catalog);
    cal_head_fini(&snapshot->run.head);
    for (size_t i = 0; i < CAL_COUNT(snapshot->weights); i++)
        cal_sheet_fini(&snapshot->weights[i]);
    cal_buffer_fini(&snapshot->graph);
    cal_buffer_fini(&snapshot->target);
}
