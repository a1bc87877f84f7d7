/* task.h: one request, from its arrival to its reply. It belongs to one thread at a time. */
#ifndef CAL_TASK_H
#define CAL_TASK_H

#include "proto/frame.h"
#include "server/handlers/handlers.h"

struct cal_task {
    int64_t id;
    const struct cal_handler *handler;
    struct cal_call call;
    struct cal_error error; /* its code is 0 unless the task has failed */
    uint64_t arrived_ns;
    size_t cost;            /* for its owner to count against the budget */
    _Atomic bool abandoned; /* any thread may set it: a query or a write in parts then ends early */

    /* These are the workers'. */
    struct cal_team *team;
    uint64_t turn;
    int64_t likeness; /* equal for tasks that can share an answer; or 0 */
    size_t solves_held, result_held;
    int n_large_tries;
    bool goes_on; /* its write has done a part */

    void (*finish)(struct cal_task *task); /* called on the loop once the workers are done */
    void *owner;
    struct cal_task *prev, *next;             /* in a queue of the workers */
    struct cal_task *prev_owned, *next_owned; /* in the owner's list */

    struct cal_buffer bytes;
    msgpack_unpacked message;
};

/* Since 1970. */
int64_t cal_wall_ms(void);

/* The memory that the task of a message takes once it is unpacked. */
size_t cal_task_cost(const struct cal_frame *frame);

/* Takes over the bytes of a scanned message, and frees them if it returns NULL. */
struct cal_task *cal_task_new(struct cal_buffer *message);

/* A task that only carries an error to the client, in its turn. */
struct cal_task *cal_task_new_failed(const struct cal_error *error);

/* A task that tells a run that a connection has closed, and then frees itself. */
struct cal_task *cal_task_new_leave(struct cal_text run, int64_t connection);
void cal_task_free(struct cal_task *task);

/* Finds the id, the handler and the params, or fails the task. */
void cal_task_unpack(struct cal_task *task);

/* Runs the handler's query, and fails a result that no client would take. */
void cal_task_query(struct cal_task *task, struct cal_store *store);

/* How much of a commit's time it takes, in bytes. */
size_t cal_task_weight(const struct cal_task *task);

/* Fails a large result for which the budget has no room. From then on, it is the caller's to count.
 */
void cal_task_fit_result(struct cal_task *task);

/* The packed faults that go with the task's error, or nothing. */
struct cal_text cal_task_faults(const struct cal_task *task);

/* Counts the task in the metrics, as answered. */
void cal_task_count(const struct cal_task *task);

#endif
