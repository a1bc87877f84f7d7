#include "server/http/http.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "server/base/metrics.h"
#include "server/http/api.h"
#include "server/http/routes.h"

enum { SILENCE_SECONDS = 30, MOST_BODY_BYTES = 64 << 10 };

/* The rest of the connections is room for those that have been shut and are still on their way out.
 */
enum { MOST_VISITS = CAL_HTTP_CONNECTIONS - 32 };
_Static_assert((int)CAL_HTTP_CALLS < MOST_VISITS, "a probe must find a visit that can give way");

/* The library takes a certificate only when it starts, so each one gets a server of its own. */
struct server {
    struct MHD_Daemon *daemon;
    struct cal_http *http;
    _Atomic int n_visits;
    int retired_fd, n_empty_ticks; /* once a newer one accepts; the socket is -1 before */
    struct server *next;
};

/* One connection. */
struct visit {
    int fd;
    bool is_shut;
    uint64_t waiting_since_ns;         /* for a whole request; 0 while one is being answered */
    _Atomic uint64_t progress_ns;      /* when its response last moved; 0 without one */
    struct cal_buffer body;            /* of the request, and then of the response */
    struct cal_budget *_Atomic budget; /* that the response counts against */
    size_t held;
    struct visit *prev, *next;
};

struct cal_http {
    struct cal_service *service;
    int listener;
    struct server *servers; /* the first one accepts */
    pthread_mutex_t lock;   /* over the list of visits, and their times */
    struct visit *visits;
};

static struct visit *visit_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void set_waiting(struct cal_http *http, struct visit *visit, uint64_t since_ns)
{
    pthread_mutex_lock(&http->lock);
    visit->waiting_since_ns = since_ns;
    pthread_mutex_unlock(&http->lock);
}

/* Needs the lock. */
static void shut(struct visit *visit)
{
    shutdown(visit->fd, SHUT_RDWR);
    visit->is_shut = true;
}

/* The longest idle gives way, so that no number of held connections keeps a probe out. */
static void make_room(struct cal_http *http)
{
    struct visit *idlest = NULL;
    uint64_t earliest_ns = UINT64_MAX;
    int n_open = 0;
    for (struct visit *visit = http->visits; visit; visit = visit->next) {
        uint64_t idle_since_ns = CAL_MAX(visit->waiting_since_ns, visit->progress_ns);
        n_open += !visit->is_shut;
        if (!visit->is_shut && idle_since_ns && idle_since_ns < earliest_ns) {
            idlest = visit;
            earliest_ns = idle_since_ns;
        }
    }
    if (n_open >= MOST_VISITS && idlest) {
        cal_metric_add(CAL_METRIC_REFUSED_CONNECTIONS, 1);
        shut(idlest);
    }
}

static void on_connection(void *context, struct MHD_Connection *connection, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    struct server *server = context;
    struct cal_http *http = server->http;
    struct visit *visit = *slot;
    pthread_mutex_lock(&http->lock);
    if (event == MHD_CONNECTION_NOTIFY_STARTED && (visit = *slot = calloc(1, sizeof *visit))) {
        visit->fd =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        visit->waiting_since_ns = uv_hrtime();
        visit->budget = &cal_everyone.of[CAL_USE_MEMORY];
        make_room(http);
        DL_APPEND(http->visits, visit);
        server->n_visits++;
    } else if (visit) {
        DL_DELETE(http->visits, visit);
        free(visit);
        server->n_visits--;
    }
    pthread_mutex_unlock(&http->lock);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **request,
                         enum MHD_RequestTerminationCode how)
{
    (void)how;
    struct cal_http *http = context;
    struct visit *visit = visit_of(connection);
    *request = NULL;
    if (!visit)
        return;
    visit->progress_ns = 0;
    cal_buffer_fini(&visit->body);
    cal_budget_hold(visit->budget, &visit->held, 0);
    set_waiting(http, visit, uv_hrtime());
}

static ssize_t give_block(void *context, uint64_t offset, char *room, size_t size)
{
    struct visit *visit = context;
    size = CAL_MIN(size, visit->body.size - (size_t)offset);
    memcpy(room, visit->body.bytes + offset, size);
    visit->progress_ns = uv_hrtime();
    return (ssize_t)size;
}

