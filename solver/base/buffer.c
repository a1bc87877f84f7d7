#include "solver/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "solver/base/array.h"

enum { LEAST_CAPACITY = 128 };

void cal_buffer_fini(struct cal_buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct cal_buffer){0};
}

void *cal_buffer_extend(struct cal_buffer *buffer, size_t size)
{
    /* The spare byte is for a closing NUL. */
    size_t needed = CAL_MAX(buffer->size + size + 1, (size_t)LEAST_CAPACITY);
    if (buffer->failed || !CAL_RESERVE(buffer->bytes, buffer->capacity, needed)) {
        buffer->failed = true;
        return NULL;
    }
    buffer->size += size;
    return buffer->bytes + buffer->size - size;
}

void cal_buffer_printf(struct cal_buffer *buffer, const char *format, ...)
{
    char small[256];
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(small, sizeof small, format, args);
    va_end(args);
    char *room = cal_buffer_extend(buffer, size);
    if (room && size < sizeof small) {
        memcpy(room, small, size);
    } else if (room) {
        va_start(args, format);
        (void)vsnprintf(room, size + 1, format, args);
        va_end(args);
    }
}

void cal_buffer_consume(struct cal_buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

int cal_buffer_check(const struct cal_buffer *buffer, struct cal_error *err)
{
    return buffer->failed ? CAL_FAIL_NOMEM(err) : 0;
}

char *cal_buffer_string(struct cal_buffer *buffer)
{
    char *end = cal_buffer_extend(buffer, 0);
    if (!end)
        return NULL;
    *end = '\0';
    return buffer->bytes;
}
