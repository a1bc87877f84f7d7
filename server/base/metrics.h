/* metrics.h: the daemon's counters and gauges, in Prometheus's text form. Any thread may call
 * these. A new metric is a member here, a row in metrics.c and a line in docs/operations.md. No
 * label comes from a client, so the number of series is bounded. */
#ifndef CAL_METRICS_H
#define CAL_METRICS_H

#include "solver/base/buffer.h"

enum cal_metric {
    CAL_METRIC_START_TIME,
    CAL_METRIC_CONNECTIONS,
    CAL_METRIC_MAX_CONNECTIONS,
    CAL_METRIC_MEMORY_USED,
    CAL_METRIC_MEMORY_BUDGET,
    CAL_METRIC_RESIDENT,
    CAL_METRIC_RECEIVED,
    CAL_METRIC_SENT,
    CAL_METRIC_SOLVES,
    CAL_METRIC_QUEUED_SOLVES,
    CAL_METRIC_REFUSED_CONNECTIONS,
    CAL_METRIC_REFUSED_MEMORY,
    CAL_METRIC_REFUSED_SOLVES,
    CAL_METRIC_REFUSED_TRANSFERS,
    CAL_METRIC_REFUSED_QUOTA,
    CAL_METRIC_REFUSED_TOKEN,
    CAL_METRIC_REFUSED_TLS,
    CAL_METRIC_REFUSED_MESSAGE,
    CAL_METRIC_REFUSED_TIMEOUT,
    CAL_METRIC_RELOAD_FAILING,
    CAL_METRIC_CERTIFICATE_EXPIRY,
    CAL_METRIC_COMMITS,
    CAL_METRIC_COMMIT_FAILURES,
    CAL_METRIC_WRITES_FAILING,
    CAL_METRIC_DATABASE_BYTES,
    CAL_METRIC_LOG_BYTES,
    CAL_METRIC_DATABASE_UP,
    CAL_METRIC_DATABASE_REPLICATED,
    CAL_N_METRICS
};

void cal_metric_add(enum cal_metric metric, int64_t amount);
void cal_metric_set(enum cal_metric metric, int64_t value);

void cal_metrics_write(struct cal_buffer *out);

/* Writes the lines that stand before a family of series. */
void cal_metrics_describe(struct cal_buffer *out, const char *series, const char *type,
                          const char *help);

#endif
