/* linger.h: waits for the writers that a commit has just answered.
 * They send again at once. If the next commit went without them, they would split into groups that
 * each pay for a sync and store pieces of their own. So it waits for as many tasks as there were:
 * at most twice as long as a commit takes, and seldom once that has been in vain. */
#ifndef CAL_LINGER_H
#define CAL_LINGER_H

#include "server/net/queue.h"

/* Set `queue`, and zero the rest. */
struct cal_linger {
    struct cal_queue *queue;
    struct cal_commit_group group; /* of the next commit, so far */
    size_t n_expected;
    uint64_t deadline_ns;
    unsigned misses; /* commits since it last paid */
};

/* Call it after a commit that took `commit_ns`. */
void cal_linger_expect(struct cal_linger *linger, size_t n, uint64_t commit_ns);

/* Waits for half of the tasks that are still expected, so that they can be merged while the rest
 * come. Gives NULL once all have come, the time is up, or the group is full. */
struct cal_task *cal_linger_take(struct cal_linger *linger);

#endif
