/* file.h: the files that a command reads. "-" is standard input. */
#ifndef CAL_CLI_FILE_H
#define CAL_CLI_FILE_H

#include <errno.h>
#include <stdio.h>

#include "solver/base/buffer.h"

/* Gives NULL, and sets errno, if it fails. */
FILE *cal_file_open(const char *path);
void cal_file_close(FILE *file);

/* Appends all of a file. */
int cal_file_read(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Appends the msgpack form of a JSON file. */
int cal_file_read_json(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Appends a target's name, or the table in the file that it names. */
int cal_file_read_target(const char *target, struct cal_buffer *out, struct cal_error *err);

/* Fails with the cause that errno holds. */
static inline int cal_file_fail(const char *path, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno));
}

#endif
