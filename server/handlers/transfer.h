/* transfer.h: the state of a backup, an export or an import between its chunks. */
#ifndef CAL_TRANSFER_H
#define CAL_TRANSFER_H

#include "server/access/teams.h"
#include "server/runs/archive.h"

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
    struct cal_restoring restoring;

    struct cal_team *team; /* NULL while there is none */
    size_t n_held, scratch_held;
    bool is_operators; /* it is bound by no quota */
};

void cal_transfer_end(struct cal_transfer *transfer);

#endif
