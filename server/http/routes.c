#include "server/http/routes.h"

#include <arpa/inet.h>

#include "proto/address.h"
#include "proto/secret.h"
#include "server/base/log.h"
#include "server/base/metrics.h"
#include "server/handlers/usage.h"
#include "server/http/api.h"
#include "server/http/page.h"

#define API_PATH "/api/"
#define PAGE_PATH "/web/"

enum { STUCK_SECONDS = 30 };

static const char *header(const struct cal_http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

/* Goes by the text alone: a name that merely resolves to loopback may be a foreign site's. */
static bool names_loopback(const char *host)
{
    char name[INET6_ADDRSTRLEN + 2];
    size_t size = host[0] == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":");
    (void)snprintf(name, sizeof name, "%.*s", (int)size, host);
    struct sockaddr_in address = {.sin_family = AF_INET};
    return strcasecmp(name, "localhost") == 0 || strcmp(name, "[::1]") == 0 ||
           (inet_pton(AF_INET, name, &address.sin_addr) == 1 &&
            cal_is_loopback((struct sockaddr *)&address));
}

/* Without tokens, all that keeps a web page out is where it comes from. Its own name can be made
 * to resolve to loopback, but that name then stands in Host. */
static int check_site(const struct cal_http_request *request, struct cal_error *err)
{
    const char *host = header(request, "Host"), *origin = header(request, "Origin");
    const char *site = header(request, "Sec-Fetch-Site");
    const char *origin_host = origin ? strstr(origin, "://") : NULL;
    if (!request->service->tokens.edition && (!host || !names_loopback(host)))
        return CAL_FAIL(
            err, CAL_EDENIED,
            "without --tokens, the Host header must be localhost or a loopback address");
    if ((origin && (!origin_host || !host || strcasecmp(origin_host + 3, host) != 0)) ||
        (site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0))
        return CAL_FAIL(err, CAL_EDENIED, "a page of another origin may not call this daemon");
    return 0;
}

static int authenticate(const struct cal_http_request *request, unsigned scope,
                        struct cal_grant *grant, struct cal_error *err)
{
    const char *given = header(request, "Authorization");
    struct cal_text secret = {0};
    if (given && strncasecmp(given, "Bearer ", 7) == 0)
        secret = cal_secret_trim(cal_text_of(given + 7));
    cal_tokens_find(&request->service->tokens, cal_digest_of(secret), grant);
    if (!grant->scopes)
        return CAL_FAIL(err, CAL_EUNAUTHENTICATED, "%s",
                        secret.bytes ? "the token is wrong, or has been revoked"
                                     : "this daemon needs the header Authorization: Bearer TOKEN");
    if (!(grant->scopes & scope))
        return CAL_FAIL(err, CAL_EDENIED, "token \"%s\" lacks the read scope", grant->name);
    return 0;
}

typedef void serve(const struct cal_http_request *request, const struct cal_grant *grant,
                   struct cal_response *response);

static void say(struct cal_response *response, bool well, const char *words)
{
    cal_buffer_fini(&response->body);
    response->status = well ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    response->type = "text/plain; charset=utf-8";
    cal_buffer_printf(&response->body, "%s\n", well ? "ok" : words);
}

static void serve_health(const struct cal_http_request *request, const struct cal_grant *grant,
                         struct cal_response *response)
{
    (void)grant;
    uint64_t last_ns = request->service->last_tick_ns;
    say(response, (uv_hrtime() - last_ns) / 1000000000 < STUCK_SECONDS, "the event loop is stuck");
}

/* Goes the whole way of a query: through a worker and the store, and back through the loop. */
static void serve_readiness(const struct cal_http_request *request, const struct cal_grant *grant,
                            struct cal_response *response)
{
    (void)grant;
    static const struct cal_grant probe = {.scopes = CAL_MAY_CONNECT};
    struct cal_http_request bare = *request;
    bare.connection = NULL;
    bare.body = cal_text_of("{\"to_write\": true}");
    cal_api_call(&bare, "ping", &probe, response);
    say(response, response->status == MHD_HTTP_OK,
        request->service->draining ? "the daemon is stopping"
                                   : "the database is gone, or cannot be read");
}

