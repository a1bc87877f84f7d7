#include "server/daemon.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <time.h>

#include "proto/secret.h"
#include "server/access/watch.h"
#include "server/base/log.h"
#include "server/base/metrics.h"
#include "server/http/http.h"
#include "server/net/connection.h"
#include "server/net/listener.h"

enum {
    DRAIN_MS = 5000, /* how long a client that does not read its replies can delay the end */
    TICK_MS = 250,
    WATCH_MS = 1000,
    DRAIN_TICK_MS = 2,
    ACCEPTS_A_TURN = 256,
    /* The descriptors that are not clients': HTTP, the database, the loop. */
    OTHER_FILES =
        CAL_SPARE_CONNECTIONS + CAL_HTTP_CONNECTIONS + CAL_MAX_TRANSFERS + CAL_SPARE_TRANSFERS + 64,
    FILES_A_THREAD = 3,
};

static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};

struct daemon {
    struct cal_service service;
    struct cal_certificate certificate;
    struct cal_listener rpc_listener, http_listener;
    struct cal_connections connections;
    struct cal_http *http;
    uv_loop_t loop;
    uv_poll_t accepting;
    uv_signal_t signals[CAL_COUNT(signal_numbers)];
    uv_timer_t tick;
    uv_work_t closing_http;
    uint64_t drain_end_ms, drain_tick_ms;
    uv_timer_t watch_timer;
    struct cal_watch watch;
    const char *watched[3];
};

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct daemon *daemon = poll->loop->data;
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        int fd = accept4(daemon->rpc_listener.fd, (struct sockaddr *)&peer, &size,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            /* Asking again at once would spin. The next tick does. */
            cal_log(CAL_WARN, "cannot accept", "error", strerror(errno), NULL);
            uv_poll_stop(poll);
        }
        if (fd < 0)
            return;
        cal_connections_add(&daemon->connections, fd,
                            cal_endpoint_of((struct sockaddr *)&peer).text);
    }
}

static void close_http(uv_work_t *work)
{
    cal_http_close(work->data);
}

static void finish(uv_work_t *work, int status)
{
    (void)status;
    struct daemon *daemon = work->loop->data;
    if (daemon->service.workers)
        cal_workers_close(daemon->service.workers);
    for (size_t i = 0; i < CAL_COUNT(daemon->signals); i++)
        uv_unref((uv_handle_t *)&daemon->signals[i]);
}

static void finish_if_drained(struct daemon *daemon)
{
    /* The time that our own work takes is not the clients'. */
    uint64_t now_ms = uv_now(&daemon->loop);
    bool is_busy = daemon->service.workers && cal_workers_are_busy(daemon->service.workers);
    if (is_busy)
        daemon->drain_end_ms += now_ms - daemon->drain_tick_ms;
    daemon->drain_tick_ms = now_ms;
    bool overdue = now_ms >= daemon->drain_end_ms;
    if (overdue)
        cal_connections_close(&daemon->connections);
    if (daemon->connections.list ||
        (!overdue && (is_busy || (daemon->http && cal_http_is_answering(daemon->http)))))
        return;
    uv_close((uv_handle_t *)&daemon->tick, NULL);
    /* Off the loop, which must still hand back the tasks that HTTP's threads wait for. */
    daemon->closing_http.data = daemon->http;
    uv_queue_work(&daemon->loop, &daemon->closing_http, close_http, finish);
}

static void on_tick(uv_timer_t *timer)
{
    struct daemon *daemon = timer->loop->data;
    daemon->service.last_tick_ns = uv_hrtime();
    if (daemon->service.draining) {
        finish_if_drained(daemon);
        return;
    }
    cal_connections_tick(&daemon->connections);
    if (daemon->http)
        cal_http_tick(daemon->http);
    if (!uv_is_active((uv_handle_t *)&daemon->accepting))
        uv_poll_start(&daemon->accepting, UV_READABLE, on_connection);
    sd_notify(0, "WATCHDOG=1");
}

static void drain(struct daemon *daemon)
{
    daemon->service.draining = true;
    uv_close((uv_handle_t *)&daemon->watch_timer, NULL);
    daemon->drain_tick_ms = uv_now(&daemon->loop);
    daemon->drain_end_ms = daemon->drain_tick_ms + DRAIN_MS;
    if (daemon->accepting.loop)
        uv_close((uv_handle_t *)&daemon->accepting, NULL);
    cal_listener_close(&daemon->rpc_listener);
    if (daemon->service.workers)
        cal_workers_shed_solves(daemon->service.workers);
    cal_connections_drain(&daemon->connections);
    uv_timer_start(&daemon->tick, on_tick, 0, DRAIN_TICK_MS);
}

