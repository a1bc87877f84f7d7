/* table.h: rows of escaped cells, printed in aligned columns. */
#ifndef CAL_CLI_TABLE_H
#define CAL_CLI_TABLE_H

#include <msgpack.h>

#include "solver/base/buffer.h"

enum { CAL_MAX_COLUMNS = 16 };

struct cal_table {
    struct cal_buffer cells; /* each ends with a NUL, which no escaped text holds */
    size_t n_cells, n_columns, widths[CAL_MAX_COLUMNS];
};

/* `headings` are separated by spaces. Cells then fill the rows from left to right. */
void cal_table_init(struct cal_table *table, const char *headings);

void cal_table_text(struct cal_table *table, struct cal_text text);
void cal_table_printf(struct cal_table *table, const char *format, ...) CAL_PRINTF(2);

/* A string, number or boolean; a pair of steps as "A:B"; "-" for anything else and for NULL. */
void cal_table_value(struct cal_table *table, const msgpack_object *value);

/* Prints the table on standard output, and frees it whatever the result. */
int cal_table_finish(struct cal_table *table, struct cal_error *err);

#endif
