#include "client/cli/print.h"

#include <utf8proc.h>

#include "proto/json.h"
#include "solver/base/hidden.h"

size_t cal_printable_ascii(struct cal_text text)
{
    size_t n = 0;
    while (n < text.size && text.bytes[n] >= ' ' && text.bytes[n] <= '~')
        n++;
    return n;
}

void cal_escape(struct cal_text text, struct cal_buffer *out)
{
    for (size_t at = 0; at < text.size;) {
        const uint8_t *next = (const uint8_t *)text.bytes + at;
        int32_t code = *next;
        utf8proc_ssize_t size =
            cal_printable_ascii((struct cal_text){text.bytes + at, text.size - at});
        if (size == 0)
            size = utf8proc_iterate(next, text.size - at, &code);
        if (size < 1)
            cal_buffer_printf(out, "\\x%02x", *next);
        else if (!cal_is_hidden(code))
            cal_buffer_append(out, next, size);
        else if (code < 0x10000)
            cal_buffer_printf(out, "\\u%04x", code);
        else
            cal_buffer_printf(out, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                              0xDC00 + (code & 0x3FF));
        at += size < 1 ? 1 : size;
    }
}

struct cal_text cal_text_in(const msgpack_object *value)
{
    if (!value || value->type != MSGPACK_OBJECT_STR || !value->via.str.size)
        return cal_text_of("");
    return (struct cal_text){value->via.str.ptr, value->via.str.size};
}

static int print_line(struct cal_text text, FILE *stream, struct cal_error *err)
{
    struct cal_buffer line = {0};
    cal_escape(text, &line);
    cal_buffer_puts(&line, "\n");
    int rc = cal_buffer_check(&line, err);
    if (!rc)
        fwrite(line.bytes, 1, line.size, stream);
    cal_buffer_fini(&line);
    return rc;
}

void cal_print_error(const char *message)
{
    fputs("calibrant: ", stderr);
    if (print_line(cal_text_of(message), stderr, NULL))
        fputs("out of memory\n", stderr);
}

int cal_print_json(const msgpack_object *value, struct cal_error *err)
{
    struct cal_buffer json = {0};
    int rc = cal_json_write(value, &json, err);
    if (!rc)
        rc = print_line(cal_buffer_text(&json), stdout, err);
    cal_buffer_fini(&json);
    return rc;
}
