/* transfer.h: the state of a backup, an export or an import between its chunks. */
#ifndef CAL_TRANSFER_H
#define CAL_TRANSFER_H

#include <stdbool.h>
#include <stdint.h>

#include "solver/base/error.h"

enum cal_transfer_kind {
    CAL_NO_TRANSFER,
    CAL_BACKING_UP,
    CAL_EXPORTING,
    CAL_IMPORTING,
    CAL_IMPORTED /* whole and verified */
};

/* A file on its way in or out. Queries use it too, as a connection has one under way at most. */
struct cal_transfer {
    enum cal_transfer_kind kind;
    int fd;
    int64_t offset;
    bool counted;
};

enum { CAL_MAX_TRANSFERS = 32 }; /* in all, since each holds a descriptor and scratch space */

/* Ends the last one. Fails with CAL_EUNAVAILABLE at the limit. */
int cal_transfer_begin(struct cal_transfer *transfer, struct cal_error *err);
void cal_transfer_end(struct cal_transfer *transfer);

#endif
