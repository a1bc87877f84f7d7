/* sweep.h: deletes old runs and leftovers, and forgets idle writers, a few at a time between
 * commits. */
#ifndef CAL_SWEEP_H
#define CAL_SWEEP_H

#include "server/runs/transaction.h"

/* A pass over the records of one kind. */
struct cal_pass {
    struct cal_buffer after; /* the last name that it has seen */
    int64_t ended;
};

/* Zero it to start. */
struct cal_sweep {
    struct cal_pass runs, writers;
};

void cal_sweep_fini(struct cal_sweep *sweep);

/* Call it about once a second, outside a transaction. */
int cal_sweep_step(struct cal_sweep *sweep, struct cal_transaction *tx, int64_t now,
                   struct cal_error *err);

/* Removes one part of some run's leftovers, and sets `tx->has_leftovers` if it found any. It also
 * brings the accounts up to date. Call it outside a transaction. */
int cal_sweep_leftovers(struct cal_transaction *tx, int64_t now, struct cal_error *err);

#endif
