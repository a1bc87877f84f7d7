#include "server/net/connection.h"

#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "proto/address.h"
#include "proto/channel.h"
#include "server/base/log.h"
#include "server/net/gateway.h"

enum {
    KEEPALIVE_SECONDS = 60,
    TURN_BYTES = 1 << 20,        /* the most that is sent before other connections get their turn */
    TEAM_TURN_BYTES = 256 << 10, /* likewise what is read of one team, over all its connections */
    LONE_TURN_BYTES = 4 << 20,   /* and that while no other team calls */
};

/* The stages of a connection. Without TLS it starts open. */
enum stage { UNHEARD, SHAKING_HANDS, OPEN, SHUT, STOPPED, CLOSED };

struct cal_connection {
    struct cal_gateway gateway; /* first, so that its callback can find the rest */
    struct cal_connections *all;
    struct cal_connection *prev, *next;
    struct cal_connection *prev_parked, *next_parked; /* the first is NULL unless it is parked */
    struct cal_channel channel;
    uv_poll_t poll;
    int events, handshake_events;
    enum stage stage;
    struct cal_endpoint peer;
    bool spare, discarded_input;
    bool peer_is_done; /* it has sent its last byte, which may not have been read yet */
    uint64_t opened_ms, progress_ms;
    size_t trickled;
};

static void free_if_done(struct cal_connection *connection)
{
    if (connection->stage != CLOSED || cal_gateway_is_working(&connection->gateway))
        return;
    DL_DELETE(connection->all->list, connection);
    cal_gateway_fini(&connection->gateway);
    free(connection);
}

static void on_closed(uv_handle_t *poll)
{
    struct cal_connection *connection = poll->data;
    connection->stage = CLOSED;
    free_if_done(connection);
}

static void unpark(struct cal_connection *connection)
{
    if (!connection->prev_parked)
        return;
    DL_DELETE2(connection->all->parked, connection, prev_parked, next_parked);
    connection->prev_parked = NULL;
    connection->progress_ms = uv_now(connection->all->loop); /* the wait was not its fault */
}

/* Every end of a connection comes here, perhaps twice. */
static void stop(struct cal_connection *connection)
{
    if (connection->stage >= STOPPED)
        return;
    connection->stage = STOPPED;
    unpark(connection);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    cal_channel_close(&connection->channel);
    cal_gateway_abandon(&connection->gateway);
    --*(connection->spare ? &connection->all->n_spare : &connection->all->n);
    cal_metric_set(CAL_METRIC_CONNECTIONS, (int64_t)connection->all->n);
}

static void note_progress(struct cal_connection *connection, size_t size)
{
    if ((connection->trickled += size) < CAL_PROGRESS_BYTES)
        return;
    connection->trickled = 0;
    connection->progress_ms = uv_now(connection->all->loop);
}

/* A turn is a millisecond, or one round of the loop if that takes longer. */
static bool has_had_its_turn(const struct cal_connection *connection)
{
    struct cal_team *team = connection->gateway.team;
    uint64_t now_ms = uv_now(connection->all->loop);
    if (team->read_ms != now_ms)
        team->read_bytes = 0;
    team->read_ms = now_ms;
    return team->read_bytes >= (cal_teams_are_mixed() ? TEAM_TURN_BYTES : LONE_TURN_BYTES);
}

static void receive(struct cal_connection *connection)
{
    struct cal_gateway *gateway = &connection->gateway;
    char *room = connection->all->scratch;
    bool sparingly = !gateway->grant.scopes || cal_budget_is_tight(cal_gateway_budget(gateway));
    ssize_t size = cal_channel_receive(
        &connection->channel, room,
        sparingly && !gateway->deaf ? CAL_RECORD_BYTES : sizeof connection->all->scratch, NULL);
    gateway->input_ended = connection->channel.ended;
    gateway->team->read_bytes += (uint64_t)CAL_MAX(size, 0);
    if (size < 0) {
        stop(connection);
    } else if (gateway->deaf) {
        connection->discarded_input |= size > 0;
    } else if (size > 0) {
        /* A message has its time from its first byte. */
        note_progress(connection, gateway->held ? (size_t)size : CAL_PROGRESS_BYTES);
        cal_buffer_append(&gateway->input, room, (size_t)size);
        cal_metric_add(CAL_METRIC_RECEIVED, size);
    }
}

/* Returns whether that emptied the output, which may let more tasks start. */
static bool send_output(struct cal_connection *connection, size_t *allowance)
{
    struct cal_text bytes = cal_gateway_output(&connection->gateway);
    if (bytes.size == 0 || *allowance < CAL_RECORD_BYTES)
        return false;
    ssize_t size =
        cal_channel_send(&connection->channel,
                         (struct cal_text){bytes.bytes, CAL_MIN(bytes.size, *allowance)}, NULL);
    if (size < 0) {
        stop(connection);
        return false;
    }
    *allowance -= (size_t)size;
    cal_gateway_sent(&connection->gateway, (size_t)size);
    cal_metric_add(CAL_METRIC_SENT, size);
    note_progress(connection, (size_t)size == bytes.size ? CAL_PROGRESS_BYTES : (size_t)size);
    return (size_t)size == bytes.size;
}

