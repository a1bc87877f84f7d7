/* connection.h: the clients' sockets: accepting, TLS, moving bytes for a gateway, and timeouts. */
#ifndef CAL_CONNECTION_H
#define CAL_CONNECTION_H

#include <openssl/types.h>

#include "server/net/service.h"

/* Connections past the limit that are kept just long enough to be told so. */
enum { CAL_SPARE_CONNECTIONS = 64 };

struct cal_connection;

/* What the connections of one listener share. */
struct cal_connections {
    struct cal_service *service;
    uv_loop_t *loop;
    SSL_CTX *tls; /* for new connections; NULL for plain TCP */
    size_t most;
    uv_timer_t next_turn; /* initialize it, with this as its data */

    struct cal_connection *list;
    struct cal_connection *parked; /* they have input, but their team has had its turn */
    size_t n, n_spare;
    char scratch[256 << 10]; /* for each read in turn */
};

/* Takes over a connected, non-blocking socket. */
void cal_connections_add(struct cal_connections *all, int fd, const char *peer);

/* Ends those whose time is up. */
void cal_connections_tick(struct cal_connections *all);

/* Takes no more requests, answers those that have come, and closes. */
void cal_connections_drain(struct cal_connections *all);

/* Closes at once. A connection is gone when its running tasks have finished too. */
void cal_connections_close(struct cal_connections *all);

#endif
