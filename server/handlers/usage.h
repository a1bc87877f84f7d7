/* usage.h: the metrics of each method: its answers, and their times. Any thread may call these. */
#ifndef CAL_USAGE_H
#define CAL_USAGE_H

#include "server/handlers/handlers.h"

/* Counts a request that was answered with `code`. */
void cal_usage_count(const struct cal_handler *handler, int code, uint64_t took_ns);

/* Appends Prometheus's text form. */
void cal_usage_write(struct cal_buffer *out);

#endif
