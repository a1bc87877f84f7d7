/* queue.h: what a job has observed and not yet handed to its sender, and what became of the rest.
 * The job's threads and the sender share it. */
#ifndef CAL_QUEUE_H
#define CAL_QUEUE_H

#include <pthread.h>

#include "client/lib/client.h"
#include "solver/base/names.h"
#include "solver/steps/timeline.h"

struct cal_queue {
    pthread_mutex_t lock; /* over all below; never held while waiting for the network */
    pthread_cond_t answered;
    struct cal_names names;
    struct cal_timeline unsent;
    struct cal_progress progress;
    uint64_t settled;   /* the daemon has answered for the first this many queued observations */
    uint64_t wanted;    /* a flush waits for that to reach this */
    uint64_t n_flushes; /* that have begun */
    int64_t due_ms;     /* when the unsent sheets should go; 0 while there are none */
    struct cal_error trouble; /* why nothing gets through; code 0 while all is well */
    struct cal_error refusal; /* the first since the last flush, or else the last one told */
    bool refusal_is_news;
    bool closing;
};

/* Zero it first. In a forked child this starts it anew, and keeps the names. */
void cal_queue_init(struct cal_queue *queue);
void cal_queue_fini(struct cal_queue *queue);

/* With the lock, and once the sender is woken: waits until all that is queued has its answer. */
int cal_queue_await(struct cal_queue *queue, const struct cal_client *client,
                    struct cal_error *err);

#endif
