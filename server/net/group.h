/* group.h: commits the writes that have waited as one transaction. */
#ifndef CAL_GROUP_H
#define CAL_GROUP_H

#include "server/net/job.h"

/* Gives each job of the list its result or its error. Fails too, if a transaction did. */
int cal_group_write(struct cal_ledger *ledger, struct cal_job *jobs, int64_t now,
                    struct cal_error *err);

#endif
