/* sender.h: the thread that takes a run's unsent sheets to the daemon.
 * After any passing fault it connects again and resends all that is unanswered, under the same
 * numbers. It takes sheets only while they get through, so otherwise they go on merging. */
#ifndef CAL_SENDER_H
#define CAL_SENDER_H

#include "client/lib/run.h"

struct cal_sender;

int cal_sender_start(struct cal_run *run, struct cal_sender **out, struct cal_error *err);

/* Makes it look at the outbox again. */
void cal_sender_wake(struct cal_sender *sender);

/* Ends and frees the sender of a closing outbox. Both calls take NULL. */
void cal_sender_stop(struct cal_sender *sender);

/* In a forked child: gives up the parent's sender. */
void cal_sender_abandon(struct cal_sender *sender);

#endif
