#include "server/net/queue.h"

#include <time.h>
#include <utlist.h>

enum { SECOND_NS = 1000 * 1000 * 1000 };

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

struct cal_task *cal_queue_take(struct cal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (!queue->tasks && !queue->closed)
        pthread_cond_wait(&queue->filled, &queue->lock);
    struct cal_task *task = queue->tasks;
    if (task) {
        DL_DELETE(queue->tasks, task);
        task->next = NULL;
        queue->n--;
    }
    pthread_mutex_unlock(&queue->lock);
    return task;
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
