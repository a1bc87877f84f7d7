/* run.h: a job's handle on a run. */
#ifndef CAL_RUN_H
#define CAL_RUN_H

#include "client/lib/sender.h"
#include "solver/stats/summary.h"

struct cal_run_tensor {
    bool weight;
    struct cal_outline outline;
};

struct cal_run {
    struct cal_client *client;
    struct cal_source source;    /* its texts lie in `strings` */
    struct cal_run *prev, *next; /* among the open runs */

    struct cal_queue queue;    /* whose lock is also over all below */
    struct cal_sender *sender; /* NULL until something is queued */
    struct cal_run_tensor *tensors;
    size_t tensors_capacity;
    bool has_weights;
    struct cal_rows scratch;
    char strings[];
};

/* Flushes, and fails if anything was ever not stored, saying how much, as `cal_run_close` does. */
int cal_run_finish(struct cal_run *run, struct cal_error *err);

#endif
