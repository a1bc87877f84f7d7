#include "server/runs/attempt.h"

#include <inttypes.h>

static enum cal_standing standing_of_earlier(const struct cal_head *head, size_t successor,
                                             struct cal_span steps)
{
    for (size_t later = successor; later < head->attempt_ids.n; later++)
        if (cal_span_is_empty(steps) || steps.last >= head->first_steps[later])
            return CAL_SUPERSEDED;
    return CAL_EARLIER;
}

int cal_attempt_judge(const struct cal_head *head, const struct cal_batch *batch,
                      enum cal_standing *out, struct cal_error *err)
{
    const struct cal_source *source = &batch->source;
    *out = CAL_CURRENT;
    if (!source->attempt.bytes)
        return 0;
    uint32_t place = cal_names_find(&head->attempt_ids, source->attempt);
    /* After an outage, a dead job's first batch may come after those of the job that replaced it.
     */
    if (place == CAL_NO_ID && source->started_ms && source->started_ms < head->started_ms)
        *out = standing_of_earlier(head, head->attempt_ids.n - 1, batch->steps);
    else if (place == CAL_NO_ID)
        *out = CAL_NEW;
    else if (place + 1 < head->attempt_ids.n)
        *out = standing_of_earlier(head, place + 1, batch->steps);
    else if (source->n_ranks && head->n_ranks && (size_t)source->n_ranks != head->n_ranks)
        return CAL_FAIL(err, CAL_EINVALID,
                        "ranks is %" PRId64 ", but attempt \"%.*s\" declared %zu; a job of another "
                        "size needs a new attempt id",
                        source->n_ranks, CAL_TEXT_ARG(source->attempt), head->n_ranks);
    return 0;
}

static int start_attempt(struct cal_open_run *run, const struct cal_source *source,
                         struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    int rc = cal_transaction_store_waiting(run, err);
    if (rc || (rc = cal_pieces_retire(&run->stored, err)) ||
        (rc = cal_head_list_attempt(head, source->attempt, INT64_MAX, err)))
        return rc;
    head->attempt++;
    head->attempt_batches = 0;
    head->started_ms = source->started_ms;
    head->steps = CAL_SPAN_EMPTY;
    head->n_ranks = 0;
    return 0;
}

static int note_rank(struct cal_head *head, const struct cal_batch *batch, struct cal_error *err)
{
    if (batch->source.n_ranks == 0)
        return 0;
    int rc = head->n_ranks ? 0 : cal_head_declare_ranks(head, (size_t)batch->source.n_ranks, err);
    if (!rc) {
        struct cal_rank *rank = &head->ranks[batch->source.rank];
        *rank = (struct cal_rank){true, cal_span_hull(rank->steps, batch->steps)};
    }
    return rc;
}

/* Ranks come in any order, so the attempt's first step may still fall. */
static int note_first_step(struct cal_stored_run *run, int64_t step, struct cal_error *err)
{
    int64_t *first_step = &run->head.first_steps[run->head.attempt_ids.n - 1];
    if (step >= *first_step)
        return 0;
    *first_step = step;
    return cal_pieces_cut(run, step, err);
}

static int add_late(struct cal_stored_run *run, const struct cal_batch *batch,
                    struct cal_error *err)
{
    struct cal_sheet sheet = {.steps = batch->steps};
    int rc = cal_sheet_add(&sheet, &batch->rows, err);
    if (!rc)
        rc = cal_pieces_add(run, &sheet, true, err);
    cal_sheet_fini(&sheet);
    return rc;
}

int cal_attempt_add(struct cal_open_run *run, const struct cal_batch *batch,
                    enum cal_standing standing, struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    const struct cal_rows *rows = &batch->rows;
    run->exists = run->changed = true;
    head->batches++;
    if (standing == CAL_EARLIER)
        return add_late(&run->stored, batch, err);
    int rc = standing == CAL_NEW ? start_attempt(run, &batch->source, err) : 0;
    /* A writer without an attempt cannot move the restart, but its first step may be the first. */
    bool of_attempt =
        batch->source.attempt.bytes || (head->attempt > 0 && cal_span_is_empty(head->steps));
    if (!rc && of_attempt && !(rc = note_rank(head, batch, err)))
        rc = note_first_step(&run->stored, batch->steps.first, err);
    head->steps = cal_span_hull(head->steps, batch->steps);
    head->attempt_batches++;
    return rc ? rc : cal_timeline_add(&run->waiting, batch->steps, rows, err);
}
