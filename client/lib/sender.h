/* sender.h: the thread that drives a run's delivery.
 * A thread that flushes would only sleep while this one works, and waking the two in turn costs
 * more than a batch does. So while the sender rests, a flush does its work for a moment. */
#ifndef CAL_SENDER_H
#define CAL_SENDER_H

#include "client/lib/run.h"

struct cal_sender;

int cal_sender_start(struct cal_run *run, struct cal_sender **out, struct cal_error *err);

/* These two need the lock of the run. Call the first when the outbox has a new due time. The second
 * has all of it sent now, and may release the lock for some milliseconds. */
void cal_sender_remind(struct cal_sender *sender);
void cal_sender_hurry(struct cal_sender *sender);

/* Ends and frees the sender of a closing outbox. Both calls take NULL. */
void cal_sender_stop(struct cal_sender *sender);

/* In a forked child: gives up the parent's sender. */
void cal_sender_abandon(struct cal_sender *sender);

#endif
