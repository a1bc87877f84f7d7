#include "server/daemon.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/address.h"
#include "server/net/connection.h"

/* How long a client that does not read its replies can delay the end. */
enum { DRAIN_MS = 5000 };

struct daemon {
    struct cal_connections connections; /* first, so that its callback can find the rest */
    uv_loop_t loop;
    uv_tcp_t listener;
    uv_signal_t terminate, interrupt;
    uv_timer_t drain_timer;
};

static void on_connection(uv_stream_t *listener, int status)
{
    struct daemon *daemon = listener->loop->data;
    if (status == 0)
        cal_connections_accept(&daemon->connections, listener);
}

static int announce(struct daemon *daemon)
{
    struct sockaddr_storage bound;
    int size = sizeof bound;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    int status = uv_tcp_getsockname(&daemon->listener, (struct sockaddr *)&bound, &size);
    if (status || getnameinfo((struct sockaddr *)&bound, (socklen_t)size, host, sizeof host, port,
                              sizeof port, NI_NUMERICHOST | NI_NUMERICSERV))
        return status ? status : UV_EINVAL;
    bool is_v6 = bound.ss_family == AF_INET6;
    printf("listening on %s%s%s:%s\n", is_v6 ? "[" : "", host, is_v6 ? "]" : "", port);
    (void)fflush(stdout);
    return 0;
}

static int listen_on(struct daemon *daemon, const struct cal_address *address)
{
    uv_getaddrinfo_t lookup = {0};
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    int status = uv_getaddrinfo(&daemon->loop, &lookup, NULL, address->host, address->port, &hints);
    if (status)
        return status;
    status = uv_tcp_bind(&daemon->listener, lookup.addrinfo->ai_addr, 0);
    uv_freeaddrinfo(lookup.addrinfo);
    return status ? status : uv_listen((uv_stream_t *)&daemon->listener, SOMAXCONN, on_connection);
}

static void finish(struct cal_connections *connections)
{
    struct daemon *daemon = (struct daemon *)connections;
    if (connections->workers)
        cal_workers_close(connections->workers);
    uv_close((uv_handle_t *)&daemon->drain_timer, NULL);
    uv_close((uv_handle_t *)&daemon->terminate, NULL);
    uv_close((uv_handle_t *)&daemon->interrupt, NULL);
}

static void on_drain_timeout(uv_timer_t *timer)
{
    struct daemon *daemon = timer->loop->data;
    cal_connections_close(&daemon->connections);
}

static void stop(struct daemon *daemon)
{
    if (uv_is_closing((uv_handle_t *)&daemon->listener))
        return;
    uv_close((uv_handle_t *)&daemon->listener, NULL);
    if (!daemon->connections.list) {
        finish(&daemon->connections);
        return;
    }
    daemon->connections.emptied = finish;
    uv_timer_start(&daemon->drain_timer, on_drain_timeout, DRAIN_MS, 0);
    cal_connections_drain(&daemon->connections);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    stop(handle->loop->data);
}

static int start(struct daemon *daemon, const struct cal_settings *settings, struct cal_error *err)
{
    struct cal_address address;
    int rc = cal_address_parse(settings->listen, &address, err);
    if (rc)
        return rc;
    int status = listen_on(daemon, &address);
    if (!status &&
        (rc = cal_workers_open(&daemon->loop, settings->db, &daemon->connections.workers, err)))
        return rc;
    if (status || (status = announce(daemon)))
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot listen on %s: %s", settings->listen,
                        uv_strerror(status));
    return 0;
}

int cal_daemon_run(const struct cal_settings *settings, struct cal_error *err)
{
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon || uv_loop_init(&daemon->loop) != 0) {
        free(daemon);
        return CAL_FAIL_NOMEM(err);
    }
    daemon->loop.data = daemon;
    uv_tcp_init(&daemon->loop, &daemon->listener);
    uv_timer_init(&daemon->loop, &daemon->drain_timer);
    uv_signal_init(&daemon->loop, &daemon->terminate);
    uv_signal_init(&daemon->loop, &daemon->interrupt);
    uv_signal_start(&daemon->terminate, on_signal, SIGTERM);
    uv_signal_start(&daemon->interrupt, on_signal, SIGINT);
    int rc = start(daemon, settings, err);
    if (rc)
        stop(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    uv_loop_close(&daemon->loop);
    free(daemon);
    return rc;
}