static void serve_metrics(const struct cal_http_request *request, const struct cal_grant *grant,
                          struct cal_response *response)
{
    (void)request;
    size_t resident = 0;
    if (uv_resident_set_memory(&resident) == 0)
        cal_metric_set(CAL_METRIC_RESIDENT, (int64_t)resident);
    cal_metric_set(CAL_METRIC_MEMORY_USED, (int64_t)cal_everyone.of[CAL_USE_MEMORY].used);
    *response = (struct cal_response){MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", {0}};
    cal_metrics_write(&response->body);
    cal_usage_write(&response->body);
    cal_teams_write_metrics(&response->body, grant);
}

static void serve_api(const struct cal_http_request *request, const struct cal_grant *grant,
                      struct cal_response *response)
{
    struct cal_team *team = cal_team_of(grant);
    struct cal_error error;
    size_t held = 0;
    if (cal_team_hold(team, CAL_USE_HTTP_CALLS, &held, 1, &error))
        cal_response_fail(response, &error);
    else
        cal_api_call(request, request->path + strlen(API_PATH), grant, response);
    cal_budget_hold(&team->of[CAL_USE_HTTP_CALLS], &held, 0);
}

static void serve_page(const struct cal_http_request *request, const struct cal_grant *grant,
                       struct cal_response *response)
{
    (void)grant;
    const char *name = request->path[1] ? request->path + strlen(PAGE_PATH) : "index.html";
    const struct cal_page_file *file = cal_page_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    if (file->name) {
        *response = (struct cal_response){MHD_HTTP_OK, file->type, {0}};
        cal_buffer_append(&response->body, file->bytes, file->size);
    } else {
        struct cal_error error;
        cal_error_set(&error, CAL_ENOTFOUND, "the page has no such file");
        cal_response_fail(response, &error);
    }
}

static const struct route {
    const char *path;
    bool is_folder;
    unsigned scope; /* 0 for what tells nothing of any run, and so is open to all */
    serve *serve;
} routes[] = {
    {"/", false, 0, serve_page},
    {PAGE_PATH, true, 0, serve_page},
    {"/healthz", false, 0, serve_health},
    {"/readyz", false, 0, serve_readiness},
    {"/metrics", false, CAL_MAY_READ, serve_metrics},
    {API_PATH, true, CAL_MAY_CONNECT, serve_api},
};

static void note_refusal(const struct cal_http_request *request, const struct cal_error *error)
{
    const struct sockaddr *peer =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    cal_metric_add(CAL_METRIC_REFUSED_TOKEN, 1);
    cal_log(CAL_WARN, "refused", "peer", cal_endpoint_of(peer).text, "error", error->message, NULL);
}

struct cal_team *cal_route(const struct cal_http_request *request, struct cal_response *response)
{
    const struct route *route = routes, *end = routes + CAL_COUNT(routes);
    while (route < end &&
           strncmp(request->path, route->path, strlen(route->path) + !route->is_folder) != 0)
        route++;
    const char *method = request->method;
    struct cal_error error;
    struct cal_grant grant = {0};
    if (route == end) {
        cal_error_set(&error, CAL_ENOTFOUND,
                      "there is no such path; try /, /api/runs, /metrics, /healthz or /readyz");
        cal_response_fail(response, &error);
    } else if (strcmp(method, "GET") && strcmp(method, "HEAD") && strcmp(method, "POST")) {
        cal_error_set(&error, CAL_EINVALID, "use GET, HEAD or POST");
        cal_response_fail(response, &error);
        response->status = MHD_HTTP_METHOD_NOT_ALLOWED;
    } else if (route->scope && (check_site(request, &error) ||
                                authenticate(request, route->scope, &grant, &error))) {
        note_refusal(request, &error);
        cal_response_fail(response, &error);
    } else {
        route->serve(request, &grant, response);
    }
    return cal_team_of(&grant);
}
