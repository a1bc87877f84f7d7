#include "client/lib/link.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "solver/base/array.h"

enum { READ_BYTES = 64 << 10 };

int64_t cal_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Whether `fd` became ready first. */
static bool wait_for(int fd, short events, struct cal_until until)
{
    struct pollfd fds[] = {{fd, events, 0}, {until.fd, POLLIN, 0}};
    for (;;) {
        int64_t left_ms = CAL_MAX(until.deadline_ms - cal_now_ms(), 0);
        if (poll(fds, CAL_COUNT(fds), (int)CAL_MIN(left_ms, INT_MAX)) >= 0 || errno != EINTR)
            return fds[0].revents != 0;
    }
}

void cal_wait(struct cal_until until)
{
    wait_for(-1, 0, until);
}

/* While nothing listens on a local port, TCP may connect a socket to itself. */
static bool is_own_peer(int fd)
{
    struct sockaddr_storage own = {0}, peer = {0};
    socklen_t own_size = sizeof own, peer_size = sizeof peer;
    return getsockname(fd, (struct sockaddr *)&own, &own_size) == 0 &&
           getpeername(fd, (struct sockaddr *)&peer, &peer_size) == 0 &&
           memcmp(&own, &peer, own_size) == 0;
}

/* Returns 0 or an errno. */
static int connect_to(int fd, const struct addrinfo *peer, struct cal_until until)
{
    if (connect(fd, peer->ai_addr, peer->ai_addrlen) != 0 && errno != EINPROGRESS)
        return errno;
    if (!wait_for(fd, POLLOUT, until))
        return ETIMEDOUT;
    int problem = 0, on = 1;
    socklen_t size = sizeof problem;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &size) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        return errno;
    return !problem && is_own_peer(fd) ? ECONNREFUSED : problem;
}

int cal_link_open(struct cal_link *link, const struct cal_address *address, struct cal_until until,
                  struct cal_error *err)
{
    *link = CAL_LINK_CLOSED;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *peers = NULL;
    int status = getaddrinfo(address->host, address->port, &hints, &peers);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot look up the daemon's host \"%s\": %s",
                        address->host, gai_strerror(status));
    for (const struct addrinfo *peer = peers; peer && link->fd < 0; peer = peer->ai_next) {
        link->fd = socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        status = link->fd < 0 ? errno : connect_to(link->fd, peer, until);
        if (status)
            cal_link_close(link);
    }
    freeaddrinfo(peers);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot reach the daemon at %s:%s: %s",
                        address->host, address->port, strerror(status));
    return 0;
}

void cal_link_close(struct cal_link *link)
{
    if (link->fd >= 0) {
        /* Forked children hold copies of the descriptor, so closing alone would not hang up. */
        shutdown(link->fd, SHUT_RDWR);
        close(link->fd);
    }
    cal_buffer_fini(&link->output);
    cal_buffer_fini(&link->input);
    *link = CAL_LINK_CLOSED;
}

static int check_io(ssize_t size, struct cal_error *err)
{
    if (size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR)))
        return 0;
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "the connection to the daemon was lost: %s",
                    size == 0 ? "it hung up" : strerror(errno));
}

static int send_some(struct cal_link *link, struct cal_error *err)
{
    struct cal_buffer *output = &link->output;
    if (output->failed || link->sent == output->size)
        return cal_buffer_check(output, err);
    ssize_t size =
        send(link->fd, output->bytes + link->sent, output->size - link->sent, MSG_NOSIGNAL);
    link->sent += (size_t)CAL_MAX(size, 0);
    if (link->sent >= output->size / 2) {
        cal_buffer_consume(output, link->sent);
        link->sent = 0;
    }
    return check_io(size, err);
}

static int receive_some(struct cal_link *link, struct cal_error *err)
{
    cal_buffer_consume(&link->input, link->taken);
    link->taken = 0;
    char *room = cal_buffer_extend(&link->input, READ_BYTES);
    if (!room)
        return CAL_FAIL_NOMEM(err);
    ssize_t size = recv(link->fd, room, READ_BYTES, 0);
    link->input.size -= READ_BYTES - (size_t)CAL_MAX(size, 0);
    return check_io(size, err);
}

int cal_link_exchange(struct cal_link *link, struct cal_until until, struct cal_error *err)
{
    int rc = send_some(link, err);
    short events = link->sent < link->output.size ? POLLIN | POLLOUT : POLLIN;
    return rc || !wait_for(link->fd, events, until) ? rc : receive_some(link, err);
}

int cal_link_receive(struct cal_link *link, struct cal_text *message, struct cal_error *err)
{
    if (link->taken == link->input.size)
        return 0;
    struct cal_text rest = {link->input.bytes + link->taken, link->input.size - link->taken};
    link->frame.is_answer = true;
    int whole = cal_frame_scan(&link->frame, rest, err);
    if (whole < 0)
        return CAL_FAIL_AT(err, whole, "the daemon's answer");
    if (whole) {
        *message = (struct cal_text){rest.bytes, link->frame.size};
        link->taken += link->frame.size;
        link->frame = (struct cal_frame){0};
    }
    return whole;
}
