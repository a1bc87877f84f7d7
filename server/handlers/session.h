/* session.h: what the writing thread remembers of one connection. Zero it to start. */
#ifndef CAL_SESSION_H
#define CAL_SESSION_H

#include "server/access/teams.h"
#include "server/base/budget.h"
#include "server/runs/archive.h"
#include "server/runs/transaction.h"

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

struct cal_session {
    struct cal_transfer transfer;
    struct cal_names declared; /* the tensors of packed batches, by the client's ids */
    uint32_t *catalog_ids;     /* by the same ids; CAL_NO_ID where not looked up yet */
    size_t n_catalog_ids, catalog_ids_capacity;
    uint64_t numbering; /* of the run that `catalog_ids` are good for */
    /* Writer ids that turned out to be another's. Their later batches would pass for repeats. */
    struct cal_names taken_ids;
    int64_t connection;            /* random; 0 until it has written */
    struct cal_names stepped_runs; /* to which it has sent steps, and which must learn of its end */
    struct cal_writer nameless;    /* stands for its batches that have no writer */
    struct cal_budget *budget;     /* if set, the declared names count against it */
    size_t held;
};

void cal_session_fini(struct cal_session *session);

/* Gives the names the ids from `first` on, in place of any that had those. */
int cal_session_declare(struct cal_session *session, int64_t first, msgpack_object_array names,
                        struct cal_error *err);

/* Replaces the ids of a batch's rows with those of the run's catalog, which gains any new names.
 * Fails with CAL_ESEQUENCE for an id that has not been declared. */
int cal_session_translate(struct cal_session *session, struct cal_batch *batch,
                          struct cal_open_run *run, struct cal_error *err);

#endif