static int load_tokens(struct daemon *daemon, struct cal_error *err)
{
    const char *path = daemon->service.settings->tokens;
    if (!path)
        return 0;
    struct cal_buffer file = {0};
    int rc = cal_secret_read(path, &file, err);
    if (!rc)
        rc = cal_tokens_load(&daemon->service.tokens, cal_buffer_text(&file), err);
    cal_buffer_fini(&file);
    if (rc)
        return CAL_FAIL_AT(err, rc, "--tokens %s", path);
    /* One team, as on a user's own daemon, has nobody to leave room for. */
    bool is_alone = cal_tokens_have_one_name(&daemon->service.tokens);
    cal_share_set(is_alone ? 100 : (unsigned)daemon->service.settings->token_share_percent);
    return 0;
}

static int load_certificate(struct daemon *daemon, struct cal_error *err)
{
    const struct cal_settings *settings = daemon->service.settings;
    if (!settings->tls_cert != !settings->tls_key)
        return CAL_FAIL(err, CAL_EINVALID, "give both --tls-cert and --tls-key, or neither");
    if (!settings->tls_cert)
        return 0;
    struct cal_certificate fresh;
    int rc = cal_certificate_load(&fresh, settings->tls_cert, settings->tls_key, err);
    if (!rc && daemon->http &&
        !cal_text_equal(cal_buffer_text(&fresh.chain), cal_buffer_text(&daemon->certificate.chain)))
        rc = cal_http_renew(daemon->http, &fresh, err);
    cal_certificate_fini(rc ? &fresh : &daemon->certificate);
    if (rc)
        return rc;
    daemon->certificate = fresh;
    daemon->connections.tls = fresh.context;
    cal_metric_set(CAL_METRIC_CERTIFICATE_EXPIRY, fresh.expiry);
    return 0;
}

/* Each goes on as it was if its file is bad, so a broken certificate delays no revocation. */
static void reload(struct daemon *daemon)
{
    struct cal_error tokens = {0}, certificate = {0};
    cal_watch_reset(&daemon->watch, daemon->watched, CAL_COUNT(daemon->watched));
    bool failed = load_tokens(daemon, &tokens) != 0;
    failed |= load_certificate(daemon, &certificate) != 0;
    cal_metric_set(CAL_METRIC_RELOAD_FAILING, failed);
    cal_log(failed ? CAL_ERROR : CAL_INFO, failed ? "cannot reload" : "reloaded", "tokens",
            tokens.code ? tokens.message : NULL, "certificate",
            certificate.code ? certificate.message : NULL, NULL);
}

static void on_watch(uv_timer_t *timer)
{
    struct daemon *daemon = timer->loop->data;
    if (cal_watch_is_due(&daemon->watch, daemon->watched, CAL_COUNT(daemon->watched)))
        reload(daemon);
}

static void watch_files(struct daemon *daemon, const struct cal_settings *settings)
{
    daemon->watched[0] = settings->tokens;
    daemon->watched[1] = settings->tls_cert;
    daemon->watched[2] = settings->tls_key;
    cal_watch_reset(&daemon->watch, daemon->watched, CAL_COUNT(daemon->watched));
    uv_timer_start(&daemon->watch_timer, on_watch, WATCH_MS, WATCH_MS);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->loop->data;
    if (daemon->service.draining)
        return;
    if (number == SIGHUP) {
        reload(daemon);
        return;
    }
    sd_notify(0, "STOPPING=1");
    cal_log(CAL_INFO, "stopping", "connections", CAL_DIGITS(daemon->connections.n), NULL);
    drain(daemon);
}

/* Clients must never use up the descriptors that the database needs. */
static size_t allow_connections(const struct cal_settings *settings)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        files.rlim_cur = files.rlim_max;
    size_t wanted = (size_t)settings->max_connections;
    size_t others = OTHER_FILES + FILES_A_THREAD * (size_t)settings->solve_threads;
    size_t most = CAL_MIN(wanted, files.rlim_cur - CAL_MIN(others, files.rlim_cur / 8 * 7));
    if (most < wanted)
        cal_log(CAL_WARN, "too few file descriptors", "max_connections", CAL_DIGITS(most), "remedy",
                "raise the hard limit (ulimit -Hn, or LimitNOFILE), or lower --max-connections",
                NULL);
    return most;
}

