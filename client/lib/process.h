/* process.h: carries the open runs through a fork, and flushes them at exit. */
#ifndef CAL_PROCESS_H
#define CAL_PROCESS_H

#include "client/lib/run.h"

int cal_process_add_run(struct cal_run *run, struct cal_error *err);
void cal_process_remove_run(struct cal_run *run);

#endif
