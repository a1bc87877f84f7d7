#include "client/cli/table.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <utf8proc.h>

#include "client/cli/print.h"
#include "proto/read.h"

static size_t display_width(struct cal_text text)
{
    size_t width = cal_printable_ascii(text);
    for (size_t at = width; at < text.size;) {
        int32_t code;
        at += utf8proc_iterate((const uint8_t *)text.bytes + at, text.size - at, &code);
        width += utf8proc_charwidth(code);
    }
    return width;
}

static void add_cell(struct cal_table *table, size_t column, struct cal_text text)
{
    struct cal_buffer *cells = &table->cells;
    size_t start = cells->size;
    cal_escape(text, cells);
    cal_buffer_append(cells, "", 1);
    if (cells->failed)
        return;
    size_t width = display_width(cal_text_of(cells->bytes + start));
    table->widths[column] = CAL_MAX(table->widths[column], width);
    table->n_cells++;
}

void cal_table_init(struct cal_table *table, const char *headings)
{
    *table = (struct cal_table){0};
    do {
        assert(table->n_columns < CAL_MAX_COLUMNS);
        size_t size = strcspn(headings, " ");
        add_cell(table, table->n_columns++, (struct cal_text){headings, size});
        headings += size;
    } while (*headings++);
}

void cal_table_text(struct cal_table *table, struct cal_text text)
{
    add_cell(table, table->n_cells % table->n_columns, text);
}

void cal_table_printf(struct cal_table *table, const char *format, ...)
{
    char cell[2 * 1024]; /* a name and a few words */
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cell, sizeof cell, format, args);
    va_end(args);
    cal_table_text(table, cal_text_of(cell));
}

void cal_table_value(struct cal_table *table, const msgpack_object *value)
{
    struct cal_span span;
    switch (value ? value->type : MSGPACK_OBJECT_NIL) {
    case MSGPACK_OBJECT_STR:
        cal_table_text(table, cal_text_in(value));
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        cal_table_text(table, cal_text_of(value->via.boolean ? "yes" : "no"));
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        cal_table_printf(table, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        cal_table_printf(table, "%.7g", value->via.f64);
        break;
    default:
        if (value && !cal_read_span(value, &span, NULL))
            cal_table_printf(table, "%" PRId64 ":%" PRId64, span.first, span.last);
        else
            cal_table_text(table, cal_text_of("-"));
    }
}

int cal_table_finish(struct cal_table *table, struct cal_error *err)
{
    int rc = cal_buffer_check(&table->cells, err);
    const char *next = table->cells.bytes;
    for (size_t i = 0; i < table->n_cells && !rc; i++) {
        struct cal_text cell = cal_text_of(next);
        size_t column = i % table->n_columns;
        fputs_unlocked(next, stdout);
        if (column + 1 == table->n_columns)
            putchar_unlocked('\n');
        else
            for (size_t at = display_width(cell); at < table->widths[column] + 2; at++)
                putchar_unlocked(' ');
        next += cell.size + 1;
    }
    cal_buffer_fini(&table->cells);
    return rc;
}
