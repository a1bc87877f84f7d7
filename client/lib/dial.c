#include "client/lib/dial.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/local.h"
#include "client/lib/tls.h"
#include "proto/pack.h"
#include "proto/rpc.h"
#include "proto/secret.h"
#include "solver/base/array.h"

enum { NODE_MS = 2000, MOST_PEERS = 64 };

/* An empty text counts as absent. */
static const char *either(const char *option, const char *variable)
{
    const char *text = option || !variable ? option : getenv(variable);
    return text && *text ? text : NULL;
}

static bool keep(const char *text, char **out)
{
    return !text || (*out = strdup(text));
}

static int parse_addresses(struct cal_dial *dial, const char *list, struct cal_error *err)
{
    size_t n = 1;
    for (const char *c = list; *c; c++)
        n += *c == ',';
    char *copy = strdup(list), *rest = copy;
    dial->addresses = calloc(n, sizeof *dial->addresses);
    int rc = copy && dial->addresses ? 0 : CAL_FAIL_NOMEM(err);
    for (char *item; !rc && (item = strsep(&rest, ","));) {
        item += strspn(item, " ");
        for (size_t size = strlen(item); size > 0 && item[size - 1] == ' ';)
            item[--size] = 0;
        rc = cal_address_parse(item, &dial->addresses[dial->n_addresses++], err);
    }
    free(copy);
    return rc;
}

/* The local daemon also goes by its address, which Python prints and passes on. */
static int find_daemon(struct cal_dial *dial, const char *address, struct cal_error *err)
{
    struct cal_path database;
    struct cal_local local;
    if (cal_local_database(&database, NULL) || cal_local_find(database.text, &local, NULL) ||
        (address && strcmp(address, local.address) != 0)) {
        address = address ? address : CAL_DEFAULT_ADDRESS;
        return keep(address, &dial->name) ? parse_addresses(dial, address, err)
                                          : CAL_FAIL_NOMEM(err);
    }
    struct cal_buffer name = {0};
    cal_buffer_printf(&name, "the local daemon of %s", database.text);
    bool is_named = cal_buffer_string(&name);
    dial->name = name.bytes;
    return is_named && keep(database.text, &dial->database) ? 0 : CAL_FAIL_NOMEM(err);
}

int cal_dial_init(struct cal_dial *dial, const struct cal_client_options *options,
                  struct cal_error *err)
{
    *dial = (struct cal_dial){0};
    const char *address = either(options->address, "CALIBRANT_ADDR");
    const char *tls = either(options->tls, "CALIBRANT_TLS");
    int rc = find_daemon(dial, address, err);
    if (rc)
        return rc;
    dial->chose_token = either(options->token, NULL) || options->token_file;
    dial->chose_tls = options->tls || options->tls_ca;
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
    free(dial->name);
    free(dial->database);
    free(dial->addresses);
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
    /* The probes notice a machine that vanishes during a long query. */
    int problem = 0, on = 1, probe_s = 3;
    socklen_t size = sizeof problem;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &size) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &probe_s, sizeof probe_s) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &probe_s, sizeof probe_s) != 0)
        return errno;
    return !problem && is_own_peer(fd) ? ECONNREFUSED : problem;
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

/* Waits for the reply to the request that has been packed. */
static int await_verdict(struct cal_link *link, struct cal_until until, struct cal_error *err)
{
    struct cal_text message = {0};
    msgpack_unpacked reply = {0};
    const msgpack_object *value = NULL;
    int rc = cal_link_await(link, until, &message, err);
    if (!rc && !(rc = cal_unpack(message, &reply, err)))
        rc = cal_reply_read(&reply.data, &value, err);
    msgpack_unpacked_destroy(&reply);
    return rc;
}

int cal_dial_ping(struct cal_link *link, int stop_fd, struct cal_error *err)
{
    cal_request_pack(&link->output, 0, "ping");
    cal_pack_map(&link->output, 0);
    return await_verdict(link, (struct cal_until){cal_now_ms() + NODE_MS, stop_fd}, err);
}

