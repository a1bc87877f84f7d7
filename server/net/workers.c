#include "server/net/workers.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <utlist.h>

#include "server/log.h"

enum { N_READERS = 4 };

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    struct cal_job *jobs;
    bool closed;
};

struct worker {
    struct cal_workers *all;
    struct cal_store *store;
    pthread_t thread;
    bool started;
};

struct cal_workers {
    struct queue writes, queries, finished;
    uv_async_t wake;
    struct worker threads[1 + N_READERS]; /* the first one writes */
};

static void queue_add(struct queue *queue, struct cal_job *jobs)
{
    pthread_mutex_lock(&queue->lock);
    DL_CONCAT(queue->jobs, jobs);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->filled);
}

static struct cal_job *alone(struct cal_job *job)
{
    struct cal_job *list = NULL;
    DL_APPEND(list, job);
    return list;
}

enum amount { FIRST_JOB, ALL_JOBS };

/* Waits for a list of jobs, which is empty only if the queue is closed. */
static struct cal_job *queue_take(struct queue *queue, enum amount amount)
{
    pthread_mutex_lock(&queue->lock);
    while (!queue->jobs && !queue->closed)
        pthread_cond_wait(&queue->filled, &queue->lock);
    struct cal_job *jobs = queue->jobs;
    if (amount == FIRST_JOB && jobs) {
        DL_DELETE(queue->jobs, jobs);
        jobs = alone(jobs);
    } else {
        queue->jobs = NULL;
    }
    pthread_mutex_unlock(&queue->lock);
    return jobs;
}

static void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}

static void hand_back(struct cal_workers *workers, struct cal_job *jobs)
{
    queue_add(&workers->finished, jobs);
    uv_async_send(&workers->wake);
}

static void finish_jobs(uv_async_t *wake)
{
    struct cal_workers *workers = wake->data;
    for (struct cal_job *job = queue_take(&workers->finished, ALL_JOBS), *next; job; job = next) {
        next = job->next;
        job->finish(job);
    }
}

static int commit_group(struct cal_ledger *ledger, struct cal_job *jobs, struct cal_error *err)
{
    int rc = cal_ledger_begin(ledger, time(NULL), err);
    for (struct cal_job *job = jobs; job && !rc; job = job->next) {
        job->error.code = job->handler->write(ledger, &job->call, &job->error);
        if (job->error.code && !cal_is_refusal(job->error.code)) {
            *err = job->error;
            rc = err->code;
        }
    }
    if (rc || (rc = cal_ledger_commit(ledger, err)))
        cal_ledger_rollback(ledger);
    return rc;
}

static void write_group(struct cal_ledger *ledger, struct cal_job *jobs)
{
    struct cal_error error;
    int rc = commit_group(ledger, jobs, &error);
    if (!rc)
        return;
    cal_log("cannot commit: %s", error.message);
    for (struct cal_job *job = jobs; job; job = job->next)
        cal_error_set(&job->error, CAL_EUNAVAILABLE, "not stored; send it again: %s",
                      error.message);
}

static void *run_writer(void *argument)
{
    struct worker *self = argument;
    struct cal_ledger ledger = {.store = self->store};
    for (struct cal_job *jobs; (jobs = queue_take(&self->all->writes, ALL_JOBS));) {
        write_group(&ledger, jobs);
        hand_back(self->all, jobs);
    }
    cal_ledger_fini(&ledger);
    return NULL;
}

static void *run_reader(void *argument)
{
    struct worker *self = argument;
    for (struct cal_job *job; (job = queue_take(&self->all->queries, FIRST_JOB));) {
        int rc = job->handler->query(self->store, &job->call, &job->error);
        job->error.code = rc ? rc : cal_buffer_check(&job->call.result, &job->error);
        if (!job->error.code && job->handler->write)
            queue_add(&self->all->writes, job);
        else
            hand_back(self->all, job);
    }
    return NULL;
}

void cal_workers_submit(struct cal_workers *workers, struct cal_job *job)
{
    queue_add(job->handler->query ? &workers->queries : &workers->writes, alone(job));
}

static int start(struct worker *worker, const char *location, bool writes, struct cal_error *err)
{
    int rc = cal_store_open(location, writes ? CAL_WRITES : CAL_READS, &worker->store, err);
    if (rc)
        return rc;
    int status = pthread_create(&worker->thread, NULL, writes ? run_writer : run_reader, worker);
    worker->started = status == 0;
    return status ? CAL_FAIL(err, CAL_ENOMEM, "cannot start a thread: %s", strerror(status)) : 0;
}

int cal_workers_open(uv_loop_t *loop, const char *location, struct cal_workers **out,
                     struct cal_error *err)
{
    struct cal_workers *workers = calloc(1, sizeof *workers);
    if (!workers || uv_async_init(loop, &workers->wake, finish_jobs) != 0) {
        free(workers);
        return CAL_FAIL_NOMEM(err);
    }
    workers->wake.data = workers;
    workers->writes = workers->queries = workers->finished =
        (struct queue){.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER};
    workers->finished.closed = true; /* so that the loop never waits on it */
    for (size_t i = 0; i < CAL_COUNT(workers->threads); i++) {
        workers->threads[i].all = workers;
        int rc = start(&workers->threads[i], location, i == 0, err);
        if (rc) {
            cal_workers_close(workers);
            return rc;
        }
    }
    *out = workers;
    return 0;
}

static void free_workers(uv_handle_t *wake)
{
    free(wake->data);
}

void cal_workers_close(struct cal_workers *workers)
{
    queue_close(&workers->queries);
    queue_close(&workers->writes);
    for (size_t i = CAL_COUNT(workers->threads); i-- > 0;) {
        if (workers->threads[i].started)
            pthread_join(workers->threads[i].thread, NULL);
        cal_store_close(workers->threads[i].store);
    }
    uv_close((uv_handle_t *)&workers->wake, free_workers);
}
