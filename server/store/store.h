/* store.h: a durable map from keys to blobs, with transactions. All merging is done above it.
 * A handle belongs to one thread. Calls fail with CAL_EUNAVAILABLE for a fault that may pass, such
 * as a full disk, and with CAL_EIO for damage. A wrong checksum only fails its own read. Any fault
 * of the database itself spoils the transaction: all later calls fail until it is rolled back. */
#ifndef CAL_STORE_H
#define CAL_STORE_H

#include "solver/base/buffer.h"

/* These numbers are stored. */
enum cal_record_kind {
    CAL_KIND_TOTAL = 0,   /* by what it tells of the whole store */
    CAL_KIND_WRITER = 1,  /* by writer id: how far it has come */
    CAL_KIND_HEAD = 2,    /* by run, as are all that follow: its attempts and their pieces */
    CAL_KIND_CATALOG = 3, /* a page of its tensors */
    CAL_KIND_ROWS = 4,    /* some rows of a piece of its statistics */
    CAL_KIND_GRAPH = 5,   /* at its hash */
    CAL_KIND_LABEL = 6,   /* what a listing shows of a saved solution */
    CAL_KIND_SOLUTION = 7,
    CAL_KIND_END
};

struct cal_key {
    enum cal_record_kind kind;
    struct cal_text name;
    int64_t index;
};

/* Add CAL_VOUCHED for a PostgreSQL whose storage is durable though it reports `fsync` as off. */
enum { CAL_READS = 0, CAL_WRITES = 1, CAL_VOUCHED = 2 };

struct cal_store;

/* One handle writes. It is opened first and closed last: it creates the database or checks it.
 * `location` is a SQLite file or a PostgreSQL URL, and `timeout_ms` how long that may be silent. */
int cal_store_open(const char *location, int timeout_ms, unsigned access, struct cal_store **out,
                   struct cal_error *err);
void cal_store_close(struct cal_store *store);

/* A transaction that fails must be rolled back. A read outside one is a transaction of its own.
 * A reader sees one snapshot until it rolls back. A commit returns once it is durable; one that
 * fails may have taken effect all the same. */
int cal_store_begin(struct cal_store *store, struct cal_error *err);
int cal_store_commit(struct cal_store *store, struct cal_error *err);
void cal_store_rollback(struct cal_store *store);

/* Whether other daemons may write too. If not, no lock is needed. */
bool cal_store_is_shared(const struct cal_store *store);

/* Fails if the database's files have been removed or replaced. The open ones could still be
 * written, but all of it would be gone at the next start. A commit checks it too. */
int cal_store_check_files(const struct cal_store *store, struct cal_error *err);

/* Outside a transaction: fails as that does, or unless a shared database answers, and says whether
 * its commits wait for a standby. */
int cal_store_probe(struct cal_store *store, bool *replicated, struct cal_error *err);

/* Keeps other daemons off these keys, which need not exist, until the transaction ends. A run is
 * locked by its head. To rule out a deadlock, lock all runs and writers in the first call, and
 * after that at most one total. */
int cal_store_lock(struct cal_store *store, const struct cal_key *keys, size_t n,
                   struct cal_error *err);

/* Replaces the contents of `value`, or fails with CAL_ENOTFOUND. */
int cal_store_get(struct cal_store *store, struct cal_key key, struct cal_buffer *value,
                  struct cal_error *err);

/* Fails with CAL_ENOMEM if `value` has failed. */
int cal_store_put(struct cal_store *store, struct cal_key key, const struct cal_buffer *value,
                  struct cal_error *err);

/* Removes the keys from `key` up to the index `last`. */
int cal_store_remove(struct cal_store *store, struct cal_key key, int64_t last,
                     struct cal_error *err);

/* Records of one kind. */
struct cal_key_range {
    enum cal_record_kind kind;
    struct cal_text only;  /* those of this name; or, if it is absent, */
    struct cal_text after; /* those of later names, or all */
    int64_t limit;         /* at most this many, unless it is 0 */
};

/* Visits records in the order of their keys, until a visit fails. A visit may not use the store.
 * The value of a damaged record is absent. */
typedef int cal_visitor(void *context, struct cal_key key, struct cal_text value,
                        struct cal_error *err);
int cal_store_scan(struct cal_store *store, struct cal_key_range which, cal_visitor *visit,
                   void *context, struct cal_error *err);

/* Each gives a private file without a name, for the caller to close: an empty one for about `size`
 * bytes, and one that holds a snapshot of the whole database. Call them outside a transaction. */
int cal_store_scratch(struct cal_store *store, int64_t size, int *fd, struct cal_error *err);
int cal_store_backup(struct cal_store *store, int *fd, struct cal_error *err);

/* For the handle that writes, outside a transaction: how much more the database may hold, if the
 * disk is to keep room for deleting. It renews that room too. INT64_MAX / 2 without files. */
int64_t cal_store_room(struct cal_store *store);

/* The sizes of the database file and of its log; 0 without files. Any thread may call it. */
void cal_store_sizes(const struct cal_store *store, int64_t *db_bytes, int64_t *log_bytes);

/* Covers the key too, so that a value under another's key is noticed. */
int64_t cal_store_checksum(struct cal_key key, struct cal_text value);

/* 63 bits that stand for a name or a value. They are stored, so they must never change. */
int64_t cal_store_hash(struct cal_text text);

/* Says that the record is damaged, before the cause that `err` holds. Gives CAL_EIO. */
int cal_store_fail_damaged(struct cal_key key, struct cal_error *err);

#endif
