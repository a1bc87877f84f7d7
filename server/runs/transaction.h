/* transaction.h: the writing side of the store: one transaction at a time, for a group of requests.
 * Changes gather in memory and are written at the commit. The store stays the only truth. A catalog
 * outlives a transaction, and is checked against its run's head when used. Where no other daemon
 * can write, the heads and writers just committed are not read back within the same second. */
#ifndef CAL_TRANSACTION_H
#define CAL_TRANSACTION_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "server/runs/accounts.h"
#include "server/runs/buckets.h"
#include "server/runs/writer.h"

struct cal_open_run {
    struct cal_stored_run stored;
    uint64_t numbering;   /* differs whenever the catalog's ids may */
    bool exists, changed; /* set `changed` to have it saved */
    bool head_changed;    /* its head is to be saved, though no answer changes */

    bool in_use, is_counted;                        /* in the accounts, */
    char counted_for[CAL_MAX_TOKEN_NAME_BYTES + 1]; /* and under this name */
    bool head_is_kept;
    struct cal_open_run *next_in_use;
    int64_t catalog_stamp, last_used;
    UT_hash_handle hh;
    char name[];
};

/* How much is kept. Each is 0 for no limit. */
struct cal_keeping {
    int64_t max_runs, max_bytes;
    int64_t runs_s, writers_s; /* since the last write */
};

struct cal_transaction {
    struct cal_store *store;
    struct cal_keeping keeping;
    int64_t now;         /* in seconds since 1970 */
    int64_t up_since_ms; /* when the daemon started */
    struct cal_batch batch;
    struct cal_open_run *runs, *in_use;
    uint64_t numberings;
    int64_t last_sweep, last_damage;
    uint64_t commit_ns; /* what the last one took */
    struct cal_names claimed_runs, claimed_writers;
    struct cal_accounts accounts;
    bool is_full;       /* the disk has room only for deleting */
    bool has_leftovers; /* a sweep should look for some at once */
    struct cal_writers writers;
};

/* Zero it but for `keeping`, and `store`, which it borrows. */
void cal_transaction_fini(struct cal_transaction *tx);

int cal_transaction_begin(struct cal_transaction *tx, int64_t now, struct cal_error *err);

/* Right after beginning, claim each run and writer that the transaction will use, and lock them
 * all. */
int cal_transaction_claim(struct cal_transaction *tx, enum cal_record_kind kind,
                          struct cal_text name, struct cal_error *err);
int cal_transaction_lock(struct cal_transaction *tx, struct cal_error *err);

/* After a failure to begin or to commit, roll back. */
int cal_transaction_commit(struct cal_transaction *tx, struct cal_error *err);
void cal_transaction_rollback(struct cal_transaction *tx);

/* Never 0. */
int cal_random(int64_t *number, struct cal_error *err);

/* A run, which need not exist yet, for as long as the transaction lasts. */
int cal_transaction_run(struct cal_transaction *tx, struct cal_text name, struct cal_open_run **out,
                        struct cal_error *err);

/* Makes a new run exist, whose head has been filled in and whose other records have been put. */
int cal_transaction_adopt(struct cal_transaction *tx, struct cal_open_run *run,
                          struct cal_error *err);

/* As `cal_writer_check_age`, with the stored horizon. */
int cal_transaction_check_age(struct cal_transaction *tx, struct cal_ticket ticket,
                              struct cal_error *err);

/* A batch's writer, until the next call of this. The commit saves it. Fails as
 * `cal_writer_check_age` does. */
int cal_transaction_writer(struct cal_transaction *tx, struct cal_text id, struct cal_ticket ticket,
                           struct cal_writer **out, struct cal_error *err);

/* A large run only loses its head, and the rest is left over: see leftovers.h. */
int cal_transaction_delete(struct cal_transaction *tx, struct cal_open_run *run,
                           struct cal_error *err);

#endif