/* Closing with bytes unread resets the connection, which can destroy the last replies. So a
 * client that has been refused is still read, into the void, until it closes its end. */
static void end_if_answered(struct cal_connection *connection)
{
    struct cal_gateway *gateway = &connection->gateway;
    bool more_may_come = !gateway->deaf && (!gateway->input_ended || gateway->input.size);
    if (more_may_come || gateway->tasks || cal_gateway_output(gateway).size)
        return;
    if (connection->stage == OPEN)
        cal_channel_shut(&connection->channel);
    connection->stage = SHUT;
    if (gateway->service->draining && !gateway->input_ended)
        receive(connection);
    if (gateway->input_ended || (gateway->service->draining && !connection->discarded_input))
        stop(connection);
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void advance(struct cal_connection *connection)
{
    struct cal_gateway *gateway = &connection->gateway;
    int events = connection->handshake_events;
    if (connection->stage == OPEN || connection->stage == SHUT) {
        size_t allowance = TURN_BYTES;
        connection->peer_is_done |= gateway->input_ended;
        do {
            cal_gateway_advance(gateway);
            if (connection->peer_is_done)
                cal_gateway_probe(gateway);
        } while (!gateway->broken && send_output(connection, &allowance));
        if (gateway->broken)
            stop(connection);
        if (connection->stage < STOPPED)
            end_if_answered(connection);
        /* libuv reports a reset only while it watches for something, so urgent data stands in. */
        events = (connection->peer_is_done ? UV_PRIORITIZED : UV_DISCONNECT) |
                 (cal_gateway_wants_input(gateway) && !connection->prev_parked ? UV_READABLE : 0) |
                 (cal_gateway_output(gateway).size ? UV_WRITABLE : 0);
    }
    if (connection->stage >= STOPPED || events == connection->events)
        return;
    connection->events = events;
    if (uv_poll_start(&connection->poll, events, on_ready) != 0)
        stop(connection);
}

static void on_next_turn(uv_timer_t *timer)
{
    struct cal_connections *all = timer->data;
    for (struct cal_connection *connection = all->parked, *next; connection; connection = next) {
        next = connection->next_parked;
        if (has_had_its_turn(connection))
            continue;
        unpark(connection);
        if (cal_gateway_wants_input(&connection->gateway))
            receive(connection);
        advance(connection);
    }
    if (!all->parked)
        uv_timer_stop(timer);
}

/* One that is in the middle of a message goes first. So a burst of large messages comes in one
 * after another, and does not fill the budget with halves. */
static void park(struct cal_connection *connection)
{
    struct cal_connections *all = connection->all;
    if (!all->parked)
        uv_timer_start(&all->next_turn, on_next_turn, 1, 1);
    if (connection->gateway.input.size)
        DL_PREPEND2(all->parked, connection, prev_parked, next_parked);
    else
        DL_APPEND2(all->parked, connection, prev_parked, next_parked);
}

static void on_changed(struct cal_gateway *gateway)
{
    struct cal_connection *connection = (struct cal_connection *)gateway;
    note_progress(connection, CAL_PROGRESS_BYTES);
    advance(connection);
    free_if_done(connection);
}

/* A client that starts without TLS is told so in the clear, and nothing of it is read. */
static void hear_first_byte(struct cal_connection *connection)
{
    unsigned char first = 0;
    ssize_t size = recv(connection->channel.fd, &first, 1, MSG_PEEK);
    struct cal_error error;
    if (size < 0 && errno == EAGAIN)
        return;
    if (size > 0 && first != SSL3_RT_HANDSHAKE) {
        connection->stage = OPEN;
        cal_error_set(&error, CAL_EUNAUTHENTICATED,
                      "this daemon needs TLS: set CALIBRANT_TLS=on, or CALIBRANT_TLS_CA");
        cal_gateway_refuse(&connection->gateway, CAL_METRIC_REFUSED_TLS, &error);
    } else if (size > 0 && !cal_channel_secure(&connection->channel, connection->all->tls, NULL)) {
        connection->stage = SHAKING_HANDS;
        SSL_set_accept_state(connection->channel.tls);
    } else {
        stop(connection);
    }
}

static void shake_hands(struct cal_connection *connection)
{
    struct cal_error error;
    int wanted = cal_channel_shake_hands(&connection->channel, &error);
    connection->handshake_events = wanted == POLLOUT ? UV_WRITABLE : UV_READABLE;
    if (wanted == 0)
        connection->stage = OPEN;
    if (wanted >= 0)
        return;
    cal_metric_add(CAL_METRIC_REFUSED_TLS, 1);
    cal_log(CAL_WARN, "handshake failed", "peer", connection->peer.text, "error", error.message,
            NULL);
    stop(connection);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct cal_connection *connection = poll->data;
    connection->peer_is_done |= (events & UV_DISCONNECT) != 0;
    if (status < 0 || (events & UV_PRIORITIZED))
        stop(connection);
    if (connection->stage == UNHEARD)
        hear_first_byte(connection);
    if (connection->stage == SHAKING_HANDS)
        shake_hands(connection);
    else if (connection->stage > UNHEARD && connection->stage < STOPPED && (events & UV_READABLE))
        (has_had_its_turn(connection) ? park : receive)(connection);
    advance(connection);
}

static void set_options(int fd)
{
    const int on = 1, seconds = KEEPALIVE_SECONDS;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
}

void cal_connections_add(struct cal_connections *all, int fd, const char *peer)
{
    bool spare = all->n >= all->most;
    struct cal_connection *connection =
        spare && all->n_spare >= CAL_SPARE_CONNECTIONS ? NULL : calloc(1, sizeof *connection);
    if (!connection || uv_poll_init_socket(all->loop, &connection->poll, fd) != 0) {
        cal_metric_add(CAL_METRIC_REFUSED_CONNECTIONS, 1);
        free(connection);
        close(fd);
        return;
    }
    set_options(fd);
    (void)snprintf(connection->peer.text, sizeof connection->peer.text, "%s", peer);
    connection->gateway = (struct cal_gateway){.service = all->service,
                                               .loop = all->loop,
                                               .peer = connection->peer.text,
                                               .changed = on_changed,
                                               .team = &cal_everyone};
    connection->poll.data = connection;
    connection->all = all;
    connection->channel.fd = fd;
    connection->stage = all->tls ? UNHEARD : OPEN;
    connection->handshake_events = UV_READABLE;
    connection->opened_ms = connection->progress_ms = uv_now(all->loop);
    connection->spare = spare;
    ++*(spare ? &all->n_spare : &all->n);
    cal_metric_set(CAL_METRIC_CONNECTIONS, (int64_t)all->n);
    DL_APPEND(all->list, connection);
    if (spare) {
        struct cal_error error;
        cal_error_set(&error, CAL_EUNAVAILABLE,
                      "the daemon is at its limit of %zu connections; try again, or raise its "
                      "--max-connections",
                      all->most);
        cal_gateway_refuse(&connection->gateway, CAL_METRIC_REFUSED_CONNECTIONS, &error);
    }
    advance(connection);
}

/* Fails if the connection has had its time. */
static int check_time(const struct cal_connection *connection, struct cal_error *err)
{
    const struct cal_gateway *gateway = &connection->gateway;
    const struct cal_settings *settings = gateway->service->settings;
    uint64_t now_ms = uv_now(connection->all->loop);
    int64_t still_ms = (int64_t)(now_ms - connection->progress_ms);
    if (cal_gateway_is_working(gateway) || connection->prev_parked)
        return 0;
    if (!gateway->grant.scopes &&
        (int64_t)(now_ms - connection->opened_ms) > settings->auth_timeout_ms)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "no valid token was shown within %" PRId64 " ms",
                        settings->auth_timeout_ms);
    if (still_ms > CAL_STALL_MS &&
        (connection->stage == SHUT || connection->spare ||
         (gateway->held && cal_budget_is_tight(cal_gateway_budget(gateway)))))
        return CAL_FAIL(err, CAL_EUNAVAILABLE,
                        "the connection stalled for %d ms while memory was scarce", CAL_STALL_MS);
    if (still_ms > settings->idle_timeout_ms)
        return CAL_FAIL(err, CAL_EUNAVAILABLE,
                        "the connection was idle for over %" PRId64 " ms; connect again",
                        settings->idle_timeout_ms);
    return 0;
}

void cal_connections_tick(struct cal_connections *all)
{
    struct cal_error error;
    for (struct cal_connection *connection = all->list; connection; connection = connection->next) {
        if (connection->stage >= STOPPED || !check_time(connection, &error))
            continue;
        if (!connection->gateway.deaf)
            cal_gateway_refuse(&connection->gateway, CAL_METRIC_REFUSED_TIMEOUT, &error);
        advance(connection);
        stop(connection);
    }
}

void cal_connections_drain(struct cal_connections *all)
{
    for (struct cal_connection *connection = all->list; connection; connection = connection->next) {
        if (connection->stage < OPEN)
            stop(connection);
        connection->gateway.deaf = true;
        advance(connection);
    }
}

void cal_connections_close(struct cal_connections *all)
{
    for (struct cal_connection *connection = all->list; connection; connection = connection->next)
        stop(connection);
}
