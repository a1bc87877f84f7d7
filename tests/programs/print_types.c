/* For each line of standard input, prints the type's canonical text, or "error: " and the cause.
 * A type in a container must fit its shape. */
#include <stdio.h>
#include <stdlib.h>

#include "solver/types/public.h"

int main(void)
{
    char *line = NULL;
    size_t room = 0;
    for (ssize_t size; (size = getline(&line, &room, stdin)) > 0;) {
        struct cal_value_type value;
        struct cal_type *type = NULL;
        struct cal_error err;
        char *text = NULL;
        if (cal_value_type_parse(line, (size_t)size, &value, &type, &err) ||
            (type && value.container != CAL_SCALAR && cal_type_check_shape(type, &value, &err)) ||
            cal_value_type_print(&value, &text, &err))
            printf("error: %s\n", err.message);
        else
            puts(text);
        free(text);
        cal_type_free(type);
    }
    free(line);
    return 0;
}
