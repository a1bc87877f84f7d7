/* error.h: filling in a `cal_error` where a fault is found, and adding places on the way up. */
#ifndef CAL_ERROR_H
#define CAL_ERROR_H

#include "solver/base/public.h"

#define CAL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

void cal_error_set(struct cal_error *err, int code, const char *format, ...) CAL_PRINTF(3);

/* Puts "<place>: " before the message. */
void cal_error_prefix(struct cal_error *err, const char *format, ...) CAL_PRINTF(2);

/* Each gives `code`, for `return`. They are macros so that analysers see that value. */
#define CAL_FAIL(err, code, ...) (cal_error_set(err, code, __VA_ARGS__), (code))
#define CAL_FAIL_AT(err, code, ...) (cal_error_prefix(err, __VA_ARGS__), (code))
#define CAL_FAIL_NOMEM(err) CAL_FAIL(err, CAL_ENOMEM, "out of memory")

#endif
