/* delivery.h: a run's sheets, from its outbox until the daemon has answered for them.
 * After any passing fault it connects again and resends all that is unanswered, under the same
 * numbers. It takes sheets only while they get through, so otherwise they go on merging.
 * One thread at a time may use it. */
#ifndef CAL_DELIVERY_H
#define CAL_DELIVERY_H

#include "client/lib/backlog.h"
#include "client/lib/run.h"

struct cal_delivery {
    struct cal_run *run;
    int stop_fd;
    struct cal_timeline taken;
    uint64_t n_taken;
    struct cal_backlog backlog;
    uint64_t n_flushes; /* of the outbox, when the token was last read */
    int retry_ms, patience_ms;
    unsigned turn; /* picks the node */

    struct cal_link link;
    size_t n_declared, n_sent; /* on this connection: names, and batches of the backlog */
    int64_t heard_ms;
};

/* Once `stop_fd` is readable, connecting and backing off no longer wait. Call `cal_delivery_fini`
 * also after a failure. */
int cal_delivery_init(struct cal_delivery *delivery, struct cal_run *run, int stop_fd,
                      struct cal_error *err);
void cal_delivery_fini(struct cal_delivery *delivery);

/* Whether it is connected, and nothing is under way. */
bool cal_delivery_is_idle(const struct cal_delivery *delivery);

/* Whether it has taken sheets that are not answered yet. */
bool cal_delivery_holds_any(const struct cal_delivery *delivery);

/* With the lock of the run: takes the unsent sheets if they are due. Gives when to look again. */
int64_t cal_delivery_collect(struct cal_delivery *delivery);

/* The rest is called without that lock. After a failure of either of these two, back off. */
int cal_delivery_connect(struct cal_delivery *delivery, struct cal_error *err);
int cal_delivery_exchange(struct cal_delivery *delivery, struct cal_until until,
                          struct cal_error *err);

/* Hangs up, tells the outbox why, and waits a while. */
void cal_delivery_back_off(struct cal_delivery *delivery, const struct cal_error *trouble);

#endif
