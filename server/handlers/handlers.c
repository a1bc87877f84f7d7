#include "server/handlers/handlers.h"

static const struct cal_handler handlers[] = {
    {"observe", NULL, cal_write_observe},
    {"declare", NULL, cal_write_declare},
    {"graph", cal_query_graph, cal_write_graph},
    {"delete", NULL, cal_write_delete},
    {"runs", cal_query_runs, NULL},
    {"stats", cal_query_stats, NULL},
    {"solve", cal_query_solve, NULL},
};

int cal_handler_find(struct cal_text name, const struct cal_handler **out, struct cal_error *err)
{
    for (size_t i = 0; i < CAL_COUNT(handlers); i++) {
        if (cal_text_is(name, handlers[i].name)) {
            *out = &handlers[i];
            return 0;
        }
    }
    struct cal_buffer known = {0};
    for (size_t i = 0; i < CAL_COUNT(handlers); i++)
        cal_buffer_printf(&known, "%s%s", i ? ", " : "", handlers[i].name);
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
           code == CAL_ESEQUENCE || code == CAL_ECONFLICT;
}
