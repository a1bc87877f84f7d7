#include "server/runs/head.h"

#include <stdlib.h>

#include "server/store/record.h"

enum { DROPPED_IDS_KEPT = 256 };
enum { HEAD_BYTES = 1024, NAME_BYTES = 64 }; /* as they usually are */

/* A stray step leaps over so many times the steps before it, of which there are at least so many.
 * Jobs that are sampled ever more seldom, or count in tokens, leap less or from fewer. */
enum { STRAY_LEAP = 4, STEPS_TO_JUDGE_BY = 8 };

void cal_head_init(struct cal_head *head)
{
    *head = (struct cal_head){.model.graph = CAL_NO_GRAPH, .schema_1_attempt = -1};
}

void cal_head_fini(struct cal_head *head)
{
    while (head->n_attempts > 0)
        cal_head_remove(head, &head->attempts[head->n_attempts - 1]);
    free(head->attempts);
    free(head->dropped);
    cal_names_fini(&head->texts);
    cal_head_init(head);
}

int cal_fail_no_run(struct cal_text run, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_ENOTFOUND, "there is no run \"%.*s\"", CAL_TEXT_ARG(run));
}

int cal_head_load(struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err)
{
    cal_head_init(head);
    int rc =
        cal_stored_find(store, (struct cal_key){CAL_KIND_HEAD, run, 0}, cal_read_head, head, err);
    if (rc)
        cal_head_fini(head);
    return rc == CAL_ENOTFOUND ? cal_fail_no_run(run, err) : rc;
}

int cal_head_decode(struct cal_head *head, struct cal_key key, struct cal_text value,
                    struct cal_error *err)
{
    cal_head_init(head);
    int rc = cal_stored_decode(key, value, cal_read_head, head, err);
    if (rc)
        cal_head_fini(head);
    return rc == CAL_EIO ? 0 : rc;
}

int64_t cal_head_bytes(const struct cal_head *head)
{
    /* The head may be an import's that has not been verified yet. */
    uint64_t bytes = HEAD_BYTES + (uint64_t)head->n_names * NAME_BYTES + (uint64_t)head->kept_bytes;
    for (size_t i = 0; i < head->n_attempts; i++)
        for (size_t j = 0; j < head->attempts[i].pieces.n; j++)
            bytes += (uint64_t)head->attempts[i].pieces.items[j].bytes;
    return (int64_t)(bytes & INT64_MAX);
}

int cal_head_hold(struct cal_head *head, struct cal_text *text, struct cal_error *err)
{
    uint32_t id = 0;
    int rc = text->size ? cal_names_add(&head->texts, *text, &id, err) : 0;
    *text = !rc && text->size ? cal_names_text(&head->texts, id) : (struct cal_text){0};
    return rc;
}

int cal_head_insert(struct cal_head *head, size_t place, struct cal_text id, int64_t slot,
                    struct cal_error *err)
{
    if (!CAL_RESERVE(head->attempts, head->attempts_capacity, head->n_attempts + 1))
        return CAL_FAIL_NOMEM(err);
    struct cal_attempt *attempt = &head->attempts[place];
    memmove(attempt + 1, attempt, (head->n_attempts++ - place) * sizeof *attempt);
    *attempt = (struct cal_attempt){.id = id,
                                    .slot = slot,
                                    .first_step = INT64_MAX,
                                    .parent = CAL_NO_SLOT,
                                    .extent = CAL_EXTENT_EMPTY,
                                    .model = head->model,
                                    .former.graph = CAL_NO_GRAPH};
    return cal_head_hold(head, &attempt->id, err);
}

void cal_head_remove(struct cal_head *head, struct cal_attempt *attempt)
{
    cal_presence_fini(&attempt->writers);
    cal_timeline_fini(&attempt->waiting);
    free(attempt->ranks);
    free(attempt->task_steps);
    free(attempt->pieces.items);
    size_t n_later = --head->n_attempts - (size_t)(attempt - head->attempts);
    memmove(attempt, attempt + 1, n_later * sizeof *attempt);
}

