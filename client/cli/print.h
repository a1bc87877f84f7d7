/* print.h: output for a terminal. Names come from any client, so control characters in them, and
 * those that reorder or hide text, are printed as JSON's escapes. */
#ifndef CAL_CLI_PRINT_H
#define CAL_CLI_PRINT_H

#include <msgpack.h>
#include <stdio.h>

#include "solver/base/buffer.h"

void cal_escape(struct cal_text text, struct cal_buffer *out);

/* How many of the first bytes are one column wide and need no escape, which saves looking them up.
 */
size_t cal_printable_ascii(struct cal_text text);

/* The text of a string value; empty for any other value and for NULL. */
struct cal_text cal_text_in(const msgpack_object *value);

/* Prints a line on standard error, after the program's name. */
void cal_print_error(const char *message);

/* Prints a value on standard output, as one line. */
int cal_print_json(const msgpack_object *value, struct cal_error *err);

#endif
