/* queue.h: what a job has observed and not yet handed to its sender, and what became of the rest.
 * The job's threads and the sender share it. */
#ifndef CAL_RUN_QUEUE_H
#define CAL_RUN_QUEUE_H

#include <pthread.h>

#include "client/lib/identity.h"
#include "solver/base/names.h"
#include "solver/steps/timeline.h"

struct cal_run_queue {
    pthread_mutex_t lock; /* over all below; never held while waiting for the network */
    pthread_cond_t answered;

    /* A forked child inherits these. */
    struct cal_identity identity; /* only the sender changes it, by filling in the attempt */
    _Atomic int64_t *start; /* NULL, or shared with forks: the first number that `join` gave */
    struct cal_names names;
    struct cal_buffer graph, target; /* packed; kept for a daemon that loses them */
    int64_t revision;                /* of those; 0 without a graph */

    struct cal_timeline unsent;
    bool is_graph_due, is_join_due; /* batches wait for both */
    bool is_loss_due; /* the daemon has lost the last batches, and no new one will tell it so */
    struct cal_progress progress;
    uint64_t settled;   /* the daemon has answered for the first this many queued observations */
    uint64_t wanted;    /* a flush waits for that to reach this */
    uint64_t n_flushes; /* that have begun */
    uint64_t n_answers;
    int64_t due_ms;           /* when the unsent sheets should go; 0 while there are none */
    struct cal_error trouble; /* why nothing gets through; code 0 while all is well */
    struct cal_error refusal; /* the first since the last flush, or else the last one told */
    bool refusal_is_news;
    bool was_interrupted; /* the user ended a wait, and the daemon has not answered since */
    bool is_replay;
};

/* Zero it first. In a forked child this starts it anew, but for what that inherits. */
void cal_run_queue_init(struct cal_run_queue *queue);
void cal_run_queue_fini(struct cal_run_queue *queue);

/* The rest needs the lock, and the two that wait need a sender that has been woken. They fail after
 * `patience_ms` without an answer. */

/* Waits until all that is queued has its answer. */
int cal_run_queue_await(struct cal_run_queue *queue, int patience_ms, struct cal_error *err);

/* Waits for the answer to `join`; if `is_brief`, only until the first failure. */
int cal_run_queue_await_join(struct cal_run_queue *queue, int patience_ms, bool is_brief,
                             struct cal_error *err);

/* Books something that will not be stored, for the next flush to tell. */
void cal_run_queue_refuse(struct cal_run_queue *queue, const struct cal_error *refusal);

#endif