struct cal_attempt *cal_head_current(const struct cal_head *head)
{
    return head->n_attempts ? &head->attempts[head->n_attempts - 1] : NULL;
}

struct cal_attempt *cal_head_find(const struct cal_head *head, struct cal_text id)
{
    for (size_t i = head->n_attempts; i-- > 0;)
        if (!head->attempts[i].is_hidden && cal_text_equal(head->attempts[i].id, id))
            return &head->attempts[i];
    return NULL;
}

struct cal_attempt *cal_head_slot(const struct cal_head *head, int64_t slot)
{
    for (size_t i = 0; i < head->n_attempts; i++)
        if (head->attempts[i].slot == slot)
            return &head->attempts[i];
    return NULL;
}

int cal_head_choose(const struct cal_head *head, struct cal_text run, struct cal_text id,
                    struct cal_attempt **out, struct cal_error *err)
{
    if ((*out = id.bytes ? cal_head_find(head, id) : cal_head_current(head)))
        return 0;
    return CAL_FAIL(err, CAL_ENOTFOUND,
                    "run \"%.*s\" has no attempt \"%.*s\"%s; `calibrant attempts` lists those that "
                    "it has",
                    CAL_TEXT_ARG(run), CAL_TEXT_ARG(id),
                    cal_head_has_dropped(head, cal_store_hash(id)) ? " any more" : "");
}

int cal_head_note_dropped(struct cal_head *head, struct cal_text id, struct cal_error *err)
{
    if (head->n_dropped >= DROPPED_IDS_KEPT)
        memmove(head->dropped, head->dropped + 1, --head->n_dropped * sizeof *head->dropped);
    if (!CAL_RESERVE(head->dropped, head->dropped_capacity, head->n_dropped + 1))
        return CAL_FAIL_NOMEM(err);
    head->dropped[head->n_dropped++] = cal_store_hash(id);
    return 0;
}

bool cal_head_has_dropped(const struct cal_head *head, int64_t id_hash)
{
    for (size_t i = 0; i < head->n_dropped; i++)
        if (head->dropped[i] == id_hash)
            return true;
    return false;
}

bool cal_head_uses_graph(const struct cal_head *head, int64_t graph)
{
    for (size_t i = 0; i < head->n_attempts; i++)
        if (head->attempts[i].model.graph == graph || head->attempts[i].former.graph == graph)
            return true;
    return head->model.graph == graph;
}

bool cal_attempt_is_unnamed(const struct cal_attempt *attempt)
{
    return strncmp(attempt->id.bytes, CAL_UNNAMED, strlen(CAL_UNNAMED)) == 0;
}

int cal_attempt_declare_ranks(struct cal_attempt *attempt, size_t n, struct cal_error *err)
{
    struct cal_rank *ranks = calloc(n + 1, sizeof *ranks);
    if (!ranks)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < n; i++)
        ranks[i].steps = CAL_SPAN_EMPTY;
    free(attempt->ranks);
    attempt->ranks = ranks;
    attempt->n_ranks = n;
    return 0;
}

int64_t cal_attempt_reached(const struct cal_attempt *attempt)
{
    struct cal_extent extent = attempt->extent;
    int64_t before = extent.second < 0 ? 0 : extent.second - extent.steps.first;
    bool strays =
        before >= STEPS_TO_JUDGE_BY && (extent.steps.last - extent.second) / STRAY_LEAP > before;
    return strays ? cal_extent_highest(extent) : extent.steps.last;
}

int cal_pieces_append(struct cal_pieces *pieces, struct cal_piece piece, struct cal_error *err)
{
    if (!CAL_RESERVE(pieces->items, pieces->capacity, pieces->n + 1))
        return CAL_FAIL_NOMEM(err);
    pieces->items[pieces->n++] = piece;
    return 0;
}

struct cal_span cal_pieces_steps(const struct cal_pieces *pieces)
{
    struct cal_span steps = CAL_SPAN_EMPTY;
    for (size_t i = 0; i < pieces->n; i++)
        steps = cal_span_hull(steps, pieces->items[i].steps);
    return steps;
}
