/* A run's life: opening, flushing and closing. */
#include "client/lib/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/process.h"
#include "client/lib/sender.h"
#include "proto/read.h"
#include "proto/rpc.h"

void cal_run_init_locks(struct cal_run *run)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&run->answered, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&run->lock, NULL);
}

int cal_run_open(struct cal_client *client, const char *name, const struct cal_run_options *options,
                 struct cal_run **out, struct cal_error *err)
{
    struct cal_run_options given = options ? *options : (struct cal_run_options){0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct cal_source source = {cal_text_of(name), cal_text_of(given.attempt), given.rank,
                                given.n_ranks, now.tv_sec * 1000 + now.tv_nsec / 1000000};
    int rc = cal_name_check(source.run, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "run");
    if (given.attempt && (rc = cal_name_check(source.attempt, err)))
        return CAL_FAIL_AT(err, rc, "attempt");
    if ((rc = cal_source_check(&source, err)))
        return rc;
    struct cal_run *run = calloc(1, sizeof *run + source.run.size + source.attempt.size + 2);
    if (!run)
        return CAL_FAIL_NOMEM(err);
    source.run.bytes = memcpy(run->strings, name, source.run.size);
    if (given.attempt)
        source.attempt.bytes =
            memcpy(run->strings + source.run.size + 1, given.attempt, source.attempt.size);
    run->client = client;
    run->source = source;
    cal_run_init_locks(run);
    if ((rc = cal_process_add_run(run, err))) {
        free(run);
        return rc;
    }
    *out = run;
    return 0;
}

static uint64_t n_answered(const struct cal_outbox *outbox)
{
    return outbox->progress.stored + outbox->progress.refused;
}

/* The timeout starts anew at each answer, so a long backlog is no failure. Waiting does not help
 * with a token or a certificate, so those get one fresh try. */
static bool await_answers(struct cal_run *run)
{
    struct cal_outbox *outbox = &run->outbox;
    uint64_t wanted = outbox->wanted = outbox->progress.queued;
    outbox->n_flushes++;
    if (cal_code_is_access(outbox->trouble.code))
        outbox->trouble.code = 0;
    if (outbox->settled < wanted)
        cal_sender_hurry(outbox->sender);
    while (outbox->settled < wanted) {
        uint64_t before = n_answered(outbox);
        int64_t deadline_ms =
            cal_now_ms() + (before ? run->client->outage_ms : run->client->timeout_ms);
        struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
        while (outbox->settled < wanted && n_answered(outbox) == before)
            if (cal_code_is_access(outbox->trouble.code) ||
                pthread_cond_timedwait(&run->answered, &run->lock, &deadline) != 0)
                break;
        if (outbox->settled < wanted && n_answered(outbox) == before)
            return false;
    }
    return true;
}

static int flush(struct cal_run *run, bool tell_old_refusal, struct cal_error *err)
{
    struct cal_outbox *outbox = &run->outbox;
    pthread_mutex_lock(&run->lock);
    int rc = 0;
    if (!await_answers(run)) {
        rc = cal_code_is_access(outbox->trouble.code) ? outbox->trouble.code : CAL_EUNAVAILABLE;
        cal_error_set(err, rc, "%s",
                      outbox->trouble.code ? outbox->trouble.message
                                           : "the daemon does not answer");
    } else if (outbox->refusal_is_news || (tell_old_refusal && outbox->refusal.code)) {
        rc = outbox->refusal.code;
        cal_error_set(err, rc, "the daemon refused a batch: %s", outbox->refusal.message);
        outbox->refusal_is_news = false;
    }
    pthread_mutex_unlock(&run->lock);
    return rc;
}

int cal_run_flush(struct cal_run *run, struct cal_error *err)
{
    return flush(run, false, err);
}

struct cal_progress cal_run_progress(struct cal_run *run)
{
    pthread_mutex_lock(&run->lock);
    struct cal_progress progress = run->outbox.progress;
    pthread_mutex_unlock(&run->lock);
    return progress;
}

int cal_run_finish(struct cal_run *run, struct cal_error *err)
{
    struct cal_error error;
    int rc = flush(run, true, &error);
    if (!rc)
        return 0;
    struct cal_progress progress = cal_run_progress(run);
    cal_error_prefix(&error, "run \"%s\": %" PRIu64 " of %" PRIu64 " observations were not stored",
                     run->source.run.bytes, progress.queued - progress.stored, progress.queued);
    if (err)
        *err = error;
    else
        (void)fprintf(stderr, "calibrant: %s\n", error.message);
    return rc;
}

int cal_run_close(struct cal_run *run, struct cal_error *err)
{
    if (!run)
        return 0;
    int rc = cal_run_finish(run, err);
    cal_process_remove_run(run);
    pthread_mutex_lock(&run->lock);
    run->outbox.closing = true;
    pthread_mutex_unlock(&run->lock);
    cal_sender_stop(run->outbox.sender);
    cal_timeline_fini(&run->outbox.unsent);
    cal_rows_fini(&run->scratch);
    free(run->tensors);
    cal_names_fini(&run->names);
    pthread_cond_destroy(&run->answered);
    pthread_mutex_destroy(&run->lock);
    free(run);
    return rc;
}