static enum MHD_Result respond(struct MHD_Connection *connection, struct cal_response *response)
{
    static const char *const headers[][2] = {
        {"Cache-Control", "no-store"},
        {"Content-Security-Policy",
         "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
         "object-src 'none'; require-trusted-types-for 'script'; trusted-types 'none'"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"X-Content-Type-Options", "nosniff"},
    };
    struct visit *visit = visit_of(connection);
    struct cal_buffer *body = &visit->body;
    cal_buffer_fini(body);
    *body = response->body;
    visit->progress_ns = uv_hrtime();
    struct MHD_Response *reply =
        body->failed ? NULL
                     : MHD_create_response_from_callback(body->size, CAL_PROGRESS_BYTES, give_block,
                                                         visit, NULL);
    if (!reply)
        return MHD_NO;
    bool done = MHD_add_response_header(reply, "Content-Type", response->type);
    for (size_t i = 0; i < CAL_COUNT(headers) && done; i++)
        done = MHD_add_response_header(reply, headers[i][0], headers[i][1]);
    if (response->status == MHD_HTTP_UNAUTHORIZED)
        done = done && MHD_add_response_header(reply, "WWW-Authenticate", "Bearer");
    if (response->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        done = done && MHD_add_response_header(reply, "Allow", "GET, HEAD, POST");
    done = done && MHD_queue_response(connection, response->status, reply);
    MHD_destroy_response(reply);
    return done ? MHD_YES : MHD_NO;
}

/* Called once for the headers, once for each piece of a body, and once more. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_size, void **request)
{
    (void)version;
    struct cal_http *http = context;
    struct visit *visit = visit_of(connection);
    if (!visit || visit->body.failed)
        return MHD_NO;
    if (!*request || *piece_size) {
        if (visit->body.size <= MOST_BODY_BYTES && *piece_size)
            cal_buffer_append(&visit->body, piece, *piece_size);
        *piece_size = 0;
        *request = visit;
        return MHD_YES;
    }
    /* First, so that whoever closes either sees this request or is seen by it as draining. */
    set_waiting(http, visit, 0);
    struct cal_response response = {0};
    if (visit->body.size > MOST_BODY_BYTES) {
        struct cal_error error;
        cal_error_set(&error, CAL_ELIMIT, "the body is over the limit of %d bytes",
                      MOST_BODY_BYTES);
        cal_response_fail(&response, &error);
    } else {
        const struct cal_http_request whole = {http->service, connection, method, path,
                                               cal_buffer_text(&visit->body)};
        visit->budget = &cal_route(&whole, &response)->of[CAL_USE_MEMORY];
    }
    struct cal_error error;
    if (response.body.size > CAL_LARGE_BYTES &&
        cal_budget_check(visit->budget, 0, response.body.size, &error)) {
        cal_metric_add(CAL_METRIC_REFUSED_MEMORY, 1);
        cal_error_prefix(&error, "the answer");
        cal_response_fail(&response, &error);
    }
    cal_budget_hold(visit->budget, &visit->held, response.body.size);
    return respond(connection, &response);
}

int cal_http_renew(struct cal_http *http, const struct cal_certificate *certificate,
                   struct cal_error *err)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return CAL_FAIL_NOMEM(err);
    server->http = http;
    struct MHD_OptionItem tls[] = {
        {certificate->context ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         certificate->chain.bytes},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, certificate->key.bytes},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    /* It closes the socket that it is given, and select() cannot take descriptors past 1023. */
    int fd = fcntl(http->listener, F_DUPFD_CLOEXEC, 0);
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     (certificate->context ? MHD_USE_TLS : 0);
    if (fd >= 0)
        server->daemon = MHD_start_daemon(
            flags, 0, NULL, NULL, on_request, http, MHD_OPTION_LISTEN_SOCKET, fd,
            MHD_OPTION_CONNECTION_LIMIT, (unsigned)CAL_HTTP_CONNECTIONS,
            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_SECONDS, MHD_OPTION_NOTIFY_CONNECTION,
            on_connection, server, MHD_OPTION_NOTIFY_COMPLETED, on_completed, http,
            MHD_OPTION_ARRAY, tls, MHD_OPTION_END);
    if (!server->daemon) {
        free(server);
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot start the HTTP server%s",
                        certificate->context ? " with this certificate" : "");
    }
    if (http->servers)
        http->servers->retired_fd = MHD_quiesce_daemon(http->servers->daemon);
    server->retired_fd = -1;
    LL_PREPEND(http->servers, server);
    return 0;
}

int cal_http_open(struct cal_service *service, int listener,
                  const struct cal_certificate *certificate, struct cal_http **out,
                  struct cal_error *err)
{
    struct cal_http *http = malloc(sizeof *http);
    if (!http)
        return CAL_FAIL_NOMEM(err);
    *http = (struct cal_http){service, listener, .lock = PTHREAD_MUTEX_INITIALIZER};
    int rc = cal_http_renew(http, certificate, err);
    if (rc)
        free(http);
    else
        *out = http;
    return rc;
}

/* Takes the server that `link` points to off the list. */
static void stop_server(struct server **link)
{
    struct server *server = *link;
    *link = server->next;
    MHD_stop_daemon(server->daemon);
    if (server->retired_fd >= 0)
        close(server->retired_fd);
    free(server);
}

static bool is_older(uint64_t since_ns, int64_t ms)
{
    return since_ns && (int64_t)((uv_hrtime() - since_ns) / 1000000) > ms;
}

/* The library's own timeout lets a client go on for ever at a trickle. */
void cal_http_tick(struct cal_http *http)
{
    pthread_mutex_lock(&http->lock);
    for (struct visit *visit = http->visits; visit; visit = visit->next) {
        bool stalled =
            cal_budget_is_tight(visit->budget) && is_older(visit->progress_ns, CAL_STALL_MS);
        cal_metric_add(CAL_METRIC_REFUSED_TIMEOUT, stalled);
        if (stalled || is_older(visit->waiting_since_ns, http->service->settings->auth_timeout_ms))
            shut(visit);
    }
    pthread_mutex_unlock(&http->lock);
    /* A retired server may still have accepted one last connection, so it gets a tick's grace. */
    for (struct server **link = &http->servers->next; *link;) {
        if ((*link)->n_visits == 0 && (*link)->n_empty_ticks++ > 0)
            stop_server(link);
        else
            link = &(*link)->next;
    }
}

bool cal_http_is_answering(struct cal_http *http)
{
    bool answering = false;
    pthread_mutex_lock(&http->lock);
    for (const struct visit *visit = http->visits; visit; visit = visit->next)
        answering |= visit->waiting_since_ns == 0;
    pthread_mutex_unlock(&http->lock);
    return answering;
}

void cal_http_close(struct cal_http *http)
{
    while (http && http->servers)
        stop_server(&http->servers);
    free(http);
}
