#include "server/base/metrics.h"

#include <inttypes.h>
#include <stdatomic.h>

/* A name that ends in _total is a counter, and any other a gauge. A row without help belongs to
 * the family of the row before it. */
static const struct {
    const char *series, *help;
} table[CAL_N_METRICS] = {
    [CAL_METRIC_START_TIME] = {"start_time_seconds", "When the daemon started."},
    [CAL_METRIC_CONNECTIONS] = {"connections", "Open RPC connections."},
    [CAL_METRIC_MAX_CONNECTIONS] = {"max_connections", "The limit on RPC connections."},
    [CAL_METRIC_MEMORY_USED] = {"memory_used_bytes", "What is in use of the budget."},
    [CAL_METRIC_MEMORY_BUDGET] = {"memory_budget_bytes", "The memory budget."},
    [CAL_METRIC_RESIDENT] = {"resident_memory_bytes", "Resident memory of the process."},
    [CAL_METRIC_RECEIVED] = {"received_bytes_total", "Bytes of RPC requests."},
    [CAL_METRIC_SENT] = {"sent_bytes_total", "Bytes of RPC replies."},
    [CAL_METRIC_SOLVES] = {"solves_total", "Solves that were computed, and not recalled."},
    [CAL_METRIC_QUEUED_SOLVES] = {"queued_solves", "Solves that run or wait for a thread."},
    [CAL_METRIC_REFUSED_CONNECTIONS] = {"refusals_total{reason=\"connections\"}",
                                        "Connections and requests that were turned away."},
    [CAL_METRIC_REFUSED_MEMORY] = {"refusals_total{reason=\"memory\"}", NULL},
    [CAL_METRIC_REFUSED_SOLVES] = {"refusals_total{reason=\"solves\"}", NULL},
    [CAL_METRIC_REFUSED_TRANSFERS] = {"refusals_total{reason=\"transfers\"}", NULL},
    [CAL_METRIC_REFUSED_QUOTA] = {"refusals_total{reason=\"quota\"}", NULL},
    [CAL_METRIC_REFUSED_TOKEN] = {"refusals_total{reason=\"token\"}", NULL},
    [CAL_METRIC_REFUSED_TLS] = {"refusals_total{reason=\"tls\"}", NULL},
    [CAL_METRIC_REFUSED_MESSAGE] = {"refusals_total{reason=\"message\"}", NULL},
    [CAL_METRIC_REFUSED_TIMEOUT] = {"refusals_total{reason=\"timeout\"}", NULL},
    [CAL_METRIC_RELOAD_FAILING] = {"reload_failing", "1 if the last reload failed."},
    [CAL_METRIC_CERTIFICATE_EXPIRY] = {"certificate_expiry_timestamp_seconds",
                                       "When the certificate expires; 0 without one."},
    [CAL_METRIC_COMMITS] = {"commits_total", "Groups of writes that were committed."},
    [CAL_METRIC_COMMIT_FAILURES] = {"commit_failures_total", "Groups of writes that failed."},
    [CAL_METRIC_WRITES_FAILING] = {"writes_failing",
                                   "1 from a failed commit until a write is stored."},
    [CAL_METRIC_DATABASE_BYTES] = {"database_bytes", "The size of the SQLite file."},
    [CAL_METRIC_LOG_BYTES] = {"database_log_bytes", "The size of its write-ahead log."},
    [CAL_METRIC_DATABASE_UP] = {"database_up", "1 if the database answers."},
    [CAL_METRIC_DATABASE_REPLICATED] = {"database_replicated",
                                        "1 if commits wait for a PostgreSQL standby."},
};

static _Atomic int64_t values[CAL_N_METRICS];

void cal_metric_add(enum cal_metric metric, int64_t amount)
{
    values[metric] += amount;
}

void cal_metric_set(enum cal_metric metric, int64_t value)
{
    values[metric] = value;
}

void cal_metrics_describe(struct cal_buffer *out, const char *series, const char *type,
                          const char *help)
{
    int size = (int)strcspn(series, "{");
    cal_buffer_printf(out, "# HELP calibrant_%.*s %s\n# TYPE calibrant_%.*s %s\n", size, series,
                      help, size, series, type);
}

void cal_metrics_write(struct cal_buffer *out)
{
    cal_metrics_describe(out, "build_info", "gauge", "The daemon's version.");
    cal_buffer_printf(out, "calibrant_build_info{version=\"%s\"} 1\n", cal_version());
    for (size_t i = 0; i < CAL_N_METRICS; i++) {
        const char *series = table[i].series;
        if (table[i].help)
            cal_metrics_describe(out, series, strstr(series, "_total") ? "counter" : "gauge",
                                 table[i].help);
        cal_buffer_printf(out, "calibrant_%s %" PRId64 "\n", series, values[i]);
    }
}
