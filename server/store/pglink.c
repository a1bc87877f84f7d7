#include "server/store/pglink.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>

/* libpq's messages run over several lines. */
static int fail_with(const char *message, int code, struct cal_error *err)
{
    char line[1024];
    size_t n = 0;
    for (const char *c = message; *c && n + 1 < sizeof line; c++) {
        bool is_space = isspace((unsigned char)*c);
        if (!is_space || (c[1] && !isspace((unsigned char)c[1])))
            line[n++] = is_space ? ' ' : *c;
    }
    return CAL_FAIL(err, code, "PostgreSQL: %.*s", (int)n, line);
}

static int check(struct cal_pglink *link, bool passed, struct cal_error *err)
{
    return passed ? 0 : fail_with(PQerrorMessage(link->connection), CAL_EUNAVAILABLE, err);
}

/* A slip in a URL puts all or part of the password in another field, which messages quote. */
static bool may_hold_password(const char *key, const char *value)
{
    if (!strcmp(key, "port"))
        return value[strspn(value, "0123456789,")];
    if (!strcmp(key, "host") || !strcmp(key, "dbname"))
        return strchr(value, '@') || strcasestr(value, "password=");
    return !strcmp(key, "user") && strcasestr(value, "password=");
}

int cal_pglink_check_url(const char *url, struct cal_error *err)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool is_sound = options;
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        is_sound &= !option->val || !may_hold_password(option->keyword, option->val);
    PQconninfoFree(options);
    if (!is_sound)
        return CAL_FAIL(err, CAL_EINVALID,
                        "--db is not postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE; "
                        "in a password, write @ as %%40, / as %%2F and %% as %%25");
    return 0;
}

/* A COMMIT whose wait for the standby is cancelled reports success, with only a warning. */
static void note_warning(void *link, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    if (severity && strcmp(severity, "WARNING") == 0)
        ((struct cal_pglink *)link)->warned = true;
}

int cal_pglink_open(struct cal_pglink *link, const char *url, struct cal_error *err)
{
    /* The URL overrides what stands before it, and not what follows. */
    const char *const keys[] = {
        "connect_timeout",      "keepalives_idle",           "keepalives_interval",
        "keepalives_count",     "fallback_application_name", "dbname",
        "target_session_attrs", "client_encoding",           NULL};
    const char *const values[] = {"2", "5",          "2",    "3", "calibrantd",
                                  url, "read-write", "UTF8", NULL};
    *link =
        (struct cal_pglink){PQconnectdbParams(keys, values, true), link->timeout_ms, 0, 0, false};
    if (!link->connection)
        return CAL_FAIL_NOMEM(err);
    PQsetNoticeReceiver(link->connection, note_warning, link);
    return check(link,
                 PQstatus(link->connection) == CONNECTION_OK &&
                     PQsetnonblocking(link->connection, true) == 0 &&
                     PQenterPipelineMode(link->connection),
                 err);
}

void cal_pglink_close(struct cal_pglink *link)
{
    PQfinish(link->connection);
    link->connection = NULL;
}

bool cal_pglink_is_alive(struct cal_pglink *link)
{
    struct pollfd socket = {PQsocket(link->connection), POLLIN, 0};
    /* The database has nothing to say to an idle link but goodbye. */
    return PQstatus(link->connection) == CONNECTION_OK && poll(&socket, 1, 0) == 0;
}

int cal_pglink_queue_sql(struct cal_pglink *link, const char *sql, struct cal_error *err)
{
    link->n_queued++;
    return check(link, PQsendQueryParams(link->connection, sql, 0, NULL, NULL, NULL, NULL, 1), err);
}

int cal_pglink_queue_prepare(struct cal_pglink *link, const char *name, const char *sql,
                             struct cal_error *err)
{
    link->n_queued++;
    return check(link, PQsendPrepare(link->connection, name, sql, 0, NULL), err);
}

int cal_pglink_queue(struct cal_pglink *link, const char *name, const struct cal_text *params,
                     int n, struct cal_error *err)
{
    const char *values[CAL_PG_MOST_PARAMS];
    int sizes[CAL_PG_MOST_PARAMS], binary[CAL_PG_MOST_PARAMS];
    for (int i = 0; i < n; i++) {
        values[i] = params[i].size ? params[i].bytes : "";
        sizes[i] = (int)params[i].size;
        binary[i] = 1;
        link->queued_bytes += params[i].size;
    }
    link->n_queued++;
    return check(link, PQsendQueryPrepared(link->connection, name, n, values, sizes, binary, 1),
                 err);
}

/* statement_timeout does not end a wait for the standby, so the deadline has to be ours. */
static int await_result(struct cal_pglink *link, struct cal_error *err)
{
    PGconn *connection = link->connection;
    while (PQisBusy(connection)) {
        int unsent = PQflush(connection);
        if (unsent < 0)
            return check(link, false, err);
        /* Sending may have read the result already. */
        if (!PQisBusy(connection))
            break;
        struct pollfd socket = {PQsocket(connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        if (poll(&socket, 1, link->timeout_ms) == 0)
            return CAL_FAIL(err, CAL_EUNAVAILABLE,
                            "PostgreSQL has not answered in %d ms: it may be cut off, or waiting "
                            "for a standby",
                            link->timeout_ms);
        if (!PQconsumeInput(connection))
            return check(link, false, err);
    }
    return check(link, PQstatus(connection) == CONNECTION_OK, err);
}

static int take_result(struct cal_pglink *link, const PGresult *result, cal_pgrow_taker *take,
                       void *context, struct cal_error *err)
{
    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE) {
        const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE),
                   *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
        bool is_damage = state && (!strcmp(state, "XX001") || !strcmp(state, "XX002"));
        return fail_with(message ? message : PQerrorMessage(link->connection),
                         is_damage ? CAL_EIO : CAL_EUNAVAILABLE, err);
    }
    for (int row = 0; take && row < PQntuples(result); row++)
        take(context, result, row);
    return 0;
}

int cal_pglink_run(struct cal_pglink *link, cal_pgrow_taker *take, void *context,
                   struct cal_error *err)
{
    link->n_queued = link->queued_bytes = 0;
    int rc = check(link, PQpipelineSync(link->connection), err);
    for (bool done = false; !rc && !done && !(rc = await_result(link, err));) {
        PGresult *result = PQgetResult(link->connection); /* NULL between statements */
        done = result && PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        rc = result ? take_result(link, result, take, context, err) : 0;
        PQclear(result);
    }
    if (!rc && link->warned)
        return CAL_FAIL(err, CAL_EUNAVAILABLE,
                        "PostgreSQL gave a warning, so no standby may have this commit; its log "
                        "has the cause");
    return rc;
}

struct cal_text cal_pgrow_text(const PGresult *rows, int row, int column)
{
    return (struct cal_text){PQgetvalue(rows, row, column), (size_t)PQgetlength(rows, row, column)};
}

int64_t cal_pgrow_int(const PGresult *rows, int row, int column)
{
    uint64_t number = 0;
    if (PQgetlength(rows, row, column) == sizeof number)
        memcpy(&number, PQgetvalue(rows, row, column), sizeof number);
    return (int64_t)be64toh(number);
}
