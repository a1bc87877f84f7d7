#include "server/runs/view.h"

#include <inttypes.h>

enum { RANKS_NAMED = 16 };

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

static int take_bucket(struct cal_view *view, size_t first, size_t end, enum cal_reach reach,
                       struct cal_error *err)
{
    struct cal_sheet bucket = {.steps = CAL_SPAN_EMPTY};
    int rc = 0;
    for (size_t i = first; i < end && !rc; i++)
        rc = cal_piece_load(&view->run, &view->run.head.pieces[i], &bucket, err);
    if (!rc)
        rc = cal_window_take(&view->window, &bucket, reach, err);
    cal_sheet_fini(&bucket);
    return rc;
}

static int fill_window(struct cal_view *view, struct cal_span chosen, enum cal_reach before,
                       struct cal_error *err)
{
    struct cal_head *head = &view->run.head;
    int rc = cal_window_init(&view->window, &view->run.catalog.names, err);
    for (size_t id = 0; id < view->run.catalog.names.n && !rc; id++)
        view->window.tensors[id].weight = view->run.catalog.forms[id].weight;
    cal_pieces_sort(head);
    for (size_t first = 0, end = 0; first < head->n_pieces && !rc; first = end) {
        struct cal_span steps;
        end = cal_pieces_bucket(head, first, &steps);
        bool inside = cal_span_is_empty(steps) || cal_span_overlaps(steps, chosen);
        if (!cal_head_keeps(head, steps) ||
            (!cal_span_is_empty(steps) && steps.first > chosen.last))
            continue;
        enum cal_reach reach = inside ? CAL_INSIDE : before;
        if (cal_window_wants(&view->window, reach))
            rc = take_bucket(view, first, end, reach, err);
    }
    return rc;
}

static int check_steps(const struct cal_view *view, struct cal_error *err)
{
    struct cal_span stored = cal_head_stored_steps(&view->run.head);
    if (cal_span_is_empty(stored))
        return CAL_FAIL(err, CAL_EINVALID, "run \"%.*s\" has no steps to choose from",
                        CAL_TEXT_ARG(view->run.name));
    if (cal_span_is_empty(view->window.steps))
        return CAL_FAIL(err, CAL_EINVALID,
                        "run \"%.*s\" has nothing in these steps; its steps go from %" PRId64
                        " to %" PRId64,
                        CAL_TEXT_ARG(view->run.name), stored.first, stored.last);
    return 0;
}

static int load(struct cal_view *view, struct cal_span steps, enum cal_purpose purpose,
                struct cal_error *err)
{
    struct cal_stored_run *run = &view->run;
    int rc = cal_head_load(&run->head, run->store, run->name, err);
    if (!rc && purpose == CAL_TO_SOLVE)
        rc = check_ranks(&run->head, steps, err);
    if (!rc && purpose == CAL_TO_SOLVE && run->head.has_graph)
        rc = cal_store_get(run->store, (struct cal_key){CAL_KIND_GRAPH, run->name, 0}, &view->graph,
                           err);
    if (rc == CAL_ENOTFOUND && run->head.has_graph)
        rc = cal_store_fail_damaged((struct cal_key){CAL_KIND_GRAPH, run->name, 0}, err);
    if (rc || (rc = cal_catalog_load(&run->catalog, run->store, run->name,
                                     (size_t)run->head.n_tensors, err)))
        return rc;
    if (!cal_span_is_empty(steps))
        return (rc = fill_window(view, steps, CAL_BEFORE, err)) ? rc : check_steps(view, err);
    if (purpose == CAL_TO_SOLVE)
        return fill_window(view, recent_steps(&run->head), CAL_BEFORE_WIDENING, err);
    return fill_window(view, (struct cal_span){0, INT64_MAX}, CAL_BEFORE, err);
}

int cal_view_load(struct cal_view *view, struct cal_store *store, struct cal_text run,
                  struct cal_span steps, enum cal_purpose purpose, struct cal_error *err)
{
    *view = (struct cal_view){.run = {.store = store, .name = run}};
    int rc = cal_store_begin(store, err);
    if (!rc)
        rc = load(view, steps, purpose, err);
    cal_store_rollback(store);
    return rc;
}

void cal_view_fini(struct cal_view *view)
{
    cal_window_fini(&view->window);
    cal_catalog_fini(&view->run.catalog);
    cal_head_fini(&view->run.head);
    cal_buffer_fini(&view->graph);
}