static int open_node(const struct cal_dial *dial, const struct cal_address *address,
                     const struct addrinfo *peer, struct cal_link *link, struct cal_until until,
                     struct cal_error *err)
{
    link->opener = getpid();
    link->channel.fd = socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int status = link->channel.fd < 0 ? errno : connect_to(link->channel.fd, peer, until);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot reach the daemon at %s:%s: %s",
                        address->host, address->port, strerror(status));
    /* So that no token or statistic leaves this machine in the clear unless the user says so. */
    bool secure = dial->tls == CAL_TLS_AUTO ? dial->tls_ca || !cal_is_loopback(peer->ai_addr)
                                            : dial->tls == CAL_TLS_ON;
    int rc = secure ? cal_tls_connect(&link->channel, address->host, dial->tls_ca, until, err) : 0;
    if (rc)
        return CAL_FAIL_AT(err, rc, "cannot speak TLS to the daemon at %s:%s", address->host,
                           address->port);
    if ((dial->token || dial->token_file) && !(rc = pack_auth(dial, &link->output, err)))
        rc = await_verdict(link, until, err);
    if (!rc && link->has_spares && (rc = cal_dial_ping(link, until.fd, err)))
        cal_error_prefix(err, "%s:%s", address->host, address->port);
    return rc;
}

static int compare_peers(const void *a, const void *b)
{
    const struct addrinfo *x = *(struct addrinfo *const *)a, *y = *(struct addrinfo *const *)b;
    return x->ai_family != y->ai_family ? x->ai_family - y->ai_family
                                        : memcmp(x->ai_addr, y->ai_addr, x->ai_addrlen);
}

/* Name servers shuffle their answers. Sorted, a turn picks the same node in every process. */
static unsigned sort_peers(struct addrinfo *list, struct addrinfo *peers[MOST_PEERS])
{
    unsigned n = 0;
    for (; list && n < MOST_PEERS; list = list->ai_next)
        peers[n++] = list;
    qsort(peers, n, sizeof *peers, compare_peers);
    return n;
}

/* A turn counts through the addresses first, and then through the peers that each name has. */
static int open_address(const struct cal_dial *dial, unsigned *turn, struct cal_link *link,
                        struct cal_until until, struct cal_error *err)
{
    const struct cal_address *address = &dial->addresses[*turn % dial->n_addresses];
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL, *peers[MOST_PEERS];
    int status = getaddrinfo(address->host, address->port, &hints, &list);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot look up the daemon's host \"%s\": %s",
                        address->host, gai_strerror(status));
    unsigned n = sort_peers(list, peers);
    /* An IPv4 and an IPv6 address are likely one machine. */
    bool has_spares =
        dial->n_addresses > 1 || n > 2 || (n == 2 && peers[0]->ai_family == peers[1]->ai_family);
    int rc = CAL_EUNAVAILABLE;
    for (unsigned i = 0; i < n && cal_code_is_passing(rc); i++) {
        link->has_spares = has_spares;
        int64_t now_ms = cal_now_ms();
        struct cal_until share = {
            now_ms + (has_spares ? NODE_MS : (until.deadline_ms - now_ms) / (n - i)), until.fd};
        rc = open_node(dial, address, peers[*turn / dial->n_addresses % n], link, share, err);
        if (rc) {
            cal_link_close(link);
            *turn += dial->n_addresses;
        }
    }
    freeaddrinfo(list);
    return rc;
}

/* It may have been started again, on another port; and another user's may have taken this one. */
static int open_local(const struct cal_dial *dial, unsigned *turn, struct cal_link *link,
                      struct cal_until until, struct cal_error *err)
{
    struct cal_local local;
    struct cal_address address;
    int rc = cal_local_find(dial->database, &local, err);
    if (rc || (rc = cal_address_parse(local.address, &address, err)))
        return rc;
    struct cal_dial found = *dial;
    found.addresses = &address;
    found.n_addresses = 1;
    found.token = *local.token && !dial->chose_token ? local.token : dial->token;
    found.tls = local.has_tls || dial->chose_tls ? dial->tls : CAL_TLS_OFF;
    return open_address(&found, turn, link, until, err);
}

int cal_dial_open(const struct cal_dial *dial, unsigned *turn, struct cal_link *link,
                  struct cal_until until, struct cal_error *err)
{
    *link = CAL_LINK_CLOSED;
    if (dial->database)
        return open_local(dial, turn, link, until, err);
    int rc = CAL_EUNAVAILABLE;
    for (unsigned i = 0; i < dial->n_addresses && cal_code_is_passing(rc); i++) {
        rc = open_address(dial, turn, link, until, err);
        *turn += rc != 0;
    }
    return rc;
}
