#include "server/handlers/usage.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "proto/rpc.h"
#include "server/base/metrics.h"

static const uint64_t bounds_us[] = {250,    1000,    2500,    10000,    25000,   100000,
                                     250000, 1000000, 2500000, 10000000, 60000000};

enum { N_BUCKETS = CAL_COUNT(bounds_us) + 1, MOST_CODES = 32 };

static struct method {
    _Atomic uint64_t by_code[MOST_CODES], by_bucket[N_BUCKETS], total_us;
} methods[CAL_MAX_HANDLERS];

void cal_usage_count(const struct cal_handler *handler, int code, uint64_t took_ns)
{
    struct method *method = &methods[handler - cal_handlers];
    size_t bucket = 0;
    while (bucket < N_BUCKETS - 1 && took_ns / 1000 > bounds_us[bucket])
        bucket++;
    method->by_code[-code]++;
    method->by_bucket[bucket]++;
    method->total_us += took_ns / 1000;
}

static void write_counts(struct cal_buffer *out, const char *name, const struct method *method)
{
    for (int code = 0; code < MOST_CODES; code++)
        if (code == 0 || method->by_code[code])
            cal_buffer_printf(out,
                              "calibrant_requests_total{method=\"%s\",code=\"%s\"} %" PRIu64 "\n",
                              name, code ? cal_code_name(-code) : "ok", method->by_code[code]);
}

static void write_times(struct cal_buffer *out, const char *name, const struct method *method)
{
    uint64_t n = 0;
    for (size_t i = 0; i < N_BUCKETS; i++) {
        n += method->by_bucket[i];
        cal_buffer_printf(out, "calibrant_request_seconds_bucket{method=\"%s\",le=\"", name);
        if (i < N_BUCKETS - 1)
            cal_buffer_printf(out, "%g\"} %" PRIu64 "\n", (double)bounds_us[i] / 1e6, n);
        else
            cal_buffer_printf(out, "+Inf\"} %" PRIu64 "\n", n);
    }
    cal_buffer_printf(out, "calibrant_request_seconds_sum{method=\"%s\"} %.6f\n", name,
                      (double)method->total_us / 1e6);
    cal_buffer_printf(out, "calibrant_request_seconds_count{method=\"%s\"} %" PRIu64 "\n", name, n);
}

void cal_usage_write(struct cal_buffer *out)
{
    cal_metrics_describe(out, "requests_total", "counter",
                         "Requests that were answered, by RPC or HTTP.");
    for (size_t i = 0; i < cal_n_handlers; i++)
        write_counts(out, cal_handlers[i].name, &methods[i]);
    cal_metrics_describe(out, "request_seconds", "histogram",
                         "From a request's arrival to its reply.");
    for (size_t i = 0; i < cal_n_handlers; i++)
        write_times(out, cal_handlers[i].name, &methods[i]);
}
