/* writer.h: the work of the one thread that writes, and what it reports of it. */
#ifndef CAL_NET_WRITER_H
#define CAL_NET_WRITER_H

#include "server/base/settings.h"
#include "server/net/queue.h"
#include "server/runs/sweep.h"

struct cal_writer {
    struct cal_ledger ledger;
    struct cal_sweep sweep;
    int64_t tended, probed; /* in seconds since 1970 */
    bool is_cut_off;
    unsigned misses; /* commits since lingering last paid */
};

/* Borrows the store. */
void cal_writer_init(struct cal_writer *writer, struct cal_store *store,
                     const struct cal_settings *settings);
void cal_writer_fini(struct cal_writer *writer);

void cal_writer_commit(struct cal_writer *writer, struct cal_job *jobs);

/* Writers that wait for their answers send again at once. If the next commit began without them,
 * they would split into groups that each pay for a sync and store pieces of their own. So this
 * waits until `n` jobs are queued: at most twice as long as a commit takes, and seldom once that
 * has been in vain. */
void cal_writer_linger(struct cal_writer *writer, struct cal_queue *queue, size_t n);

/* Does the chores that are due. Call it at least once a second. */
void cal_writer_tend(struct cal_writer *writer);

#endif
