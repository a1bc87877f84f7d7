/* run.h: what the job's threads and the sending thread share. */
#ifndef CAL_RUN_H
#define CAL_RUN_H

#include <pthread.h>

#include "client/lib/client.h"
#include "proto/observe.h"
#include "solver/base/names.h"
#include "solver/steps/timeline.h"

struct cal_run_tensor {
    bool weight;
    struct cal_slicing slicing;
};

/* The part of a run that belongs to one process. A forked child starts with a new one. */
struct cal_outbox {
    struct cal_timeline unsent;
    struct cal_progress progress;
    uint64_t settled;   /* the daemon has answered for the first this many queued observations */
    uint64_t wanted;    /* a flush waits for that to reach this */
    uint64_t n_flushes; /* that have begun */
    int64_t due_ms;     /* when the unsent sheets should go; 0 while there are none */
    struct cal_error trouble; /* why nothing gets through; code 0 while all is well */
    struct cal_error refusal; /* the first since the last flush, or else the last one told */
    bool refusal_is_news;
    struct cal_sender *sender; /* NULL until something is queued */
    bool closing;
};

struct cal_run {
    struct cal_client *client;
    struct cal_source source;    /* its texts lie in `strings` */
    struct cal_run *prev, *next; /* among the open runs */

    pthread_mutex_t lock; /* over all below; never held while waiting for the network */
    pthread_cond_t answered;
    struct cal_names names;
    struct cal_run_tensor *tensors;
    size_t tensors_capacity;
    bool has_weights;
    struct cal_rows scratch;
    struct cal_outbox outbox;
    char strings[];
};

/* Makes the lock and the condition, at the start and again in a forked child. */
void cal_run_init_locks(struct cal_run *run);

/* Flushes, and fails if anything was ever not stored, saying how much, as `cal_run_close` does. */
int cal_run_finish(struct cal_run *run, struct cal_error *err);

#endif
