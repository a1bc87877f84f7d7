#include "server/net/listener.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

enum { BACKLOG = 65535 }; /* the kernel lowers it to its own limit */

/* Returns 0 or an errno. */
static int listen_on(struct cal_listener *listener, const struct addrinfo *place)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    int on = 1;
    int fd = listener->fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(fd, place->ai_addr, place->ai_addrlen) != 0 || listen(fd, BACKLOG) != 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) != 0)
        return errno;
    listener->bound = cal_endpoint_of((struct sockaddr *)&bound);
    return 0;
}

int cal_listener_open(struct cal_listener *listener, const char *address, bool may_be_public,
                      struct cal_error *err)
{
    listener->fd = -1;
    struct cal_address parts;
    int rc = cal_address_parse(address, &parts, err);
    if (rc)
        return rc;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *places = NULL;
    int status = getaddrinfo(parts.host, parts.port, &hints, &places);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot listen on %s: %s", address,
                        gai_strerror(status));
    if (!may_be_public && !cal_is_loopback(places->ai_addr))
        rc = CAL_FAIL(err, CAL_EDENIED,
                      "%s is beyond loopback, so it needs --tokens, and --tls-cert with --tls-key; "
                      "if a mesh or proxy encrypts all traffic, --external-tls replaces those two",
                      address);
    else if ((status = listen_on(listener, places)))
        rc = CAL_FAIL(err, status == EADDRINUSE ? CAL_ECONFLICT : CAL_EUNAVAILABLE,
                      "cannot listen on %s: %s", address, strerror(status));
    freeaddrinfo(places);
    if (rc)
        cal_listener_close(listener);
    return rc;
}

void cal_listener_close(struct cal_listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
