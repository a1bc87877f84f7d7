#include "solver/base/hidden.h"

#include <string.h>
#include <utf8proc.h>

enum { LONGEST_CHARACTER_BYTES = 4 };

bool cal_is_hidden(int32_t code_point)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

size_t cal_next_character(const char *string, bool *is_hidden)
{
    int32_t code_point = 0;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)string,
                         (utf8proc_ssize_t)strnlen(string, LONGEST_CHARACTER_BYTES), &code_point);
    *is_hidden = size < 1 || cal_is_hidden(code_point);
    return size < 1 ? 1 : (size_t)size;
}
