/* array_file.h: a .npy file that a command reads. "-" is standard input.
 * A regular file is mapped, since copying it would take several times as long as the work. */
#ifndef CAL_CLI_ARRAY_FILE_H
#define CAL_CLI_ARRAY_FILE_H

#include <sys/stat.h>

#include "client/cli/npy.h"

struct cal_array_file {
    struct cal_npy array;
    void *mapping;      /* or NULL, and `bytes` holds the file */
    int fd;             /* of the mapped file */
    struct stat status; /* as it was then */
    struct cal_buffer bytes;
};

/* Close it whatever this returns. If a page of the file is lost while it is open, the command ends
 * with a message. */
int cal_array_file_open(const char *path, enum cal_npy_numbers numbers, struct cal_array_file *out,
                        struct cal_error *err);

/* Returns `rc` if that is not 0. Fails with CAL_EIO if the file has changed, so close it before
 * using what was computed from it. */
int cal_array_file_close(struct cal_array_file *file, int rc, struct cal_error *err);

#endif
