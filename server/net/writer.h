/* writer.h: the work of the one thread that writes, and what it reports of it. */
#ifndef CAL_NET_WRITER_H
#define CAL_NET_WRITER_H

#include "server/base/settings.h"
#include "server/net/linger.h"
#include "server/runs/sweep.h"

struct cal_writer {
    struct cal_ledger ledger;
    struct cal_sweep sweep;
    int64_t tended, probed; /* in seconds since 1970 */
    bool is_cut_off;
};

/* Borrows the store. */
void cal_writer_init(struct cal_writer *writer, struct cal_store *store,
                     const struct cal_settings *settings);
void cal_writer_fini(struct cal_writer *writer);

/* As `cal_group_write`. */
void cal_writer_commit(struct cal_writer *writer, struct cal_task *tasks,
                       struct cal_linger *linger);

/* Does the chores that are due. Call it at least once a second. */
void cal_writer_tend(struct cal_writer *writer);

#endif
