/* A run's life: opening, forks, flushing, and closing, which exit() does too. */
#include "client/lib/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "proto/read.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool hooked;
static struct cal_run *open_runs;

/* With the locks held, the child's copy of each run is whole. */
static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (struct cal_run *run = open_runs; run; run = run->next)
        pthread_mutex_lock(&run->queue.lock);
}

static void after_fork_in_parent(void)
{
    for (struct cal_run *run = open_runs; run; run = run->next)
        pthread_mutex_unlock(&run->queue.lock);
    pthread_mutex_unlock(&lock);
}

/* What is unsent is the parent's to send. Its thread does not exist here and may have stopped
 * halfway through anything, so its memory is left alone. */
static void after_fork_in_child(void)
{
    after_fork_in_parent();
    for (struct cal_run *run = open_runs; run; run = run->next) {
        cal_sender_abandon(run->sender);
        run->sender = NULL;
        cal_queue_init(&run->queue);
    }
}

/* exit() may come from a signal handler that interrupted this thread while it held the lock. */
static bool can_lock(pthread_mutex_t *mutex)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    return pthread_mutex_timedlock(mutex, &deadline) == 0 && pthread_mutex_unlock(mutex) == 0;
}

static void at_exit(void)
{
    if (!can_lock(&lock))
        return;
    pthread_mutex_lock(&lock);
    for (struct cal_run *run = open_runs; run; run = run->next)
        if (can_lock(&run->queue.lock))
            (void)cal_run_finish(run, NULL);
    pthread_mutex_unlock(&lock);
}

static void hook(void)
{
    hooked = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0 &&
             atexit(at_exit) == 0;
}

int cal_run_open(struct cal_client *client, const char *name, const struct cal_run_options *options,
                 struct cal_run **out, struct cal_error *err)
{
    struct cal_run_options given = options ? *options : (struct cal_run_options){0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct cal_source source = {cal_text_of(name), cal_text_of(given.attempt), given.rank,
                                given.n_ranks,
                                .started_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000};
    int rc = cal_name_check(source.run, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "run");
    if (given.attempt && (rc = cal_name_check(source.attempt, err)))
        return CAL_FAIL_AT(err, rc, "attempt");
    if ((rc = cal_source_check(&source, err)))
        return rc;
    pthread_once(&once, hook);
    struct cal_run *run =
        hooked ? calloc(1, sizeof *run + source.run.size + source.attempt.size + 2) : NULL;
    if (!run)
        return CAL_FAIL_NOMEM(err);
    source.run.bytes = memcpy(run->strings, name, source.run.size);
    if (given.attempt)
        source.attempt.bytes =
            memcpy(run->strings + source.run.size + 1, given.attempt, source.attempt.size);
    run->client = client;
    run->source = source;
    cal_queue_init(&run->queue);
    pthread_mutex_lock(&lock);
    DL_APPEND(open_runs, run);
    pthread_mutex_unlock(&lock);
    *out = run;
    return 0;
}

static int flush(struct cal_run *run, bool tell_old_refusal, struct cal_error *err)
{
    struct cal_queue *queue = &run->queue;
    pthread_mutex_lock(&queue->lock);
    if (run->sender)
        cal_sender_wake(run->sender);
    int rc = cal_queue_await(queue, run->client, err);
    if (!rc && (queue->refusal_is_news || (tell_old_refusal && queue->refusal.code))) {
        rc = queue->refusal.code;
        cal_error_set(err, rc, "the daemon refused a batch: %s", queue->refusal.message);
        queue->refusal_is_news = false;
    }
    pthread_mutex_unlock(&run->queue.lock);
    return rc;
}

int cal_run_flush(struct cal_run *run, struct cal_error *err)
{
    return flush(run, false, err);
}

struct cal_progress cal_run_progress(struct cal_run *run)
{
    pthread_mutex_lock(&run->queue.lock);
    struct cal_progress progress = run->queue.progress;
    pthread_mutex_unlock(&run->queue.lock);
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
    pthread_mutex_lock(&lock);
    DL_DELETE(open_runs, run);
    pthread_mutex_unlock(&lock);
    cal_sender_stop(run->sender);
    cal_queue_fini(&run->queue);
    cal_rows_fini(&run->scratch);
    free(run->tensors);
    free(run);
    return rc;
}
