#include "server/net/workers.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "server/base/metrics.h"
#include "server/net/committer.h"
#include "server/net/queue.h"

enum { N_READERS = 4, N_LONG_READERS = 2, OWNERS_A_TURN = 32 };
enum { TEND_NS = 1000 * 1000 * 1000 };
enum { TRIM_AFTER_NS = 250 * 1000 * 1000 };

struct worker {
    struct cal_workers *all;
    struct cal_queue *queue;
    struct cal_store *store;
    pthread_t thread;
    bool started;
};

struct cal_workers {
    struct cal_queue writes, queries, long_queries, solves, finished, committed;
    struct cal_task *to_acknowledge; /* the loop's own */
    uv_async_t wake;
    _Atomic int64_t n_tasks, n_solves; /* that run or wait */
    _Atomic bool shedding;
    const struct cal_settings *settings;
    int64_t up_since_ms; /* taken before any request, which the threads' start may not be */
    size_t n_threads;
    struct worker
        threads[]; /* the one that commits, the readers, the long ones, and then those that solve */
};

static void hand_back(struct cal_workers *workers, struct cal_task *task)
{
    cal_queue_add(&workers->finished, task);
    uv_async_send(&workers->wake);
}

/* A commit may answer thousands of connections. They take several turns of the loop, which paces
 * their next requests too, so that a query never waits behind all of them. */
static void acknowledge_some(struct cal_workers *workers)
{
    struct cal_task *committed = cal_queue_take_all(&workers->committed);
    DL_CONCAT(workers->to_acknowledge, committed);
    for (int n_owners = 0; workers->to_acknowledge && n_owners < OWNERS_A_TURN;) {
        struct cal_task *task = workers->to_acknowledge;
        DL_DELETE(workers->to_acknowledge, task);
        n_owners += !task->next || task->next->owner != task->owner;
        workers->n_tasks--;
        task->finish(task);
    }
    if (workers->to_acknowledge)
        uv_async_send(&workers->wake);
}

static void finish_tasks(uv_async_t *wake)
{
    struct cal_workers *workers = wake->data;
    for (struct cal_task *task = cal_queue_take_all(&workers->finished), *next; task; task = next) {
        next = task->next;
        workers->n_tasks--;
        task->finish(task);
    }
    acknowledge_some(workers);
}

static void *run_committer(void *argument)
{
    struct worker *self = argument;
    struct cal_committer committer;
    cal_committer_init(&committer, self->store, self->all->settings, self->all->up_since_ms);
    struct cal_queue *writes = &self->all->writes;
    struct cal_linger linger = {.queue = writes};
    for (struct cal_task *tasks;
         (tasks = cal_linger_take(&linger)) || cal_queue_await(writes, 1, TEND_NS);) {
        if (tasks || (tasks = cal_queue_take_all(writes))) {
            cal_committer_commit(&committer, tasks, &linger);
            size_t n_waiting = cal_queue_length(writes);
            size_t n_answered = cal_queue_add_all(&self->all->committed, tasks);
            uv_async_send(&self->all->wake);
            cal_linger_expect(&linger, n_waiting + n_answered, committer.tx.commit_ns);
        }
        cal_committer_tend(&committer);
    }
    cal_committer_fini(&committer);
    return NULL;
}

static int64_t count_solves(struct cal_workers *workers, int change)
{
    cal_metric_add(CAL_METRIC_QUEUED_SOLVES, change);
    return atomic_fetch_add(&workers->n_solves, change) + change;
}

static void *run_reader(void *argument)
{
    struct worker *self = argument;
    for (struct cal_task *task; (task = cal_queue_take(self->queue));) {
        bool is_solve = self->queue == &self->all->solves;
        if (is_solve && self->all->shedding)
            task->abandoned = true;
        task->call.in_haste = self->queue == &self->all->queries;
        uint64_t start_ns = uv_hrtime();
        cal_task_query(task, self->store);
        if (is_solve)
            count_solves(self->all, -1);
        if (task->error.code == CAL_TAKES_LONG)
            cal_queue_add(&self->all->long_queries, task);
        else if (!task->error.code && task->handler->write)
            cal_queue_add(&self->all->writes, task);
        else
            hand_back(self->all, task);
        /* Otherwise each thread in turn would come to keep the memory of the largest solve. */
        if (uv_hrtime() - start_ns > TRIM_AFTER_NS)
            malloc_trim(0);
    }
    return NULL;
}

