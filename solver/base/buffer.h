/* buffer.h: bytes that grow at the end. A zeroed buffer is empty.
 * A failed allocation is remembered, so a writer appends freely and checks once at the end. */
#ifndef CAL_BUFFER_H
#define CAL_BUFFER_H

#include "solver/base/error.h"
#include "solver/base/text.h"

struct cal_buffer {
    char *bytes; /* from malloc; NULL until the first append */
    size_t size, capacity;
    bool failed;
};

void cal_buffer_fini(struct cal_buffer *buffer);

/* Adds `size` unset bytes and returns them, or NULL if the buffer has failed. */
void *cal_buffer_extend(struct cal_buffer *buffer, size_t size);

/* Inline, as most appends are of a few bytes. */
static inline void cal_buffer_append(struct cal_buffer *buffer, const void *bytes, size_t size)
{
    if (buffer->size + size < buffer->capacity && !buffer->failed)
        buffer->size += size;
    else if (!cal_buffer_extend(buffer, size))
        return;
    if (size)
        memcpy(buffer->bytes + buffer->size - size, bytes, size);
}

static inline void cal_buffer_puts(struct cal_buffer *buffer, const char *string)
{
    cal_buffer_append(buffer, string, strlen(string));
}

void cal_buffer_printf(struct cal_buffer *buffer, const char *format, ...) CAL_PRINTF(2);

/* Removes the first `size` bytes. */
void cal_buffer_consume(struct cal_buffer *buffer, size_t size);

/* Returns 0, or CAL_ENOMEM if any append failed. */
int cal_buffer_check(const struct cal_buffer *buffer, struct cal_error *err);

/* The contents with a closing NUL, still owned by the buffer, or NULL if it has failed. */
char *cal_buffer_string(struct cal_buffer *buffer);

static inline struct cal_text cal_buffer_text(const struct cal_buffer *buffer)
{
    return (struct cal_text){buffer->bytes, buffer->size};
}

#endif
