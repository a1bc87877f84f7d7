/* hidden.h: characters that show nothing, or change how the text around them is shown: controls,
 * bidirectional marks and line separators. Whatever prints a user's name escapes them. */
#ifndef CAL_HIDDEN_H
#define CAL_HIDDEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool cal_is_hidden(int32_t code_point);

/* The size of the character that starts `string`, which is not empty. A byte that is not UTF-8
 * counts as a hidden character. */
size_t cal_next_character(const char *string, bool *is_hidden);

#endif
