/* queue.h: tasks on their way from one thread to another. */
#ifndef CAL_QUEUE_H
#define CAL_QUEUE_H

#include <pthread.h>

#include "server/net/task.h"

struct cal_queue {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    struct cal_task *tasks;
    size_t n;
    size_t n_awaited; /* fewer wake nobody */
    bool closed;
};

#define CAL_QUEUE_EMPTY \
    ((struct cal_queue){.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER})

void cal_queue_add(struct cal_queue *queue, struct cal_task *task);

/* Adds a list that `cal_queue_take_all` gave, and returns its length. */
size_t cal_queue_add_all(struct cal_queue *queue, struct cal_task *tasks);

/* Waits for a task. Gives NULL once the queue is closed and empty. */
struct cal_task *cal_queue_take(struct cal_queue *queue);

/* Does not wait. */
struct cal_task *cal_queue_take_all(struct cal_queue *queue);

size_t cal_queue_length(struct cal_queue *queue);

/* For a queue with one taker: waits until it holds `n` tasks, but `timeout_ns` at most. Gives false
 * once it is closed and empty. */
bool cal_queue_await(struct cal_queue *queue, size_t n, uint64_t timeout_ns);

void cal_queue_close(struct cal_queue *queue);

#endif
