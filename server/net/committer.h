/* committer.h: the work of the one thread that writes, and what it reports of it. */
#ifndef CAL_COMMITTER_H
#define CAL_COMMITTER_H

#include "server/base/settings.h"
#include "server/net/linger.h"
#include "server/runs/sweep.h"

/* Gives each task of the list its result or its error. Fails too, if a transaction did.
 * The list gains the tasks that `linger` gives, unless that is NULL. */
int cal_group_write(struct cal_transaction *tx, struct cal_task *tasks, struct cal_linger *linger,
                    int64_t now, struct cal_error *err);

struct cal_committer {
    struct cal_transaction tx;
    struct cal_sweep sweep;
    const struct cal_settings *settings;
    int64_t room;           /* as `cal_store_room` last gave it */
    int64_t tended, probed; /* in seconds since 1970 */
    bool is_cut_off;
};

/* Borrows the store. */
void cal_committer_init(struct cal_committer *committer, struct cal_store *store,
                        const struct cal_settings *settings, int64_t up_since_ms);
void cal_committer_fini(struct cal_committer *committer);

/* As `cal_group_write`. */
void cal_committer_commit(struct cal_committer *committer, struct cal_task *tasks,
                          struct cal_linger *linger);

/* Does the chores that are due. Call it at least once a second, and at once again while
 * `tx.has_leftovers`. */
void cal_committer_tend(struct cal_committer *committer);

#endif
