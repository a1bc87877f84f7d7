#include "server/runs/prune.h"

enum { LATEST_KEPT = CAL_LISTED_ATTEMPTS / 2 };

/* In steps, or for a job without steps in each rank's observations. */
static int64_t length_of(const struct cal_attempt *attempt)
{
    struct cal_span steps = attempt->extent.steps;
    int64_t spanned = cal_span_is_empty(steps) ? 0 : cal_attempt_reached(attempt) - steps.first;
    return CAL_MAX(spanned, attempt->observations / (int64_t)CAL_MAX(attempt->n_ranks, 1));
}

/* NULL if there are few enough. */
static struct cal_attempt *least_needed(const struct cal_head *head)
{
    struct cal_attempt *least = NULL;
    bool least_is_followed = false;
    size_t n_listed = 1;
    for (size_t i = 0; i + 1 < head->n_attempts; i++) {
        struct cal_attempt *attempt = &head->attempts[i];
        size_t n_written_later = 0;
        bool is_followed = false;
        for (size_t j = 0; j < head->n_attempts; j++) {
            const struct cal_attempt *other = &head->attempts[j];
            n_written_later += !other->is_hidden && (other->turn > attempt->turn ||
                                                     (other->turn == attempt->turn && j > i));
            is_followed |= !other->is_hidden && j > i && length_of(other) >= length_of(attempt) / 2;
        }
        n_listed += !attempt->is_hidden;
        if (!attempt->is_hidden && n_written_later >= LATEST_KEPT &&
            (!least || is_followed > least_is_followed ||
             (is_followed == least_is_followed && length_of(attempt) < length_of(least)))) {
            least = attempt;
            least_is_followed = is_followed;
        }
    }
    return n_listed > CAL_LISTED_ATTEMPTS ? least : NULL;
}

int cal_prune_graph(struct cal_stored_run *run, int64_t graph, struct cal_error *err)
{
    if (graph == CAL_NO_GRAPH || cal_head_uses_graph(&run->head, graph))
        return 0;
    return cal_stored_run_keep(run, CAL_KIND_GRAPH, graph, NULL, err);
}

static int remove_attempt(struct cal_stored_run *run, struct cal_attempt *attempt,
                          struct cal_error *err)
{
    int64_t graph = attempt->model.graph, former = attempt->former.graph;
    int rc = 0;
    for (size_t i = 0; i < attempt->pieces.n && !rc; i++)
        rc = cal_piece_remove(run, &attempt->pieces.items[i], err);
    cal_head_remove(&run->head, attempt);
    return rc || (rc = cal_prune_graph(run, graph, err)) ? rc : cal_prune_graph(run, former, err);
}

static int merge_into(struct cal_stored_run *run, struct cal_attempt *child,
                      struct cal_attempt *parent, struct cal_error *err)
{
    struct cal_sheet weights = {0};
    int64_t graph = child->model.graph;
    int rc = cal_resume_absorb(run, child, &weights, err);
    /* Damage must not stop a restart, which sends the weights that it trains again. */
    if (!rc || rc == CAL_EIO)
        rc = cal_buckets_add(run, child, &weights, err);
    cal_sheet_fini(&weights);
    child->extent.steps = cal_span_hull(child->extent.steps, cal_pieces_steps(&child->pieces));
    child->batches += parent->batches;
    child->changed = true;
    return rc || (rc = remove_attempt(run, parent, err)) ? rc : cal_prune_graph(run, graph, err);
}

/* Gives 1 if it has removed a hidden attempt, and 0 if all are needed. */
static int remove_one_hidden(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    for (size_t i = 0; i + 1 < head->n_attempts; i++) {
        struct cal_attempt *attempt = &head->attempts[i], *child = NULL;
        size_t n_children = 0;
        for (size_t j = i + 1; j < head->n_attempts; j++) {
            if (head->attempts[j].parent == attempt->slot) {
                child = &head->attempts[j];
                n_children++;
            }
        }
        if (!attempt->is_hidden || n_children > 1 || (child && !child->is_hidden))
            continue;
        int rc = child ? merge_into(run, child, attempt, err) : remove_attempt(run, attempt, err);
        return rc ? rc : 1;
    }
    return 0;
}

int cal_prune(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    int rc = 0;
    cal_resume_link(head);
    for (struct cal_attempt *attempt; !rc && (attempt = least_needed(head));) {
        attempt->is_hidden = attempt->keeps_parent = true;
        cal_presence_fini(&attempt->writers);
        if (!(rc = cal_head_note_dropped(head, attempt->id, err)) && attempt->changed)
            rc = cal_buckets_save(run, attempt, err);
    }
    if (rc)
        return rc;
    do
        rc = remove_one_hidden(run, err);
    while (rc == 1);
    /* Pruning must not hand an attempt another parent. */
    for (size_t i = 0; i < head->n_attempts; i++) {
        struct cal_attempt *attempt = &head->attempts[i];
        attempt->keeps_parent |= cal_resume_parent(head, attempt) != attempt->parent;
    }
    return rc;
}
