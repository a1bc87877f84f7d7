/* client.h: where the daemon is, and calls of it in msgpack, each of which waits for its answer. */
#ifndef CAL_CLIENT_H
#define CAL_CLIENT_H

#include <msgpack.h>
#include <stdatomic.h>

#include "client/lib/dial.h"

struct cal_client {
    struct cal_dial dial;
    int timeout_ms, answer_timeout_ms;
    int outage_ms; /* in place of `timeout_ms`, for a flush to a daemon that has been there */
    _Atomic bool has_sent_spool;
    _Atomic unsigned turn; /* picks the node for queries */
    /* Taken and put back without a lock, which a fork could leave held. */
    _Atomic(struct cal_link *) idle;
};

struct cal_answer {
    struct cal_buffer bytes;
    msgpack_unpacked message;
    const msgpack_object *value; /* the result, or the daemon's error map, or else NULL */
};

/* Sends what earlier jobs left for this daemon, once for each client, and as far as it can. */
void cal_client_send_spool(struct cal_client *client);

/* Whether a method's answer depends on a run's statistics. Those take an `attempt`. */
bool cal_method_reads_statistics(const char *method);

/* Sends `params`, a packed map, and waits. `answer` needs `cal_answer_fini` whatever the result. */
int cal_call(struct cal_client *client, const char *method, const struct cal_buffer *params,
             struct cal_answer *answer, struct cal_error *err);
void cal_answer_fini(struct cal_answer *answer);

#endif
