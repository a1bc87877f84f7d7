#include "server/net/committer.h"

#include <stdlib.h>
#include <time.h>
#include <utlist.h>

#include "server/base/log.h"
#include "server/base/metrics.h"

enum { APART_SECONDS = 60, PROBE_SECONDS = 2 };

static bool gain_tasks(struct cal_task *tasks, struct cal_linger *linger)
{
    struct cal_task *more = linger ? cal_linger_take(linger) : NULL;
    DL_CONCAT(tasks, more);
    return more;
}

static int commit(struct cal_transaction *tx, struct cal_task *first, const struct cal_task *end,
                  struct cal_linger *linger, int64_t now, struct cal_error *err)
{
    /* A shared store takes all its locks at the start, so no task can join later. */
    while (cal_store_is_shared(tx->store) && gain_tasks(first, linger)) {
    }
    int rc = cal_transaction_begin(tx, now, err);
    for (struct cal_task *task = first; task != end && !rc; task = task->next)
        rc = cal_store_is_shared(tx->store) ? cal_call_claim(&task->call, tx, err) : 0;
    if (!rc)
        rc = cal_transaction_lock(tx, err);
    for (struct cal_task *task = first; task != end && !rc; task = task->next) {
        task->error.code = task->handler->write(tx, &task->call, &task->error);
        if (task->error.code && !cal_is_refusal(task->error.code)) {
            *err = task->error;
            rc = err->code;
        } else if (!task->next && !cal_store_is_shared(tx->store)) {
            gain_tasks(first, linger);
        }
    }
    if (!rc && !(rc = cal_transaction_commit(tx, err)))
        return 0;
    cal_transaction_rollback(tx);
    for (struct cal_task *task = first; task != end; task = task->next) {
        if (rc == CAL_EIO && first->next == end)
            task->error = *err;
        else
            cal_error_set(&task->error, CAL_EUNAVAILABLE, "not acknowledged; send it again: %s",
                          err->message);
    }
    return rc;
}

/* Damage to the database's own structure spoils a transaction, and would spoil each resend of the
 * group too. So the writes then go one by one for a while, and only those that meet it fail. */
int cal_group_write(struct cal_transaction *tx, struct cal_task *tasks, struct cal_linger *linger,
                    int64_t now, struct cal_error *err)
{
    bool apart = tx->last_damage && llabs(now - tx->last_damage) < APART_SECONDS;
    int failure = 0;
    for (struct cal_task *end; tasks; tasks = end) {
        struct cal_error error;
        end = apart ? tasks->next : NULL;
        int rc = commit(tx, tasks, end, apart ? NULL : linger, now, &error);
        if (rc == CAL_EIO)
            tx->last_damage = now;
        if (rc)
            failure = CAL_FAIL(err, rc, "%s", error.message);
    }
    return failure;
}

static int64_t whole_seconds(int64_t ms)
{
    return (ms + 999) / 1000;
}

void cal_committer_init(struct cal_committer *committer, struct cal_store *store,
                        const struct cal_settings *settings, int64_t up_since_ms)
{
    struct cal_keeping keeping = {settings->max_runs, whole_seconds(settings->retention_ms),
                                  whole_seconds(settings->writer_expiry_ms)};
    *committer = (struct cal_committer){
        .tx = {.store = store, .keeping = keeping, .up_since_ms = up_since_ms}};
}

void cal_committer_fini(struct cal_committer *committer)
{
    cal_sweep_fini(&committer->sweep);
    cal_transaction_fini(&committer->tx);
}

/* A commit of nothing but names and refusals passes on a full disk too. */
static bool stored_any(const struct cal_task *tasks)
{
    while (tasks && (tasks->error.code || (tasks->handler->traits & CAL_NO_RUN)))
        tasks = tasks->next;
    return tasks != NULL;
}

void cal_committer_commit(struct cal_committer *committer, struct cal_task *tasks,
                          struct cal_linger *linger)
{
    struct cal_error error;
    int rc = cal_group_write(&committer->tx, tasks, linger, time(NULL), &error);
    cal_metric_add(rc ? CAL_METRIC_COMMIT_FAILURES : CAL_METRIC_COMMITS, 1);
    if (rc || stored_any(tasks))
        cal_metric_set(CAL_METRIC_WRITES_FAILING, rc != 0);
    if (rc)
        cal_log(CAL_ERROR, "cannot commit", "error", error.message, NULL);
}

static void probe(struct cal_committer *committer)
{
    struct cal_error error;
    bool replicated = false, was_cut_off = committer->is_cut_off;
    committer->is_cut_off = cal_store_probe(committer->tx.store, &replicated, &error) != 0;
    committer->probed = time(NULL);
    cal_metric_set(CAL_METRIC_DATABASE_UP, !committer->is_cut_off);
    if (committer->is_cut_off && !was_cut_off)
        cal_log(CAL_ERROR, "lost the database", "error", error.message, NULL);
    if (committer->is_cut_off)
        return;
    cal_metric_set(CAL_METRIC_DATABASE_REPLICATED, replicated);
    if (was_cut_off) {
        /* Its writers may all have moved on, so that no commit would clear this. */
        cal_metric_set(CAL_METRIC_WRITES_FAILING, 0);
        cal_log(CAL_INFO, "the database is back", NULL);
    }
}

void cal_committer_tend(struct cal_committer *committer)
{
    int64_t now = time(NULL), db_bytes = 0, log_bytes = 0;
    if (now == committer->tended)
        return;
    committer->tended = now;
    if (llabs(now - committer->probed) >= PROBE_SECONDS)
        probe(committer);
    struct cal_error error;
    if (!committer->is_cut_off && cal_sweep_step(&committer->sweep, &committer->tx, now, &error))
        cal_log(CAL_WARN, "cannot remove old runs and writers", "error", error.message, NULL);
    cal_store_sizes(committer->tx.store, &db_bytes, &log_bytes);
    cal_metric_set(CAL_METRIC_DATABASE_BYTES, db_bytes);
    cal_metric_set(CAL_METRIC_LOG_BYTES, log_bytes);
}
