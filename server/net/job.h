/* job.h: one request, from its arrival to its reply. It belongs to one thread at a time. */
#ifndef CAL_JOB_H
#define CAL_JOB_H

#include "proto/frame.h"
#include "server/handlers/handlers.h"

struct cal_job {
    int64_t id;
    const struct cal_handler *handler;
    struct cal_call call;
    struct cal_error error; /* its code is 0 unless the job has failed */
    uint64_t arrived_ns;
    size_t cost;            /* for its owner to count against the budget */
    _Atomic bool abandoned; /* any thread may set it: a query that has not begun is left out */

    void (*finish)(struct cal_job *job); /* called on the loop once the workers are done */
    void *owner;
    struct cal_job *prev, *next;             /* in a queue of the workers */
    struct cal_job *prev_owned, *next_owned; /* in the owner's list */

    struct cal_buffer bytes;
    msgpack_unpacked message;
};

/* The memory that the job of a message takes once it is unpacked. */
size_t cal_job_cost(const struct cal_frame *frame);

/* Takes over the bytes of a scanned message, and frees them if it returns NULL. */
struct cal_job *cal_job_new(struct cal_buffer *message);

/* A job that only carries an error to the client, in its turn. */
struct cal_job *cal_job_new_failed(const struct cal_error *error);
void cal_job_free(struct cal_job *job);

/* Finds the id, the handler and the params, or fails the job. */
void cal_job_unpack(struct cal_job *job);

/* Runs the handler's query, and fails a result that no client would take. */
void cal_job_query(struct cal_job *job, struct cal_store *store);

/* Fails a large result for which the budget has no room. */
void cal_job_fit_result(struct cal_job *job, const struct cal_budget *budget);

/* The packed faults that go with the job's error, or nothing. */
struct cal_text cal_job_faults(const struct cal_job *job);

/* Counts the job in the metrics, as answered. */
void cal_job_count(const struct cal_job *job);

#endif
