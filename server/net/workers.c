#include "server/net/workers.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "proto/pack.h"
#include "server/base/meter.h"
#include "server/base/metrics.h"
#include "server/net/committer.h"
#include "server/net/queue.h"

enum { N_READERS = 4, N_LONG_READERS = 2, OWNERS_A_TURN = 32 };
enum { SLOW_NICENESS = 7 };
enum { TEND_NS = 1000 * 1000 * 1000 };
enum { TRIM_AFTER_BYTES = 16 << 20 };

/* A query has so much outside the budget, so that the probes always get through. It is large once
 * it takes such a part of the budget. Only smaller ones can then be in its way, and not for long.
 */
enum { QUERY_ALLOWANCE_BYTES = 1 << 20, LARGE_PART = 8, LARGE_TRIES = 3 };

struct worker {
    struct cal_workers *all;
    struct cal_queue *queue;
    struct cal_store *store;
    pthread_t thread;
    bool started;
};

struct cal_workers {
    struct cal_queue writes, queries, long_queries, solves, large, finished, committed;
    struct cal_task *to_acknowledge; /* the loop's own */
    struct cal_committer committer;  /* its thread's own */
    uv_async_t wake;
    _Atomic int64_t n_tasks; /* that run or wait */
    _Atomic bool shedding;
    const struct cal_settings *settings;
    int64_t up_since_ms; /* taken before any request, which the threads' start may not be */
    size_t n_threads;
    struct worker threads[]; /* the one that commits, the readers, the long ones, the large one, the
                                solvers */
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

/* Gives how many tasks it has answered. */
static size_t hand_on(struct cal_workers *workers, struct cal_task *tasks)
{
    for (struct cal_task *task = tasks, *next; task && tasks; task = next) {
        next = task->next;
        if (task->goes_on && !task->error.code) {
            DL_DELETE(tasks, task);
            cal_queue_add_in_turn(&workers->writes, task);
        }
    }
    size_t n_answered = cal_queue_add_all(&workers->committed, tasks);
    uv_async_send(&workers->wake);
    return n_answered;
}

static void *run_committer(void *argument)
{
    struct worker *self = argument;
    struct cal_committer *committer = &self->all->committer;
    struct cal_queue *writes = &self->all->writes;
    struct cal_linger linger = {.queue = writes};
    cal_committer_tend(committer);
    for (struct cal_task *tasks;
         (tasks = cal_linger_take(&linger)) ||
         cal_queue_await(writes, 1, committer->tx.has_leftovers ? 0 : TEND_NS);) {
        if (tasks || (tasks = cal_queue_take_for(writes, &linger.group))) {
            cal_committer_commit(committer, tasks, &linger);
            size_t n_waiting = cal_queue_length(writes);
            /* Where tasks had to stay behind, the next group need wait for none. */
            bool is_behind = linger.group.is_full;
            size_t n_expected = n_waiting + hand_on(self->all, tasks);
            cal_linger_expect(&linger, is_behind ? 0 : n_expected, committer->tx.commit_ns);
        }
        cal_committer_tend(committer);
    }
    cal_committer_fini(committer);
    return NULL;
}

static void end_solve(struct cal_task *task)
{
    cal_metric_add(CAL_METRIC_QUEUED_SOLVES, -(int64_t)task->solves_held);
    cal_budget_hold(&task->team->of[CAL_USE_SOLVES], &task->solves_held, 0);
}

/* Gives whether it is to start over as a large one. */
static bool query(struct worker *self, struct cal_task *task)
{
    bool is_large = self->queue == &self->all->large;
    size_t most = is_large ? 0 : cal_everyone.of[CAL_USE_MEMORY].limit / LARGE_PART;
    struct cal_meter meter = {&task->team->of[CAL_USE_MEMORY], QUERY_ALLOWANCE_BYTES, most,
                              .abandoned = &task->abandoned};
    cal_meter_start(&meter);
    cal_task_query(task, self->store);
    int rc = cal_meter_stop(&meter, &task->error);
    if (rc)
        cal_buffer_fini(&task->call.result);
    cal_budget_hold(meter.budget, &task->result_held, task->call.result.size);
    /* Otherwise each thread in turn would come to keep the memory of the largest solve. */
    if (meter.peak > TRIM_AFTER_BYTES)
        malloc_trim(0);
    if (!rc || task->abandoned)
        return false;
    if (rc == CAL_EUNAVAILABLE && task->n_large_tries++ < LARGE_TRIES)
        return true;
    cal_metric_add(CAL_METRIC_REFUSED_MEMORY, 1);
    cal_error_prefix(&task->error, "the answer");
    return false;
}

static void *run_reader(void *argument)
{
    struct worker *self = argument;
    struct cal_workers *workers = self->all;
    /* Every team waits for the committer and the loop, so those go first where cores are few. On
     * Linux this lowers only the calling thread. */
    if (workers->settings->tokens && self->queue != &workers->queries)
        (void)!nice(SLOW_NICENESS);
    for (struct cal_task *task; (task = cal_queue_take(self->queue));) {
        task->call.in_haste = self->queue == &workers->queries;
        task->error.code = 0;
        if (task->solves_held && !task->n_large_tries && workers->shedding)
            cal_error_set(&task->error, CAL_EUNAVAILABLE, "the daemon is stopping");
        bool starts_over = !task->error.code && query(self, task);
        cal_queue_done(self->queue, task);
        if (!starts_over)
            end_solve(task);
        if (starts_over || task->error.code == CAL_TAKES_LONG)
            cal_queue_add_in_turn(starts_over ? &workers->large : &workers->long_queries, task);
        else if (!task->error.code && task->handler->write)
            cal_queue_add_in_turn(&workers->writes, task);
        else
            hand_back(workers, task);
    }
    return NULL;
}

static int64_t likeness_of(const struct cal_task *task)
{
    struct cal_buffer packed = {0};
    cal_pack_string(&packed, task->handler->name);
    cal_pack_object(&packed, task->call.params);
    int64_t hash = cal_store_hash(cal_buffer_text(&packed));
    cal_buffer_fini(&packed);
    return hash;
}

static void submit_solve(struct cal_workers *workers, struct cal_task *task)
{
    /* An admin's backup or export gets in however many solves wait. */
    if (task->handler->traits & CAL_RPC_ONLY && cal_grant_is_operator(task->call.grant)) {
        cal_budget_hold(&task->team->of[CAL_USE_SOLVES], &task->solves_held, 1);
    } else if (cal_team_hold(task->team, CAL_USE_SOLVES, &task->solves_held, 1, &task->error)) {
        hand_back(workers, task);
        return;
    }
    cal_metric_add(CAL_METRIC_QUEUED_SOLVES, 1);
    if (task->handler->traits & CAL_SHARES && task->bytes.size <= CAL_LARGE_BYTES)
        task->likeness = likeness_of(task);
    cal_queue_add_in_turn(&workers->solves, task);
}

void cal_workers_submit(struct cal_workers *workers, struct cal_task *task)
{
    workers->n_tasks++;
    if (task->call.grant)
        task->team = cal_team_of(task->call.grant);
    cal_team_note_request(task->team);
    task->call.asked_ns = uv_hrtime();
    if (task->handler->traits & CAL_SLOW)
        submit_solve(workers, task);
    else
        cal_queue_add_in_turn(task->handler->query ? &workers->queries : &workers->writes, task);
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
    if (writes)
        cal_committer_init(&worker->all->committer, worker->store, worker->all->settings,
                           worker->all->up_since_ms);
    int status = pthread_create(&worker->thread, NULL, writes ? run_committer : run_reader, worker);
    worker->started = status == 0;
    return status ? CAL_FAIL(err, CAL_ENOMEM, "cannot start a thread: %s", strerror(status)) : 0;
}

int cal_workers_open(uv_loop_t *loop, const struct cal_settings *settings, struct cal_workers **out,
                     struct cal_error *err)
{
    size_t n_threads = 1 + N_READERS + N_LONG_READERS + 1 + (size_t)settings->solve_threads;
    struct cal_workers *workers = calloc(1, sizeof *workers + n_threads * sizeof(struct worker));
    if (!workers || uv_async_init(loop, &workers->wake, finish_tasks) != 0) {
        free(workers);
        return CAL_FAIL_NOMEM(err);
    }
    workers->wake.data = workers;
    workers->settings = settings;
    workers->up_since_ms = cal_wall_ms();
    workers->n_threads = n_threads;
    workers->writes = workers->queries = workers->long_queries = workers->solves = workers->large =
        workers->finished = workers->committed = CAL_QUEUE_EMPTY;
    workers->queries.id = 1;
    workers->long_queries.id = 2;
    workers->solves.id = 3;
    workers->large.id = 4;
    workers->queries.n_threads = N_READERS;
    workers->long_queries.n_threads = N_LONG_READERS;
    workers->large.n_threads = 1;
    workers->solves.n_threads = (size_t)settings->solve_threads;
    cal_everyone.of[CAL_USE_RUNS].limit = (size_t)settings->max_runs;
    cal_everyone.of[CAL_USE_MEMORY].limit = (size_t)settings->memory_budget_bytes;
    cal_everyone.of[CAL_USE_SCRATCH].limit = (size_t)settings->max_scratch_bytes;
    cal_everyone.of[CAL_USE_SOLVES].limit =
        (size_t)(settings->solve_threads + settings->max_queued_solves);
    for (size_t i = 0; i < n_threads; i++) {
        workers->threads[i].all = workers;
        workers->threads[i].queue = i <= N_READERS                        ? &workers->queries
                                    : i <= N_READERS + N_LONG_READERS     ? &workers->long_queries
                                    : i == N_READERS + N_LONG_READERS + 1 ? &workers->large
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
    cal_queue_close(&workers->large);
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