static void submit_solve(struct cal_workers *workers, struct cal_task *task)
{
    const struct cal_settings *settings = workers->settings;
    if (count_solves(workers, 1) <= settings->solve_threads + settings->max_queued_solves) {
        cal_queue_add(&workers->solves, task);
        return;
    }
    count_solves(workers, -1);
    cal_metric_add(CAL_METRIC_REFUSED_SOLVES, 1);
    cal_error_set(&task->error, CAL_EUNAVAILABLE,
                  "the daemon is at its limit of %d queued solves; try again, or raise its "
                  "--max-queued-solves",
                  (int)settings->max_queued_solves);
    hand_back(workers, task);
}

void cal_workers_submit(struct cal_workers *workers, struct cal_task *task)
{
    workers->n_tasks++;
    if (task->handler->traits & CAL_SLOW)
        submit_solve(workers, task);
    else
        cal_queue_add(task->handler->query ? &workers->queries : &workers->writes, task);
}

bool cal_workers_are_busy(const struct cal_workers *workers)
{
    return workers->n_tasks > 0;
}

void cal_workers_shed_solves(struct cal_workers *workers)
{
    workers->shedding = true;
}

static int start(struct worker *worker, const struct cal_settings *settings, bool writes,
                 struct cal_error *err)
{
    int rc = cal_store_open(settings->db, (int)CAL_MIN(settings->db_timeout_ms, INT32_MAX),
                            (writes ? CAL_WRITES : CAL_READS) |
                                (settings->db_is_durable ? CAL_VOUCHED : 0),
                            &worker->store, err);
    if (rc)
        return rc;
    int status = pthread_create(&worker->thread, NULL, writes ? run_committer : run_reader, worker);
    worker->started = status == 0;
    return status ? CAL_FAIL(err, CAL_ENOMEM, "cannot start a thread: %s", strerror(status)) : 0;
}

int cal_workers_open(uv_loop_t *loop, const struct cal_settings *settings, struct cal_workers **out,
                     struct cal_error *err)
{
    size_t n_threads = 1 + N_READERS + N_LONG_READERS + (size_t)settings->solve_threads;
    struct cal_workers *workers = calloc(1, sizeof *workers + n_threads * sizeof(struct worker));
    if (!workers || uv_async_init(loop, &workers->wake, finish_tasks) != 0) {
        free(workers);
        return CAL_FAIL_NOMEM(err);
    }
    workers->wake.data = workers;
    workers->settings = settings;
    workers->up_since_ms = cal_wall_ms();
    workers->n_threads = n_threads;
    workers->writes = workers->queries = workers->long_queries = workers->solves =
        workers->finished = workers->committed = CAL_QUEUE_EMPTY;
    for (size_t i = 0; i < n_threads; i++) {
        workers->threads[i].all = workers;
        workers->threads[i].queue = i <= N_READERS                    ? &workers->queries
                                    : i <= N_READERS + N_LONG_READERS ? &workers->long_queries
                                                                      : &workers->solves;
        int rc = start(&workers->threads[i], settings, i == 0, err);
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
    cal_queue_close(&workers->solves);
    cal_queue_close(&workers->long_queries);
    cal_queue_close(&workers->queries);
    cal_queue_close(&workers->writes);
    for (size_t i = workers->n_threads; i-- > 0;) {
        if (workers->threads[i].started)
            pthread_join(workers->threads[i].thread, NULL);
        cal_store_close(workers->threads[i].store);
    }
    uv_close((uv_handle_t *)&workers->wake, free_workers);
}
