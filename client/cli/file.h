/* file.h: reads the files that a command line names. "-" is standard input. */
#ifndef CAL_CLI_FILE_H
#define CAL_CLI_FILE_H

#include "solver/base/buffer.h"

/* Appends all of a file. */
int cal_file_read(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Appends the msgpack form of a JSON file. */
int cal_file_read_json(const char *path, struct cal_buffer *out, struct cal_error *err);

#endif
