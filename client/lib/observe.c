/* The calls with which a job queues statistics. None of them waits for the network. */
#include <inttypes.h>

#include "client/lib/run.h"
#include "proto/read.h"

/* Sheets wait a moment, so that one batch carries a whole step. */
enum { LINGER_MS = 200, PROMPT_BYTES = 2 << 20 };

static int find_tensor(struct cal_run *run, struct cal_text name, bool weight, uint32_t *id,
                       struct cal_error *err)
{
    size_t n = run->queue.names.n;
    if (n == CAL_MAX_TENSORS && cal_names_find(&run->queue.names, name) == CAL_NO_ID)
        return CAL_FAIL(err, CAL_ELIMIT, "it is past the limit of %d tensors in a run",
                        CAL_MAX_TENSORS);
    if (!CAL_RESERVE(run->tensors, run->tensors_capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    int rc = cal_names_add(&run->queue.names, name, id, err);
    if (!rc && *id == n) {
        run->tensors[n] = (struct cal_run_tensor){.weight = weight};
        run->has_weights |= weight;
    }
    if (!rc && run->tensors[*id].weight != weight)
        rc = CAL_FAIL(err, CAL_EINVALID, "it is %s already", weight ? "an activation" : "a weight");
    return rc;
}

int cal_run_tensor(struct cal_run *run, const char *name, enum cal_role role, uint32_t *id,
                   struct cal_error *err)
{
    struct cal_text text = cal_text_of(name);
    int rc = cal_name_check(text, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "tensor");
    pthread_mutex_lock(&run->queue.lock);
    rc = find_tensor(run, text, role == CAL_WEIGHT, id, err);
    pthread_mutex_unlock(&run->queue.lock);
    return rc ? CAL_FAIL_AT(err, rc, "tensor \"%s\"", name) : 0;
}

/* The functions from here to `queue_ranges` need the lock of the run. */

static int check_id(const struct cal_run *run, uint32_t id, struct cal_error *err)
{
    if (id >= run->queue.names.n)
        return CAL_FAIL(err, CAL_EINVALID, "%" PRIu32 " is no id that cal_run_tensor gave", id);
    return 0;
}

static int check_ids(const struct cal_run *run, const uint32_t *ids, size_t n, bool *any_weight,
                     struct cal_error *err)
{
    uint32_t any_unknown = 0, n_known = (uint32_t)run->queue.names.n;
    for (size_t i = 0; i < n; i++)
        any_unknown |= ids[i] >= n_known;
    int rc = 0;
    for (size_t i = 0; i < n && !rc && (any_unknown || run->has_weights); i++)
        *any_weight |= !(rc = check_id(run, ids[i], err)) && run->tensors[ids[i]].weight;
    return rc;
}

static int blame(const struct cal_run *run, uint32_t id, int rc, struct cal_error *err)
{
    return CAL_FAIL_AT(err, rc, "tensor \"%s\"", cal_names_text(&run->queue.names, id).bytes);
}

static int enqueue(struct cal_run *run, int64_t step, const struct cal_rows *rows,
                   uint64_t n_observations, struct cal_error *err)
{
    struct cal_run_queue *queue = &run->queue;
    if (step < CAL_NO_STEP)
        return CAL_FAIL(err, CAL_EINVALID, "step is %" PRId64 "; use 0 or more, or CAL_NO_STEP",
                        step);
    size_t bytes_before = queue->unsent.bytes;
    int rc = run->sender ? 0 : cal_run_rouse(run, err);
    if (rc || cal_rows_is_empty(rows) ||
        (rc = cal_timeline_add(&queue->unsent, cal_span_of(step), rows, err)))
        return rc;
    queue->progress.queued += n_observations;
    run->has_observed = true;
    bool is_first = queue->due_ms == 0;
    bool is_large = bytes_before < PROMPT_BYTES && queue->unsent.bytes >= PROMPT_BYTES;
    if (is_first || is_large) {
        queue->due_ms = cal_now_ms() + (is_large ? 0 : LINGER_MS);
        cal_sender_wake(run->sender);
    }
    return 0;
}

static int queue_summary(struct cal_run *run, uint32_t id, int64_t step,
                         const struct cal_summary *summary, struct cal_error *err)
{
    struct cal_run_tensor *tensor = &run->tensors[id];
    struct cal_row row = {id, tensor->weight, step, *summary};
    const struct cal_rows rows = {.items = &row, .n = 1};
    int rc = cal_outline_check(&tensor->outline, summary, err);
    if (!rc && !(rc = enqueue(run, step, &rows, cal_summary_observations(summary), err)))
        cal_outline_add(&tensor->outline, summary);
    return rc;
}

static int queue_ranges(struct cal_run *run, const uint32_t *ids, int64_t step,
                        const struct cal_range *ranges, size_t n, struct cal_error *err)
{
    struct cal_rows *rows = &run->scratch;
    cal_rows_clear(rows);
    bool any_weight = false;
    int rc = check_ids(run, ids, n, &any_weight, err);
    if (rc || (rc = cal_rows_reserve(rows, n, any_weight ? n : 0, err)))
        return rc;
    struct cal_columns all = rows->columns;
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        all.ids[i] = ids[i];
        all.min[i] = ranges[i].min;
        all.max[i] = ranges[i].max;
        all.batches[i] = 1;
        all.count[i] = 0;
    }
    all.n = n;
    size_t bad = cal_columns_verify(&all);
    if (bad < n) {
        struct cal_range range = ranges[bad];
        return blame(run, ids[bad], cal_range_make(range.min, range.max, &range, err), err);
    }
    /* Columns hold only activations. */
    for (; any_weight && rows->n < n; rows->n++) {
        struct cal_row *row = &rows->items[rows->n];
        *row = cal_columns_row(&all, rows->n);
        *row = (struct cal_row){row->id, run->tensors[row->id].weight, step, row->summary};
    }
    rows->columns.n = n - rows->n;
    return enqueue(run, step, rows, n, err);
}

/* Queues `summary` unless `rc` says that making it failed; either error names the tensor. */
static int add_or_blame(struct cal_run *run, uint32_t id, int64_t step,
                        const struct cal_summary *summary, int rc, struct cal_error *err)
{
    pthread_mutex_lock(&run->queue.lock);
    if (check_id(run, id, err))
        rc = CAL_EINVALID;
    else if (rc || (rc = queue_summary(run, id, step, summary, err)))
        blame(run, id, rc, err);
    pthread_mutex_unlock(&run->queue.lock);
    return rc;
}

int cal_run_observe(struct cal_run *run, uint32_t id, int64_t step, const struct cal_tensor *tensor,
                    const struct cal_observe_options *options, struct cal_error *err)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    int rc = cal_summary_add(&summary, tensor, options, err);
    rc = add_or_blame(run, id, step, &summary, rc, err);
    cal_summary_fini(&summary);
    return rc;
}

int cal_run_add_summary(struct cal_run *run, uint32_t id, int64_t step,
                        const struct cal_summary *summary, struct cal_error *err)
{
    /* Here it is one caller's error. At the daemon it would cost the whole batch. */
    return add_or_blame(run, id, step, summary, cal_summary_verify(summary, err), err);
}

int cal_run_add_ranges(struct cal_run *run, const uint32_t *ids, int64_t step,
                       const struct cal_range *ranges, size_t n, struct cal_error *err)
{
    pthread_mutex_lock(&run->queue.lock);
    int rc = queue_ranges(run, ids, step, ranges, n, err);
    pthread_mutex_unlock(&run->queue.lock);
    return rc;
}
