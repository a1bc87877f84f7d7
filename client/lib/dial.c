#include "client/lib/dial.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#include "client/lib/tls.h"
#include "proto/pack.h"
#include "proto/rpc.h"
#include "proto/secret.h"

/* An empty text counts as absent. */
static const char *either(const char *option, const char *variable)
{
    const char *text = option ? option : getenv(variable);
    return text && *text ? text : NULL;
}

static bool keep(const char *text, char **out)
{
    return !text || (*out = strdup(text));
}

int cal_dial_init(struct cal_dial *dial, const struct cal_client_options *options,
                  struct cal_error *err)
{
    *dial = (struct cal_dial){0};
    const char *address = either(options->address, "CALIBRANT_ADDR");
    const char *tls = either(options->tls, "CALIBRANT_TLS");
    int rc = cal_address_parse(address ? address : CAL_DEFAULT_ADDRESS, &dial->address, err);
    if (rc)
        return rc;
    if (tls && strcasecmp(tls, "on") == 0)
        dial->tls = CAL_TLS_ON;
    else if (tls && strcasecmp(tls, "off") == 0)
        dial->tls = CAL_TLS_OFF;
    else if (tls && strcasecmp(tls, "auto") != 0)
        return CAL_FAIL(err, CAL_EINVALID, "tls (CALIBRANT_TLS) is \"%s\"; use auto, on or off",
                        tls);
    /* Either option sets aside both variables. */
    const char *unset = options->token || options->token_file ? "" : NULL;
    const char *token = either(options->token ? options->token : unset, "CALIBRANT_TOKEN");
    const char *file =
        either(options->token_file ? options->token_file : unset, "CALIBRANT_TOKEN_FILE");
    if (token && file)
        return CAL_FAIL(
            err, CAL_EINVALID,
            "give a token (CALIBRANT_TOKEN) or a token file (CALIBRANT_TOKEN_FILE), not both");
    if (!keep(token, &dial->token) || !keep(file, &dial->token_file) ||
        !keep(either(options->tls_ca, "CALIBRANT_TLS_CA"), &dial->tls_ca))
        return CAL_FAIL_NOMEM(err);
    return cal_tls_prepare(err);
}

void cal_dial_fini(struct cal_dial *dial)
{
    free(dial->tls_ca);
    free(dial->token);
    free(dial->token_file);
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
    if (!cal_wait_for(fd, POLLOUT, until))
        return ETIMEDOUT;
    int problem = 0, on = 1;
    socklen_t size = sizeof problem;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &size) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        return errno;
    return !problem && is_own_peer(fd) ? ECONNREFUSED : problem;
}

static int open_socket(struct cal_link *link, const struct cal_address *address, bool *is_local,
                       struct cal_until until, struct cal_error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *peers = NULL;
    int status = getaddrinfo(address->host, address->port, &hints, &peers);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot look up the daemon's host \"%s\": %s",
                        address->host, gai_strerror(status));
    for (const struct addrinfo *peer = peers; peer && link->channel.fd < 0; peer = peer->ai_next) {
        link->channel.fd = socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        status = link->channel.fd < 0 ? errno : connect_to(link->channel.fd, peer, until);
        *is_local = cal_is_loopback(peer->ai_addr);
        if (status)
            cal_link_close(link);
    }
    freeaddrinfo(peers);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot reach the daemon at %s:%s: %s",
                        address->host, address->port, strerror(status));
    return 0;
}

static int pack_auth(const struct cal_dial *dial, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_buffer file = {0};
    int rc = dial->token ? 0 : cal_secret_read(dial->token_file, &file, err);
    struct cal_text token =
        cal_secret_trim(dial->token ? cal_text_of(dial->token) : cal_buffer_text(&file));
    if (!rc && (token.size == 0 || token.size > CAL_MAX_SECRET_BYTES ||
                memchr(token.bytes, ' ', token.size) || memchr(token.bytes, '\n', token.size)))
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "it must be one secret, without the token's name or scopes");
    cal_request_pack(out, 0, "auth");
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "token"), token);
    cal_buffer_fini(&file);
    if (rc && err)
        err->code = CAL_EUNAUTHENTICATED;
    return rc ? CAL_FAIL_AT(err, CAL_EUNAUTHENTICATED, "the token%s%s", dial->token ? "" : " file ",
                            dial->token ? "" : dial->token_file)
              : 0;
}

static int authenticate(const struct cal_dial *dial, struct cal_link *link, struct cal_until until,
                        struct cal_error *err)
{
    struct cal_text message = {0};
    msgpack_unpacked reply = {0};
    const msgpack_object *value = NULL;
    int rc = pack_auth(dial, &link->output, err);
    if (!rc && !(rc = cal_link_await(link, until, &message, err)) &&
        !(rc = cal_unpack(message, &reply, err)))
        rc = cal_reply_read(&reply.data, &value, err);
    msgpack_unpacked_destroy(&reply);
    return rc;
}

int cal_dial_open(const struct cal_dial *dial, struct cal_link *link, struct cal_until until,
                  struct cal_error *err)
{
    *link = CAL_LINK_CLOSED;
    bool is_local = false;
    int rc = open_socket(link, &dial->address, &is_local, until, err);
    /* So that no token or statistic leaves this machine in the clear unless the user says so. */
    bool secure = dial->tls == CAL_TLS_AUTO ? dial->tls_ca || !is_local : dial->tls == CAL_TLS_ON;
    if (!rc && secure &&
        (rc = cal_tls_connect(&link->channel, dial->address.host, dial->tls_ca, until, err)))
        cal_error_prefix(err, "cannot speak TLS to the daemon at %s:%s", dial->address.host,
                         dial->address.port);
    if (!rc && (dial->token || dial->token_file))
        rc = authenticate(dial, link, until, err);
    if (rc)
        cal_link_close(link);
    return rc;
}
