/* A run's life: opening, forks, flushing, and closing, which exit() does too. */
#include "client/lib/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

#include "client/lib/spool.h"

enum {
    CHECK_MS = 5000,
    HASTY_MS = 500, /* that a close waits, once the user has ended a wait for this daemon */
};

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
        cal_run_queue_init(&run->queue);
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

void cal_runs_end(void)
{
    if (!can_lock(&lock))
        return;
    pthread_mutex_lock(&lock);
    for (struct cal_run *run = open_runs; run; run = run->next)
        if (can_lock(&run->queue.lock))
            (void)cal_run_end(run, NULL);
    pthread_mutex_unlock(&lock);
}

static void hook(void)
{
    hooked = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0 &&
             atexit(cal_runs_end) == 0;
}

static void free_run(struct cal_run *run)
{
    if (run->queue.start)
        munmap((void *)run->queue.start, sizeof *run->queue.start);
    cal_run_queue_fini(&run->queue);
    cal_rows_fini(&run->scratch);
    free(run->tensors);
    free(run);
}

int cal_run_open(struct cal_client *client, const char *name, const struct cal_run_options *options,
                 struct cal_run **out, struct cal_error *err)
{
    pthread_once(&once, hook);
    struct cal_run *run = hooked ? calloc(1, sizeof *run) : NULL;
    if (!run)
        return CAL_FAIL_NOMEM(err);
    run->client = client;
    struct cal_run_queue *queue = &run->queue;
    cal_run_queue_init(queue);
    int rc = cal_identity_init(&queue->identity, name,
                               options ? *options : (struct cal_run_options){0}, err);
    if (!rc && *queue->identity.launch.text) {
        void *page = mmap(NULL, sizeof *queue->start, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        queue->start = page == MAP_FAILED ? NULL : page;
        rc = queue->start ? 0 : CAL_FAIL_NOMEM(err);
    }
    if (rc) {
        free_run(run);
        return rc;
    }
    pthread_mutex_lock(&lock);
    DL_APPEND(open_runs, run);
    pthread_mutex_unlock(&lock);
    *out = run;
    return 0;
}

const char *cal_run_name(const struct cal_run *run)
{
    return run->queue.identity.run;
}

const char *cal_run_attempt(struct cal_run *run)
{
    const struct cal_identity *identity = &run->queue.identity;
    pthread_mutex_lock(&run->queue.lock);
    bool has_one = *identity->attempt && (identity->has_own_attempt || run->has_observed);
    pthread_mutex_unlock(&run->queue.lock);
    return has_one ? identity->attempt : NULL;
}

struct cal_progress cal_run_progress(struct cal_run *run)
{
    pthread_mutex_lock(&run->queue.lock);
    struct cal_progress progress = run->queue.progress;
    pthread_mutex_unlock(&run->queue.lock);
    return progress;
}

bool cal_run_is_stored(struct cal_run *run)
{
    const struct cal_run_queue *queue = &run->queue;
    pthread_mutex_lock(&run->queue.lock);
    bool is_stored = queue->settled == queue->progress.queued && !queue->is_graph_due &&
                     !queue->is_loss_due && !queue->refusal.code;
    pthread_mutex_unlock(&run->queue.lock);
    return is_stored;
}

int cal_run_rouse(struct cal_run *run, struct cal_error *err)
{
    if (!run->sender)
        return cal_sender_start(&run->client->dial, &run->queue, NULL, &run->sender, err);
    cal_sender_wake(run->sender);
    return 0;
}

static int patience_ms(const struct cal_run *run)
{
    return run->queue.n_answers ? run->client->outage_ms : run->client->timeout_ms;
}

/* With the lock. */
static int try_once(struct cal_run *run, struct cal_error *err)
{
    run->queue.is_join_due = true;
    int rc = cal_run_rouse(run, err);
    return rc ? rc
              : cal_run_queue_await_join(&run->queue, CAL_MIN(run->client->timeout_ms, CHECK_MS),
                                         true, err);
}

int cal_run_check(struct cal_run *run, struct cal_error *err)
{
    pthread_mutex_lock(&run->queue.lock);
    int rc = try_once(run, err);
    pthread_mutex_unlock(&run->queue.lock);
    if (!rc)
        cal_client_send_spool(run->client);
    return rc;
}

/* With the lock. */
static int await_answers(struct cal_run *run, int patience, struct cal_error *err)
{
    if (run->sender)
        cal_sender_wake(run->sender);
    return cal_run_queue_await(&run->queue, patience, err);
}

int cal_run_await_attempt(struct cal_run *run, struct cal_error *err)
{
    const struct cal_identity *identity = &run->queue.identity;
    pthread_mutex_lock(&run->queue.lock);
    int rc = await_answers(run, patience_ms(run), err);
    if (!rc && identity->has_own_attempt && !*identity->attempt && !(rc = cal_run_rouse(run, err)))
        rc = cal_run_queue_await_join(&run->queue, patience_ms(run), false, err);
    /* All that it wrote was refused, so the current attempt is another job's. */
    if (!rc && !*identity->attempt && run->queue.refusal.code)
        rc = CAL_FAIL(err, run->queue.refusal.code, "%s", run->queue.refusal.message);
    pthread_mutex_unlock(&run->queue.lock);
    return rc;
}

/* With the lock. A backup may have been restored since the last batch, and the answer to `join`
 * shows that. All was acknowledged, so a daemon that is away is no failure. */
static void look_for_loss(struct cal_run *run)
{
    struct cal_run_queue *queue = &run->queue;
    if (run->sender && queue->progress.stored && queue->settled == queue->progress.queued &&
        !queue->is_join_due && !queue->was_interrupted && try_once(run, NULL))
        queue->is_join_due = false;
}

enum occasion { FLUSH, SOLVE, CLOSE };

static int flush(struct cal_run *run, enum occasion occasion, struct cal_error *err)
{
    struct cal_run_queue *queue = &run->queue;
    pthread_mutex_lock(&queue->lock);
    look_for_loss(run);
    int rc = await_answers(
        run, occasion == CLOSE && queue->was_interrupted ? HASTY_MS : patience_ms(run), err);
    if (!rc && (queue->refusal_is_news || (occasion != FLUSH && queue->refusal.code))) {
        rc = CAL_FAIL(err, queue->refusal.code, "%s", queue->refusal.message);
        queue->refusal_is_news = false;
    }
    if (rc && occasion != FLUSH)
        cal_error_prefix(err, "run \"%s\": %" PRIu64 " of %" PRIu64 " observations were not stored",
                         queue->identity.run, queue->progress.queued - queue->progress.stored,
                         queue->progress.queued);
    pthread_mutex_unlock(&queue->lock);
    return rc;
}

int cal_run_flush(struct cal_run *run, struct cal_error *err)
{
    return flush(run, FLUSH, err);
}

int cal_run_finish(struct cal_run *run, struct cal_error *err)
{
    return flush(run, SOLVE, err);
}

/* Moves what is unanswered to the spool, and adds to `failure` where it went. The run stays usable,
 * since exit() may go on to call the host's own handlers. */
static void spool_rest(struct cal_run *run, struct cal_error *failure)
{
    struct cal_run_queue *queue = &run->queue;
    pthread_mutex_lock(&queue->lock);
    struct cal_sender *sender = run->sender;
    run->sender = NULL;
    pthread_mutex_unlock(&queue->lock);
    struct cal_run_writer writer = {0};
    bool is_whole = cal_sender_stop(sender, &writer);
    pthread_mutex_lock(&queue->lock);
    if (!is_whole || writer.n || (queue->is_graph_due && queue->progress.queued)) {
        struct cal_error cause = *failure, why;
        struct cal_path path;
        if (is_whole ? cal_spool_write(&run->client->dial, queue, &writer, &path, &why)
                     : CAL_FAIL_NOMEM(&why))
            cal_error_set(failure, cause.code,
                          "%s; they are lost, as they could not be kept in CALIBRANT_SPOOL: %s",
                          cause.message, why.message);
        else
            cal_error_set(failure, cause.code,
                          "%s; they wait in %s, for the next client or `calibrant sync`",
                          cause.message, path.text);
        cal_error_set(&why, cause.code, "the process was ending");
        cal_run_queue_refuse(queue, &why);
    }
    queue->settled = queue->progress.queued;
    queue->is_graph_due = queue->is_loss_due = false;
    pthread_mutex_unlock(&queue->lock);
    cal_run_writer_fini(&writer);
}

int cal_run_end(struct cal_run *run, struct cal_error *err)
{
    struct cal_error failure;
    int rc = flush(run, CLOSE, &failure);
    if (!rc) {
        if (cal_run_progress(run).stored)
            cal_client_send_spool(run->client);
        return 0;
    }
    spool_rest(run, &failure);
    if (err)
        *err = failure;
    else
        (void)fprintf(stderr, "calibrant: %s\n", failure.message);
    return rc;
}

void cal_run_free(struct cal_run *run)
{
    pthread_mutex_lock(&lock);
    DL_DELETE(open_runs, run);
    pthread_mutex_unlock(&lock);
    cal_sender_stop(run->sender, NULL);
    free_run(run);
}

int cal_run_close(struct cal_run *run, struct cal_error *err)
{
    if (!run)
        return 0;
    int rc = cal_run_end(run, err);
    cal_run_free(run);
    return rc;
}
