#include "server/net/queue.h"

#include <time.h>
#include <utlist.h>

enum { SECOND_NS = 1000 * 1000 * 1000 };

/* Of a commit: as much as takes a few tens of milliseconds. A team that is alone gets more, since
 * its ranks' batches then merge before they are stored. Those may take eight times their size. */
enum {
    GROUP_BYTES = 4 << 20,
    LONE_GROUP_BYTES = 24 << 20,
    LONE_MEMORY_BYTES = 8 * LONE_GROUP_BYTES
};

void cal_queue_add(struct cal_queue *queue, struct cal_task *task)
{
    struct cal_task *alone = NULL;
    DL_APPEND(alone, task);
    cal_queue_add_all(queue, alone);
}

size_t cal_queue_add_all(struct cal_queue *queue, struct cal_task *tasks)
{
    size_t n = 0;
    for (const struct cal_task *task = tasks; task; task = task->next)
        n++;
    pthread_mutex_lock(&queue->lock);
    DL_CONCAT(queue->tasks, tasks);
    bool wakes = (queue->n += n) >= queue->n_awaited;
    pthread_mutex_unlock(&queue->lock);
    if (wakes)
        pthread_cond_signal(&queue->filled);
    return n;
}

void cal_queue_add_in_turn(struct cal_queue *queue, struct cal_task *task)
{
    pthread_mutex_lock(&queue->lock);
    uint64_t *next_turn = &task->team->next_turn[queue->id];
    task->turn = CAL_MAX(*next_turn, queue->turn);
    *next_turn = task->turn + cal_task_weight(task);
    struct cal_task *before = queue->tasks ? queue->tasks->prev : NULL;
    while (before && before->turn > task->turn)
        before = before == queue->tasks ? NULL : before->prev;
    DL_APPEND_ELEM(queue->tasks, before, task);
    bool wakes = ++queue->n >= queue->n_awaited;
    pthread_mutex_unlock(&queue->lock);
    if (wakes)
        pthread_cond_signal(&queue->filled);
}

static void move(struct cal_queue *queue, struct cal_task *task, struct cal_task **list)
{
    DL_DELETE(queue->tasks, task);
    DL_APPEND(*list, task);
    queue->n--;
    queue->turn = CAL_MAX(queue->turn, task->turn);
}

static bool may_start(const struct cal_queue *queue, const struct cal_task *task)
{
    size_t n_own = 0, n_others = 0;
    for (const struct cal_task *other = queue->running; other; other = other->next) {
        if (task->likeness && other->likeness == task->likeness)
            return false;
        ++*(other->team == task->team ? &n_own : &n_others);
    }
    return task->team == &cal_everyone || n_own < cal_share_of(queue->n_threads, n_others, 0);
}

struct cal_task *cal_queue_take(struct cal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct cal_task *task = NULL;
    for (;; pthread_cond_wait(&queue->filled, &queue->lock)) {
        for (task = queue->tasks; task && !task->abandoned && !may_start(queue, task);)
            task = task->next;
        if (task || queue->closed)
            break;
    }
    if (task)
        move(queue, task, &queue->running);
    pthread_mutex_unlock(&queue->lock);
    return task;
}

void cal_queue_done(struct cal_queue *queue, struct cal_task *task)
{
    pthread_mutex_lock(&queue->lock);
    DL_DELETE(queue->running, task);
    task->next = NULL;
    if (queue->n > 1)
        pthread_cond_broadcast(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}

/* A large task never joins another team's group, which would have to wait for it. */
static bool has_room(const struct cal_commit_group *group, const struct cal_task *task)
{
    size_t weight = cal_task_weight(task);
    return group->weight == 0 || (group->weight + weight <= group->most &&
                                  (task->team == group->team || weight <= CAL_LARGE_BYTES));
}

struct cal_task *cal_queue_take_for(struct cal_queue *queue, struct cal_commit_group *group)
{
    struct cal_task *tasks = NULL;
    pthread_mutex_lock(&queue->lock);
    bool is_lone = !cal_teams_are_mixed() &&
                   !cal_budget_check(&cal_everyone.of[CAL_USE_MEMORY], 0, LONE_MEMORY_BYTES, NULL);
    group->most = is_lone ? LONE_GROUP_BYTES : GROUP_BYTES;
    for (struct cal_task *task; (task = queue->tasks) && has_room(group, task);) {
        group->team = group->weight ? group->team : task->team;
        group->weight += cal_task_weight(task);
        move(queue, task, &tasks);
    }
    group->is_full = queue->tasks || group->weight >= group->most;
    pthread_mutex_unlock(&queue->lock);
    return tasks;
}

struct cal_task *cal_queue_take_all(struct cal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct cal_task *tasks = queue->tasks;
    queue->tasks = NULL;
    queue->n = 0;
    pthread_mutex_unlock(&queue->lock);
    return tasks;
}

size_t cal_queue_length(struct cal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    size_t n = queue->n;
    pthread_mutex_unlock(&queue->lock);
    return n;
}

bool cal_queue_await(struct cal_queue *queue, size_t n, uint64_t timeout_ns)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    timeout_ns += (uint64_t)deadline.tv_nsec;
    deadline.tv_sec += (time_t)(timeout_ns / SECOND_NS);
    deadline.tv_nsec = (long)(timeout_ns % SECOND_NS);
    pthread_mutex_lock(&queue->lock);
    queue->n_awaited = n;
    while (queue->n < n && !queue->closed &&
           pthread_cond_clockwait(&queue->filled, &queue->lock, CLOCK_MONOTONIC, &deadline) == 0) {
    }
    bool goes_on = queue->tasks || !queue->closed;
    pthread_mutex_unlock(&queue->lock);
    return goes_on;
}

void cal_queue_close(struct cal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}
