#include "server/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void cal_log(const char *format, ...)
{
    char line[4096];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    /* A name from a client must not be able to start a line of its own. */
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = ' ';
    (void)fprintf(stderr, "calibrantd: %s\n", line);
}
