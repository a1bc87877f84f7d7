/* unsent.h: the msgpack form of a queue and its writer, as a file of the spool holds them. */
#ifndef CAL_UNSENT_H
#define CAL_UNSENT_H

#include "client/lib/queue.h"
#include "client/lib/writer.h"

struct cal_unsent {
    struct cal_run_queue queue;
    struct cal_run_writer writer;
    char *daemon;
    bool has_reached_daemon;
    uint64_t n_observations;
};

/* The queue's sheets must have been packed into the writer. */
void cal_unsent_pack(const char *daemon, const struct cal_run_queue *queue,
                     const struct cal_run_writer *writer, struct cal_buffer *out);

/* Start with zeros and a new queue, and call `cal_unsent_fini` whatever the result. */
int cal_unsent_read(struct cal_text bytes, struct cal_unsent *out, struct cal_error *err);
void cal_unsent_fini(struct cal_unsent *unsent);

#endif
