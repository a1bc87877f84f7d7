/* gateway.h: one client's conversation: bytes in, tasks, and bytes out. It knows no socket.
 * Requests take effect, and are answered, in the order in which they came. Writes that follow one
 * another run together, so that a pipeline shares commits; any other task runs alone. */
#ifndef CAL_GATEWAY_H
#define CAL_GATEWAY_H

#include "server/base/metrics.h"
#include "server/net/service.h"

struct cal_gateway {
    /* Set these, and zero the rest. */
    struct cal_service *service;
    uv_loop_t *loop;
    const char *peer;                             /* for the log */
    void (*changed)(struct cal_gateway *gateway); /* a task has finished: advance it, or free it */
    struct cal_team *team; /* that it counts for: `cal_everyone` until it shows a token */

    struct cal_buffer input; /* append to it, then advance */
    bool input_ended;
    bool deaf;   /* it takes no more requests */
    bool broken; /* it has lost a task or a reply for want of memory */
    bool begun;  /* its first byte has come */

    struct cal_digest secret;
    struct cal_grant grant;
    unsigned edition; /* of the tokens that the grant is from, plus 1 */
    struct cal_session session;
    size_t connections_held;

    struct cal_frame frame;
    struct cal_task *tasks; /* the first `n_running` are with the workers */
    struct cal_task *first_waiting;
    struct cal_task *unpacking; /* the last task, while it is on another thread */
    uv_work_t work;
    size_t n_tasks, n_running, task_bytes;
    bool starved; /* the next message needs memory that its own tasks or replies hold */

    struct cal_buffer output, tail; /* a large result follows as the tail, uncopied */
    size_t sent;                    /* of `output` */
    size_t held;                    /* of the budget */
    bool reply_is_begun;            /* the first byte of the next one has gone ahead */
};

/* Turns input into tasks, starts those that can run, and answers those that need no worker. */
void cal_gateway_advance(struct cal_gateway *gateway);

bool cal_gateway_wants_input(const struct cal_gateway *gateway);

/* Whether other threads have tasks of it. It cannot be freed until they are back. */
bool cal_gateway_is_working(const struct cal_gateway *gateway);

/* The next bytes to send, and the note that so many of them were. */
struct cal_text cal_gateway_output(struct cal_gateway *gateway);
void cal_gateway_sent(struct cal_gateway *gateway, size_t size);

/* The memory budget that it draws on. */
struct cal_budget *cal_gateway_budget(const struct cal_gateway *gateway);

/* The client will send no more, and may or may not be there to read. So if a query or a solve is
 * running, the first byte of its reply goes ahead: a client that is gone answers that with a reset.
 */
void cal_gateway_probe(struct cal_gateway *gateway);

/* Ends the conversation with an error, after the replies that are due. Logs and counts it. */
void cal_gateway_refuse(struct cal_gateway *gateway, enum cal_metric reason,
                        const struct cal_error *error);

/* The client is gone: frees what it can at once, and has the workers leave out what they can. */
void cal_gateway_abandon(struct cal_gateway *gateway);
void cal_gateway_fini(struct cal_gateway *gateway);

#endif
