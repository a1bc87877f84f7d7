#include "solver/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Ends an overlong message with an ellipsis, between two characters so that it stays UTF-8. */
static void mark_cut(struct cal_error *err)
{
    size_t end = sizeof err->message - sizeof "...";
    while (end > 0 && (err->message[end] & 0xC0) == 0x80)
        end--;
    memcpy(err->message + end, "...", sizeof "...");
}

void cal_error_set(struct cal_error *err, int code, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    int size = vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->code = code;
    if (size >= (int)sizeof err->message)
        mark_cut(err);
}

void cal_error_prefix(struct cal_error *err, const char *format, ...)
{
    if (!err)
        return;
    const struct cal_error cause = *err;
    char place[sizeof err->message];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(place, sizeof place, format, args);
    va_end(args);
    cal_error_set(err, cause.code, "%s: %s", place, cause.message);
}