static int open_listeners(struct daemon *daemon, struct cal_error *err)
{
    const struct cal_settings *settings = daemon->service.settings;
    bool is_safe = settings->tokens && (settings->tls_cert || settings->external_tls);
    int rc = cal_listener_open(&daemon->rpc_listener, settings->listen, is_safe, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "--listen");
    const char *http = settings->http;
    if (http && strcmp(http, "off") == 0)
        return 0;
    rc = cal_listener_open(&daemon->http_listener, http ? http : "127.0.0.1:7342", is_safe, err);
    /* So that a second daemon needs only another --listen. */
    if (!http && rc == CAL_ECONFLICT)
        rc = cal_listener_open(&daemon->http_listener, "127.0.0.1:0", is_safe, err);
    return rc ? CAL_FAIL_AT(err, rc, "--http") : 0;
}

static void announce(const struct daemon *daemon)
{
    const char *rpc = daemon->rpc_listener.bound.text, *http = daemon->http_listener.bound.text;
    bool has_tls = daemon->certificate.context;
    printf("listening on %s\n", rpc);
    if (daemon->http)
        printf("serving %s://%s\n", has_tls ? "https" : "http", http);
    (void)fflush(stdout);
    cal_log(CAL_INFO, "started", "version", cal_version(), "listen", rpc, "http",
            daemon->http ? http : "off", "tls", has_tls ? "on" : "off", "tokens",
            CAL_DIGITS(daemon->service.tokens.n), NULL);
    sd_notify(0, "READY=1");
}

static int start(struct daemon *daemon, struct cal_error *err)
{
    struct cal_service *service = &daemon->service;
    daemon->connections.most = allow_connections(service->settings);
    cal_metric_set(CAL_METRIC_START_TIME, time(NULL));
    cal_metric_set(CAL_METRIC_MAX_CONNECTIONS, (int64_t)daemon->connections.most);
    cal_metric_set(CAL_METRIC_MEMORY_BUDGET, service->settings->memory_budget_bytes);
    cal_everyone.of[CAL_USE_CONNECTIONS].limit = daemon->connections.most;
    if (service->settings->watch_files)
        watch_files(daemon, service->settings);
    int rc = load_tokens(daemon, err);
    if (rc || (rc = load_certificate(daemon, err)) || (rc = open_listeners(daemon, err)) ||
        (rc = cal_workers_open(&daemon->loop, service->settings, &service->workers, err)))
        return rc;
    if (uv_poll_init_socket(&daemon->loop, &daemon->accepting, daemon->rpc_listener.fd) != 0)
        return CAL_FAIL_NOMEM(err);
    service->last_tick_ns = uv_hrtime();
    if (daemon->http_listener.fd >= 0 &&
        (rc = cal_http_open(service, daemon->http_listener.fd, &daemon->certificate, &daemon->http,
                            err)))
        return rc;
    uv_timer_start(&daemon->tick, on_tick, 0, TICK_MS);
    announce(daemon);
    return 0;
}

int cal_daemon_run(const struct cal_settings *settings, struct cal_error *err)
{
    /* The loop catches signals until the process ends, so that a second one cannot kill it. */
    static struct daemon only;
    struct daemon *daemon = &only;
    if (uv_loop_init(&daemon->loop) != 0)
        return CAL_FAIL_NOMEM(err);
    daemon->loop.data = daemon;
    daemon->service.settings = settings;
    daemon->service.tokens = CAL_TOKENS_INIT;
    daemon->connections.service = &daemon->service;
    daemon->connections.loop = &daemon->loop;
    daemon->rpc_listener.fd = daemon->http_listener.fd = -1;
    uv_timer_init(&daemon->loop, &daemon->connections.next_turn);
    daemon->connections.next_turn.data = &daemon->connections;
    uv_timer_init(&daemon->loop, &daemon->tick);
    uv_timer_init(&daemon->loop, &daemon->watch_timer);
    for (size_t i = 0; i < CAL_COUNT(signal_numbers); i++) {
        uv_signal_init(&daemon->loop, &daemon->signals[i]);
        uv_signal_start(&daemon->signals[i], on_signal, signal_numbers[i]);
    }
    int rc = start(daemon, err);
    if (rc)
        drain(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    cal_listener_close(&daemon->http_listener);
    cal_certificate_fini(&daemon->certificate);
    cal_tokens_fini(&daemon->service.tokens);
    if (!rc)
        cal_log(CAL_INFO, "stopped", NULL);
    return rc;
}
