/* run.h: a job's handle on a run. */
#ifndef CAL_RUN_H
#define CAL_RUN_H

#include "client/lib/client.h"
#include "client/lib/sender.h"
#include "solver/stats/summary.h"

struct cal_run_tensor {
    bool weight;
    struct cal_outline outline;
};

struct cal_run {
    struct cal_client *client;
    struct cal_run *prev, *next; /* among the open runs */

    struct cal_run_queue queue; /* whose lock is also over all below */
    struct cal_sender *sender;  /* NULL until something is queued */
    struct cal_run_tensor *tensors;
    size_t tensors_capacity;
    bool has_weights, has_observed;
    struct cal_rows scratch;
};

/* With the lock: starts the sender, or else wakes it. */
int cal_run_rouse(struct cal_run *run, struct cal_error *err);

/* Flushes, and fails if anything was ever not stored, saying how much, as `cal_run_close` does. */
int cal_run_finish(struct cal_run *run, struct cal_error *err);

/* Waits until the handle's attempt is known, if it has one. */
int cal_run_await_attempt(struct cal_run *run, struct cal_error *err);

/* `cal_run_set_graph_for` on packed values; the target may be empty. Unless it `waits`, a refusal
 * fails the next flush. */
int cal_run_put_graph(struct cal_run *run, struct cal_text graph, struct cal_text target,
                      bool waits, struct cal_error *err);

/* Whether closing would neither wait for an answer nor fail. */
bool cal_run_is_stored(struct cal_run *run);

/* The two halves of `cal_run_close`. */
int cal_run_end(struct cal_run *run, struct cal_error *err);
void cal_run_free(struct cal_run *run);

/* What exit() does: ends each open run. */
void cal_runs_end(void);

#endif
