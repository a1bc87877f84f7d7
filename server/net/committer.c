#include "server/net/committer.h"

#include <stdlib.h>
#include <time.h>
#include <utlist.h>

#include "server/base/log.h"
#include "server/base/meter.h"
#include "server/base/metrics.h"

enum { APART_SECONDS = 60, PROBE_SECONDS = 2 };

/* With more room than the first, no second's commits can fill the disk. PostgreSQL does not tell
 * its room, so it is taken to have the second. */
#define AMPLE_ROOM_BYTES (INT64_C(4) << 30)
#define SHARED_STORE_BYTES (INT64_C(1) << 40)

static bool gain_tasks(struct cal_task *tasks, struct cal_linger *linger)
{
    struct cal_task *more = linger ? cal_linger_take(linger) : NULL;
    DL_CONCAT(tasks, more);
    return more;
}

static int write_task(struct cal_transaction *tx, struct cal_task *task, struct cal_error *err)
{
    if (task->goes_on && task->abandoned) {
        cal_error_set(&task->error, CAL_EUNAVAILABLE, "the client has hung up");
        return 0;
    }
    if (tx->is_full && (task->handler->traits & CAL_GROWS)) {
        cal_error_set(&task->error, CAL_EUNAVAILABLE,
                      "the daemon's disk is full, but for the room that deleting needs; delete "
                      "some runs, or enlarge it");
        return 0;
    }
    int rc = task->handler->write(tx, &task->call, &task->error);
    task->goes_on = rc == CAL_GOES_ON;
    task->error.code = CAL_MIN(rc, 0);
    if (rc >= 0 || cal_is_refusal(rc))
        return 0;
    *err = task->error;
    return rc;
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
        rc = write_task(tx, task, err);
        if (!rc && !task->next && !cal_store_is_shared(tx->store))
            gain_tasks(first, linger);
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

/* Without tokens nobody needs a share of the room, and a full disk is limit enough. */
static void measure_room(struct cal_committer *committer)
{
    struct cal_transaction *tx = &committer->tx;
    const struct cal_settings *settings = committer->settings;
    bool was_full = tx->is_full, is_shared = cal_store_is_shared(tx->store);
    committer->room = cal_store_room(tx->store);
    tx->is_full = committer->room <= 0;
    if (tx->is_full != was_full) {
        cal_metric_set(CAL_METRIC_WRITES_FAILING, tx->is_full);
        cal_log(tx->is_full ? CAL_ERROR : CAL_INFO,
                tx->is_full ? "the disk is full" : "the disk has room again", NULL);
    }
    int64_t most = settings->max_bytes ? settings->max_bytes
                   : is_shared         ? SHARED_STORE_BYTES
                                       : INT64_MAX;
    int64_t stored = (int64_t)cal_everyone.of[CAL_USE_BYTES].used;
    if (settings->tokens)
        tx->keeping.max_bytes = CAL_MIN(most, stored + CAL_MAX(committer->room, 1));
    cal_everyone.of[CAL_USE_BYTES].limit = (size_t)tx->keeping.max_bytes;
}

void cal_committer_init(struct cal_committer *committer, struct cal_store *store,
                        const struct cal_settings *settings, int64_t up_since_ms)
{
    struct cal_keeping keeping = {settings->max_runs, settings->max_bytes,
                                  whole_seconds(settings->retention_ms),
                                  whole_seconds(settings->writer_expiry_ms)};
    *committer = (struct cal_committer){
        .tx = {.store = store, .keeping = keeping, .up_since_ms = up_since_ms},
        .settings = settings};
    measure_room(committer);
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
    if (committer->room < AMPLE_ROOM_BYTES)
        measure_room(committer);
    struct cal_meter meter = {&cal_everyone.of[CAL_USE_MEMORY], .allowance = CAL_ALLOWANCE_BYTES};
    cal_meter_start(&meter);
    int rc = cal_group_write(&committer->tx, tasks, linger, time(NULL), &error);
    if (cal_meter_stop(&meter, &error) && rc) {
        cal_metric_add(CAL_METRIC_REFUSED_MEMORY, 1);
        for (struct cal_task *task = tasks; task; task = task->next)
            if (task->error.code == CAL_EUNAVAILABLE)
                cal_error_set(&task->error, CAL_EUNAVAILABLE, "the commit: %s", error.message);
    }
    cal_accounts_publish(&committer->tx.accounts);
    cal_metric_add(rc ? CAL_METRIC_COMMIT_FAILURES : CAL_METRIC_COMMITS, 1);
    if (rc || stored_any(tasks))
        cal_metric_set(CAL_METRIC_WRITES_FAILING, rc != 0 || committer->tx.is_full);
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
    struct cal_error error;
    bool probes = llabs(now - committer->probed) >= PROBE_SECONDS;
    if (probes)
        probe(committer);
    committer->tx.has_leftovers &= !committer->is_cut_off;
    if (committer->tx.has_leftovers || (probes && !committer->is_cut_off)) {
        if (cal_sweep_leftovers(&committer->tx, now, &error))
            cal_log(CAL_WARN, "cannot remove leftovers", "error", error.message, NULL);
        cal_accounts_publish(&committer->tx.accounts);
    }
    if (now == committer->tended)
        return;
    committer->tended = now;
    measure_room(committer);
    if (!committer->is_cut_off && cal_sweep_step(&committer->sweep, &committer->tx, now, &error))
        cal_log(CAL_WARN, "cannot remove old runs and writers", "error", error.message, NULL);
    cal_store_sizes(committer->tx.store, &db_bytes, &log_bytes);
    cal_metric_set(CAL_METRIC_DATABASE_BYTES, db_bytes);
    cal_metric_set(CAL_METRIC_LOG_BYTES, log_bytes);
}
