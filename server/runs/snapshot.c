#include "server/runs/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>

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

static int check_ranks(const struct cal_head *head, struct cal_span steps, struct cal_error *err)
{
    struct cal_buffer list = {0};
    struct cal_span reached = CAL_SPAN_EMPTY;
    for (size_t i = 0; i < head->n_ranks; i++)
        reached = cal_span_hull(reached, head->ranks[i].steps);
    size_t n = 0;
    for (size_t i = 0; i < head->n_ranks; i++)
        if (rank_is_missing(&head->ranks[i], reached, steps) && n++ < RANKS_NAMED)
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
                       "%s; wait for %s, or start a new attempt",
                       cal_names_text(&head->attempt_ids, head->attempt_ids.n - 1).bytes,
                       head->n_ranks, n > 1 ? "s" : "", list.bytes,
                       cal_span_is_empty(reached) ? "" : " in these steps", n > 1 ? "them" : "it");
    cal_buffer_fini(&list);
    return rc;
}

/* Counted from the slowest rank, so that none is left out. */
static struct cal_span recent_steps(const struct cal_head *head)
{
    struct cal_span stored = cal_head_stored_steps(head);
    if (cal_span_is_empty(stored))
        return stored;
    int64_t reached = stored.last;
    for (size_t i = 0; i < head->n_ranks; i++)
        if (!cal_span_is_empty(head->ranks[i].steps))
            reached = CAL_MIN(reached, head->ranks[i].steps.last);
    return cal_window_recent(CAL_MIN(stored.first, reached), reached);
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

static int take_bucket(const struct cal_stored_run *run, size_t first, size_t end,
                       struct filling *filling, struct cal_error *err)
{
    struct cal_window *window = filling->window;
    if (filling->reach == CAL_INSIDE)
        window->steps = cal_span_hull(window->steps, filling->steps);
    struct cal_rows_taker taker = {take_rows, filling, filling->wanted, 0};
    for (uint32_t id = 0; id < window->names->n; id++) {
        filling->wanted[id] = cal_window_wants(window, id, filling->reach);
        taker.n_wanted += filling->wanted[id];
    }
    int rc = 0;
    for (size_t i = first; i < end && taker.n_wanted > 0 && !rc; i++)
        rc = cal_piece_read(run, &run->head.pieces[i], &taker, err);
    return rc;
}

static int fill_window(struct cal_snapshot *snapshot, struct cal_span chosen, enum cal_reach before,
                       struct cal_error *err)
{
    const struct cal_head *head = &snapshot->run.head;
    const struct cal_catalog *catalog = &snapshot->run.catalog;
    struct filling filling = {&snapshot->window,
                              .wanted = calloc(catalog->names.n + 1, sizeof(bool))};
    int rc = filling.wanted ? cal_window_init(&snapshot->window, &catalog->names, err)
                            : CAL_FAIL_NOMEM(err);
    for (size_t id = 0; id < catalog->names.n && !rc; id++)
        cal_window_expect(&snapshot->window, (uint32_t)id, catalog->forms[id].weight,
                          &catalog->forms[id].outline);
    for (size_t first = 0, end = 0; first < head->n_pieces && !rc; first = end) {
        end = cal_pieces_bucket(head, first, &filling.steps);
        bool has_steps = !cal_span_is_empty(filling.steps);
        filling.reach =
            !has_steps || cal_span_overlaps(filling.steps, chosen) ? CAL_INSIDE : before;
        if (cal_head_keeps(head, filling.steps) &&
            !(has_steps && filling.steps.first > chosen.last))
            rc = take_bucket(&snapshot->run, first, end, &filling, err);
    }
    free(filling.wanted);
    return rc;
}

static int check_steps(const struct cal_snapshot *snapshot, struct cal_error *err)
{
    struct cal_span stored = cal_head_stored_steps(&snapshot->run.head);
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

static bool takes_long(const struct cal_head *head, const struct cal_names *tensors)
{
    size_t n_tensors = tensors ? tensors->n : (size_t)head->n_tensors;
    int64_t bytes = head->n_tensors * NAME_BYTES;
    for (size_t i = 0; i < head->n_pieces; i++)
        bytes += cal_piece_bytes(&head->pieces[i], n_tensors);
    return bytes > HASTE_BYTES;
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
        (request->purpose == CAL_TO_SOLVE && (rc = check_ranks(&run->head, request->steps, err))))
        return rc;
    if (request->in_haste && takes_long(&run->head, request->tensors))
        return CAL_TAKES_LONG;
    snapshot->stamp = run->head.stamp;
    cal_pieces_sort(&run->head);
    size_t n_tensors = (size_t)run->head.n_tensors;
    if (!request->tensors)
        return cal_catalog_load(&run->catalog, store, run->name, n_tensors, err);
    return cal_catalog_load_excerpt(&run->catalog, store, run->name, n_tensors, request->tensors,
                                    err);
}

static int load_graph(struct cal_snapshot *snapshot, struct cal_error *err)
{
    struct cal_key key = {CAL_KIND_GRAPH, snapshot->run.name, 0};
    int rc = snapshot->run.head.has_graph
                 ? cal_store_get(snapshot->run.store, key, &snapshot->graph, err)
                 : 0;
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
        return fill_window(snapshot, recent_steps(&snapshot->run.head), CAL_BEFORE_WIDENING, err);
    return fill_window(snapshot, (struct cal_span){0, INT64_MAX}, CAL_BEFORE, err);
}

int cal_snapshot_peek(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                      int64_t *stamp, bool *has_graph, struct cal_error *err)
{
    (void)attempt;
    struct cal_head head;
    int rc = cal_head_load(&head, store, run, err);
    *stamp = head.stamp;
    *has_graph = head.has_graph;
    cal_head_fini(&head);
    return rc;
}

int cal_snapshot_load(struct cal_snapshot *snapshot, struct cal_store *store,
                      const struct cal_snapshot_request *request, struct cal_error *err)
{
    int rc = open_run(snapshot, store, request, err);
    if (!rc && request->purpose == CAL_TO_SOLVE)
        rc = load_graph(snapshot, err);
    if (!rc)
        rc = load_window(snapshot, request, err);
    cal_store_rollback(store);
    return rc;
}

int cal_snapshot_visit(struct cal_snapshot *snapshot, struct cal_store *store,
                       const struct cal_snapshot_request *request, cal_bucket_visitor *visit,
                       void *context, struct cal_error *err)
{
    const struct cal_head *head = &snapshot->run.head;
    int rc = open_run(snapshot, store, request, err);
    for (size_t first = 0, end = 0; first < head->n_pieces && !rc; first = end) {
        struct cal_sheet bucket = {0};
        end = cal_pieces_bucket(head, first, &bucket.steps);
        if (cal_head_keeps(head, bucket.steps) &&
            !(rc = cal_pieces_load(&snapshot->run, first, end, &bucket, err)) &&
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
    cal_buffer_fini(&snapshot->graph);
}
