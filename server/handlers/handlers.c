#include "server/handlers/handlers.h"

const struct cal_handler cal_handlers[] = {
    {"observe", CAL_MAY_WRITE, NULL, cal_write_observe, CAL_GROWS},
    {"declare", CAL_MAY_WRITE, NULL, cal_write_declare, CAL_NO_RUN},
    {"graph", CAL_MAY_WRITE, cal_query_graph, cal_write_graph, CAL_GROWS},
    {"delete", CAL_MAY_ADMIN, NULL, cal_write_delete, 0},
    {"owner", CAL_MAY_ADMIN, NULL, cal_write_owner, 0},
    {"auth", 0, NULL, NULL, CAL_NO_RUN},
    {"ping", CAL_MAY_CONNECT, cal_query_ping, NULL, CAL_NO_RUN},
    {"runs", CAL_MAY_READ, cal_query_runs, NULL, CAL_NO_RUN},
    {"attempts", CAL_MAY_READ, cal_query_attempts, NULL, 0},
    {"join", CAL_MAY_WRITE, cal_query_join, NULL, 0},
    {"stats", CAL_MAY_READ, cal_query_stats, NULL, 0},
    {"history", CAL_MAY_READ, cal_query_history, NULL, 0},
    {"solve", CAL_MAY_READ, cal_query_solve, NULL, CAL_SLOW | CAL_SHARES},
    {"explain", CAL_MAY_READ, cal_query_explain, NULL, CAL_SLOW | CAL_SHARES},
    {"diff", CAL_MAY_READ, cal_query_diff, NULL, CAL_SLOW | CAL_NO_RUN},
    {"save", CAL_MAY_WRITE, cal_query_save, cal_write_save, CAL_SLOW | CAL_GROWS},
    {"solution", CAL_MAY_READ, cal_query_solution, NULL, 0},
    {"solutions", CAL_MAY_READ, cal_query_solutions, NULL, 0},
    {"delete_solution", CAL_MAY_ADMIN, NULL, cal_write_delete_solution, 0},
    {"export", CAL_MAY_READ, cal_query_export, NULL, CAL_SLOW | CAL_RPC_ONLY},
    {"import", CAL_MAY_WRITE, cal_query_import, cal_write_import, CAL_SLOW | CAL_GROWS},
    {"backup", CAL_MAY_ADMIN, cal_query_backup, NULL, CAL_SLOW | CAL_RPC_ONLY},
};

const size_t cal_n_handlers = CAL_COUNT(cal_handlers);
_Static_assert(CAL_COUNT(cal_handlers) <= CAL_MAX_HANDLERS, "the metrics need a slot for each");

int cal_handler_permit(const struct cal_handler *handler, const struct cal_call *call,
                       struct cal_error *err)
{
    const struct cal_grant *grant = call->grant;
    if (!(grant->scopes & handler->scope))
        return CAL_FAIL(err, CAL_EDENIED, "token \"%s\" lacks the %s scope, which %s needs",
                        grant->name,
                        handler->scope == CAL_MAY_READ    ? "read"
                        : handler->scope == CAL_MAY_WRITE ? "write"
                                                          : "admin",
                        handler->name);
    if (!*grant->prefix || (handler->traits & CAL_NO_RUN))
        return 0;
    /* Every handler refuses a key that is given twice, so it cannot see another run than this. */
    const msgpack_object *value = cal_map_find(call->params, "run");
    struct cal_text run;
    if (value && !cal_read_text(value, &run, NULL) && cal_grant_covers(grant, run))
        return 0;
    return CAL_FAIL(err, CAL_EDENIED,
                    "token \"%s\" reaches only runs whose names start with \"%s\"", grant->name,
                    grant->prefix);
}

int cal_handler_find(struct cal_text name, const struct cal_handler **out, struct cal_error *err)
{
    for (size_t i = 0; i < cal_n_handlers; i++) {
        if (cal_text_is(name, cal_handlers[i].name)) {
            *out = &cal_handlers[i];
            return 0;
        }
    }
    struct cal_buffer known = {0};
    for (size_t i = 0; i < cal_n_handlers; i++)
        cal_buffer_printf(&known, "%s%s", i ? ", " : "", cal_handlers[i].name);
    int rc = cal_buffer_string(&known)
                 ? CAL_FAIL(err, CAL_ENOTFOUND, "unknown method \"%.*s\"; the methods are %s",
                            CAL_TEXT_ARG(name), known.bytes)
                 : CAL_FAIL_NOMEM(err);
    cal_buffer_fini(&known);
    return rc;
}

bool cal_is_refusal(int code)
{
    return code == CAL_EINVALID || code == CAL_ENOTFOUND || code == CAL_ELIMIT ||
           code == CAL_ESEQUENCE || code == CAL_ECONFLICT || code == CAL_EDENIED || code == CAL_EIO;
}
