/* array_file.h: a .npy file that a command reads. "-" is standard input.
 * A regular file is mapped, since copying it would take several times as long as the work. */
#ifndef CAL_CLI_ARRAY_FILE_H
#define CAL_CLI_ARRAY_FILE_H

#include "client/cli/npy.h"

struct cal_array_file {
    struct cal_npy array;
    void *mapping; /* or NULL, and `bytes` holds the file */
    size_t mapping_size;
    struct cal_buffer bytes;
};

/* Close it whatever this returns. If the file shrinks while it is open, the command ends with a
 * message. */
int cal_array_file_open(const char *path, enum cal_npy_numbers numbers, struct cal_array_file *out,
                        struct cal_error *err);
void cal_array_file_close(struct cal_array_file *file);

#endif
