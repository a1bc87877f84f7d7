/* sender.h: the thread that takes a queue's sheets to the daemon.
 * After any passing fault it connects again and resends all that is unanswered, under the same
 * numbers. It takes sheets only while they get through, so otherwise they go on merging. */
#ifndef CAL_SENDER_H
#define CAL_SENDER_H

#include "client/lib/dial.h"
#include "client/lib/queue.h"
#include "client/lib/writer.h"

struct cal_sender;

/* Needs the queue's lock, and borrows the dial and the queue until it is stopped. It takes over
 * `writer` and leaves it empty, or makes a new one if that is NULL. */
int cal_sender_start(const struct cal_dial *dial, struct cal_run_queue *queue,
                     struct cal_run_writer *writer, struct cal_sender **out, struct cal_error *err);

/* Has it look at the queue again. */
void cal_sender_wake(struct cal_sender *sender);

/* Ends and frees it; NULL does nothing. Unless `rest` is NULL it gets the writer, with all that is
 * unanswered packed into it, and the result says whether memory sufficed for that. */
bool cal_sender_stop(struct cal_sender *sender, struct cal_run_writer *rest);

/* In a forked child: gives up the parent's sender, or NULL. */
void cal_sender_abandon(struct cal_sender *sender);

#endif
