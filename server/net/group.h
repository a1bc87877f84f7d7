/* group.h: commits the writes that have waited as one transaction. */
#ifndef CAL_GROUP_H
#define CAL_GROUP_H

#include "server/net/linger.h"

/* Gives each task of the list its result or its error. Fails too, if a transaction did.
 * The list gains the tasks that `linger` gives, unless that is NULL. */
int cal_group_write(struct cal_ledger *ledger, struct cal_task *tasks, struct cal_linger *linger,
                    int64_t now, struct cal_error *err);

#endif
