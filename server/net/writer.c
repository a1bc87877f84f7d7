#include "server/net/writer.h"

#include <stdlib.h>
#include <time.h>

#include "server/base/log.h"
#include "server/base/metrics.h"
#include "server/net/group.h"

enum { PROBE_SECONDS = 2 };

static int64_t whole_seconds(int64_t ms)
{
    return (ms + 999) / 1000;
}

void cal_writer_init(struct cal_writer *writer, struct cal_store *store,
                     const struct cal_settings *settings)
{
    struct cal_keeping keeping = {settings->max_runs, whole_seconds(settings->retention_ms),
                                  whole_seconds(settings->writer_expiry_ms)};
    *writer = (struct cal_writer){.ledger = {.store = store, .keeping = keeping}};
}

void cal_writer_fini(struct cal_writer *writer)
{
    cal_sweep_fini(&writer->sweep);
    cal_ledger_fini(&writer->ledger);
}

/* A commit of nothing but names and refusals passes on a full disk too. */
static bool stored_any(const struct cal_task *tasks)
{
    while (tasks && (tasks->error.code || (tasks->handler->traits & CAL_NO_RUN)))
        tasks = tasks->next;
    return tasks != NULL;
}

void cal_writer_commit(struct cal_writer *writer, struct cal_task *tasks, struct cal_linger *linger)
{
    struct cal_error error;
    int rc = cal_group_write(&writer->ledger, tasks, linger, time(NULL), &error);
    cal_metric_add(rc ? CAL_METRIC_COMMIT_FAILURES : CAL_METRIC_COMMITS, 1);
    if (rc || stored_any(tasks))
        cal_metric_set(CAL_METRIC_WRITES_FAILING, rc != 0);
    if (rc)
        cal_log(CAL_ERROR, "cannot commit", "error", error.message, NULL);
}

static void probe(struct cal_writer *writer)
{
    struct cal_error error;
    bool replicated = false, was_cut_off = writer->is_cut_off;
    writer->is_cut_off = cal_store_probe(writer->ledger.store, &replicated, &error) != 0;
    writer->probed = time(NULL);
    cal_metric_set(CAL_METRIC_DATABASE_UP, !writer->is_cut_off);
    if (writer->is_cut_off && !was_cut_off)
        cal_log(CAL_ERROR, "lost the database", "error", error.message, NULL);
    if (writer->is_cut_off)
        return;
    cal_metric_set(CAL_METRIC_DATABASE_REPLICATED, replicated);
    if (was_cut_off) {
        /* Its writers may all have moved on, so that no commit would clear this. */
        cal_metric_set(CAL_METRIC_WRITES_FAILING, 0);
        cal_log(CAL_INFO, "the database is back", NULL);
    }
}

void cal_writer_tend(struct cal_writer *writer)
{
    int64_t now = time(NULL), db_bytes = 0, log_bytes = 0;
    if (now == writer->tended)
        return;
    writer->tended = now;
    if (llabs(now - writer->probed) >= PROBE_SECONDS)
        probe(writer);
    struct cal_error error;
    if (!writer->is_cut_off && cal_sweep_step(&writer->sweep, &writer->ledger, now, &error))
        cal_log(CAL_WARN, "cannot remove old runs and writers", "error", error.message, NULL);
    cal_store_sizes(writer->ledger.store, &db_bytes, &log_bytes);
    cal_metric_set(CAL_METRIC_DATABASE_BYTES, db_bytes);
    cal_metric_set(CAL_METRIC_LOG_BYTES, log_bytes);
}
