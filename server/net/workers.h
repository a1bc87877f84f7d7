/* workers.h: the threads that keep the disk and the solver off the event loop.
 * One thread writes: it takes a group of the tasks that wait, and commits them as one. Several
 * answer quick queries, others those that read much, and yet others solve, so that no number of
 * long queries or solves delays anything else. A query that turns out to need much memory starts
 * over on a last thread, so that no two such ones compete for it. Teams take turns at each. */
#ifndef CAL_WORKERS_H
#define CAL_WORKERS_H

#include <uv.h>

#include "server/base/settings.h"
#include "server/net/task.h"

struct cal_workers;

/* Opens the store and starts the threads. If it fails, let the loop run out all the same. */
int cal_workers_open(uv_loop_t *loop, const struct cal_settings *settings, struct cal_workers **out,
                     struct cal_error *err);

/* Call it when no task is left. The memory is freed once the loop has run. */
void cal_workers_close(struct cal_workers *workers);

/* From now on, solves that have not begun are refused. */
void cal_workers_shed_solves(struct cal_workers *workers);

/* Whether a task has been submitted and has not yet finished. */
bool cal_workers_are_busy(const struct cal_workers *workers);

/* Any thread may call it. A team's tasks that only write finish in the order in which they came. */
void cal_workers_submit(struct cal_workers *workers, struct cal_task *task);

#endif
