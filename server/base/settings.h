/* settings.h: how the daemon is set up. Each setting is a flag and a CALIBRANT_* variable.
 * A new one is a field here, a row in settings.c and a line in docs/operations.md. */
#ifndef CAL_SETTINGS_H
#define CAL_SETTINGS_H

#include "solver/base/error.h"

/* A text without a default is NULL unless it is given. */
struct cal_settings {
    const char *db, *listen, *http;

    const char *tokens, *tls_cert, *tls_key;
    bool external_tls, watch_files, db_is_durable;

    int64_t max_connections, memory_budget_bytes, idle_timeout_ms, auth_timeout_ms;
    int64_t solve_threads, max_queued_solves, max_scratch_bytes, token_share_percent;

    int64_t max_runs, max_bytes, retention_ms, writer_expiry_ms, db_timeout_ms;
};

/* Returns 1 if it has printed the help or the version, and there is nothing more to do. */
int cal_settings_read(struct cal_settings *settings, int argc, char **argv, struct cal_error *err);

/* As a setting spells it. Each gives -1 for anything else. */
int64_t cal_count_of(const char *text);
int64_t cal_size_of(const char *text);

/* After a read that gave 0. */
void cal_settings_fini(struct cal_settings *settings);

#endif
