/* connection.h: a client's socket, from bytes to jobs and from jobs to replies.
 * Requests take effect, and are answered, in the order in which they came. Writes that follow one
 * another run together, so that a pipeline shares commits; any other job runs alone. */
#ifndef CAL_CONNECTION_H
#define CAL_CONNECTION_H

#include "server/net/workers.h"

struct cal_connection;

/* What the connections of one listener share. */
struct cal_connections {
    struct cal_workers *workers;
    struct cal_connection *list;
    void (*emptied)(struct cal_connections *all); /* if set, called when the last one is gone */
    char scratch[256 << 10];                      /* for each read in turn */
};

void cal_connections_accept(struct cal_connections *all, uv_stream_t *listener);

/* Takes no more requests, answers those that have come, and closes. */
void cal_connections_drain(struct cal_connections *all);

/* Closes at once. A connection is gone when its running jobs have finished too. */
void cal_connections_close(struct cal_connections *all);

#endif
