/* output.h: a binary file that a command writes. "-" is standard output.
 * A regular file is replaced in one step, so a failure or a signal leaves what stood there. */
#ifndef CAL_CLI_OUTPUT_H
#define CAL_CLI_OUTPUT_H

#include <limits.h>
#include <stdio.h>

#include "solver/base/buffer.h"

enum cal_output_kind {
    CAL_OUTPUT_RESULT,  /* can be made again, and gets the usual permissions */
    CAL_OUTPUT_ARCHIVE, /* is always synced, and only its owner may read it */
};

struct cal_output {
    const char *path;
    FILE *file;
    char target[PATH_MAX]; /* the name that a partial file gets, or "" if there is none */
    bool syncs;
};

/* One may be open at a time. Close it whatever this returns. */
int cal_output_open(const char *path, enum cal_output_kind kind, struct cal_output *out,
                    struct cal_error *err);
int cal_output_write(struct cal_output *output, struct cal_text bytes, struct cal_error *err);

/* Keeps the file if `rc` is 0, and else discards it and returns `rc`. */
int cal_output_close(struct cal_output *output, int rc, struct cal_error *err);

#endif
