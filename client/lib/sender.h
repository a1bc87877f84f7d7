/* sender.h: the thread that takes a queue's sheets to the daemon.
 * After any passing fault it connects again and resends all that is unanswered, under the same
 * numbers. It takes sheets only while they get through, so otherwise they go on merging. */
#ifndef CAL_SENDER_H
#define CAL_SENDER_H

#include "client/lib/queue.h"
#include "proto/observe.h"

struct cal_sender;

/* It borrows the first three until it is stopped. */
int cal_sender_start(const struct cal_client *client, const struct cal_source *source,
                     struct cal_queue *queue, struct cal_sender **out, struct cal_error *err);

/* Has it look at the queue again. */
void cal_sender_wake(struct cal_sender *sender);

/* Ends and frees it. The second is for a forked child, which gives up its parent's. Both take NULL.
 */
void cal_sender_stop(struct cal_sender *sender);
void cal_sender_abandon(struct cal_sender *sender);

#endif
