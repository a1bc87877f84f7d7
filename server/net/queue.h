/* queue.h: tasks on their way from one thread to another.
 * Teams take turns. Each task gets a number where its team's last one ends, by its weight, but none
 * below that of the task last taken; and the lowest goes first. So one team's tasks keep their
 * order, and another's passes all of them. This is start-time fair queueing. */
#ifndef CAL_QUEUE_H
#define CAL_QUEUE_H

#include <pthread.h>

#include "server/net/task.h"

struct cal_queue {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    struct cal_task *tasks, *running;
    size_t n;
    size_t n_awaited; /* fewer wake nobody */
    bool closed;

    size_t id;        /* below CAL_FAIR_QUEUES, and its own, if teams take turns in it */
    size_t n_threads; /* that call `cal_queue_take` */
    uint64_t turn;
};

#define CAL_QUEUE_EMPTY \
    ((struct cal_queue){.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER})

/* At the end, and in its team's turn. A queue takes only one of the two. */
void cal_queue_add(struct cal_queue *queue, struct cal_task *task);
void cal_queue_add_in_turn(struct cal_queue *queue, struct cal_task *task);

/* Adds a list at the end, and returns its length. */
size_t cal_queue_add_all(struct cal_queue *queue, struct cal_task *tasks);

/* Waits for a task that may start: its team has less than its share of the threads, and no equal
 * task is running, whose answer it could share. Gives NULL once the queue is closed. */
struct cal_task *cal_queue_take(struct cal_queue *queue);
void cal_queue_done(struct cal_queue *queue, struct cal_task *task);

/* Does not wait. */
struct cal_task *cal_queue_take_all(struct cal_queue *queue);

/* The tasks of one commit, which others have to wait for. Zero it to start. */
struct cal_commit_group {
    size_t weight, most;
    const struct cal_team *team; /* of its first task */
    bool is_full;
};

/* Takes the first tasks, as far as the group has room. An empty one has room for any one task. */
struct cal_task *cal_queue_take_for(struct cal_queue *queue, struct cal_commit_group *group);

size_t cal_queue_length(struct cal_queue *queue);

/* For a queue with one taker: waits until it holds `n` tasks, but `timeout_ns` at most. Gives false
 * once it is closed and empty. */
bool cal_queue_await(struct cal_queue *queue, size_t n, uint64_t timeout_ns);

void cal_queue_close(struct cal_queue *queue);

#endif
