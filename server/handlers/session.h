/* session.h: what the writing thread remembers of one connection. Zero it to start. */
#ifndef CAL_SESSION_H
#define CAL_SESSION_H

#include "server/base/budget.h"
#include "server/handlers/transfer.h"
#include "server/runs/transaction.h"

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

/* Replaces the ids of a batch's rows with those of the run's catalog, which gains any new names.
 * Fails with CAL_ESEQUENCE for an id that has not been declared. */
int cal_session_translate(struct cal_session *session, struct cal_batch *batch,
                          struct cal_open_run *run, struct cal_error *err);

#endif
