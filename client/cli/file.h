/* file.h: the files that a command line names. "-" is standard input or output. */
#ifndef CAL_CLI_FILE_H
#define CAL_CLI_FILE_H

#include "solver/base/buffer.h"

/* Appends all of a file. */
int cal_file_read(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Appends the msgpack form of a JSON file. */
int cal_file_read_json(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Replaces a regular file in one step, so a failure leaves what stood there. */
int cal_file_write(const char *path, struct cal_text bytes, struct cal_error *err);

#endif
