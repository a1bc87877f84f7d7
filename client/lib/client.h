/* client.h: where the daemon is, and a connection that waits for the next query. */
#ifndef CAL_CLIENT_H
#define CAL_CLIENT_H

#include <stdatomic.h>
#include <sys/types.h>

#include "client/lib/dial.h"

struct cal_query_link {
    struct cal_link link;
    pid_t opener;
};

struct cal_client {
    struct cal_dial dial;
    int timeout_ms, answer_timeout_ms;
    int outage_ms; /* in place of `timeout_ms`, for a flush to a daemon that has been there */
    _Atomic unsigned turn; /* picks the node for queries */
    /* Taken and put back without a lock, which a fork could leave held. */
    _Atomic(struct cal_query_link *) idle;
};

/* Takes the idle connection if it is still good, or makes one within the client's timeout. */
int cal_client_take_link(struct cal_client *client, struct cal_query_link **out,
                         struct cal_error *err);

/* Keeps the connection for the next query if it is open, and otherwise frees it. */
void cal_client_return_link(struct cal_client *client, struct cal_query_link *link);

#endif
