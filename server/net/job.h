/* job.h: one request, from its arrival to its reply. It belongs to one thread at a time. */
#ifndef CAL_JOB_H
#define CAL_JOB_H

#include "server/handlers/handlers.h"

struct cal_job {
    int64_t id;
    const struct cal_handler *handler;
    struct cal_call call;
    struct cal_error error; /* its code is 0 unless the job has failed */

    void (*finish)(struct cal_job *job); /* called on the loop once the workers are done */
    void *owner;
    struct cal_job *prev, *next;             /* in a queue of the workers */
    struct cal_job *prev_owned, *next_owned; /* in the owner's list */

    msgpack_unpacked message;
    size_t size;
    char bytes[];
};

/* Copies and unpacks a whole message, or returns NULL without memory. The job of a message that
 * is no request to a known method has failed already. */
struct cal_job *cal_job_new(struct cal_text message);

/* A job that only carries an error to the client, in its turn. */
struct cal_job *cal_job_new_failed(const struct cal_error *error);
void cal_job_free(struct cal_job *job);

void cal_job_pack_reply(const struct cal_job *job, struct cal_buffer *out);

#endif
