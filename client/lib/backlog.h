/* backlog.h: a writer's batches, from being packed until the daemon has answered for them. */
#ifndef CAL_BACKLOG_H
#define CAL_BACKLOG_H

#include "proto/observe.h"
#include "solver/steps/timeline.h"

struct cal_packed {
    struct cal_buffer rows;
    uint64_t n_rows, n_observations;
    uint64_t settles; /* its answer settles the first this many queued observations; or 0 */
    int64_t sent;     /* when it first was, in seconds since 1970; 0 until then */
    struct cal_packed *prev, *next;
};

/* Zero it, and then call `cal_backlog_rename`. */
struct cal_backlog {
    char writer[33];
    int64_t first_seq; /* the number of the oldest batch; the others follow */
    struct cal_packed *batches;
    size_t n, bytes;
    uint64_t n_packed;         /* observations, ever */
    struct cal_packed *spares; /* answered, and kept since fresh memory costs more than packing */
    size_t spare_bytes;
};

void cal_backlog_fini(struct cal_backlog *backlog);

/* Takes a new random id, and numbers the batches from 1. */
int cal_backlog_rename(struct cal_backlog *backlog, struct cal_error *err);

/* Packs all the sheets or none. With them, `n_queued` observations have been packed in all. */
int cal_backlog_add(struct cal_backlog *backlog, const struct cal_timeline *sheets,
                    uint64_t n_queued, struct cal_error *err);

void cal_backlog_drop_oldest(struct cal_backlog *backlog);

#endif
