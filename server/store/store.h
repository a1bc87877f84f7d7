/* store.h: a durable map from keys to blobs, with transactions. All merging is done above it.
 * A handle belongs to one thread. Calls fail with CAL_EUNAVAILABLE for a fault that may pass, such
 * as a full disk, and with CAL_EIO for damage; the transaction must then be rolled back. */
#ifndef CAL_STORE_H
#define CAL_STORE_H

#include "solver/base/buffer.h"

/* These numbers are stored. */
enum cal_kind {
    CAL_KIND_WRITER = 1,  /* by writer id: its cursor */
    CAL_KIND_HEAD = 2,    /* by run, as are all that follow: its state and list of pieces */
    CAL_KIND_CATALOG = 3, /* a page of its tensors */
    CAL_KIND_PART = 4,    /* a part of a piece of its statistics */
    CAL_KIND_GRAPH = 5,
    CAL_KIND_END
};

struct cal_key {
    enum cal_kind kind;
    struct cal_text name;
    int64_t index;
};

enum cal_access { CAL_READS, CAL_WRITES };

struct cal_store;

/* One handle writes. It is opened first and closed last: it creates the database or checks its
 * schema, and locks other daemons out. */
int cal_store_open(const char *location, enum cal_access access, struct cal_store **out,
                   struct cal_error *err);
void cal_store_close(struct cal_store *store);

/* A reader sees one snapshot until it rolls back. A commit returns once it is synced. */
int cal_store_begin(struct cal_store *store, struct cal_error *err);
int cal_store_commit(struct cal_store *store, struct cal_error *err);
void cal_store_rollback(struct cal_store *store);

/* Replaces the contents of `value`, or fails with CAL_ENOTFOUND. */
int cal_store_get(struct cal_store *store, struct cal_key key, struct cal_buffer *value,
                  struct cal_error *err);

/* Fails with CAL_ENOMEM if `value` has failed. */
int cal_store_put(struct cal_store *store, struct cal_key key, const struct cal_buffer *value,
                  struct cal_error *err);

/* Removes the keys from `key` up to the index `last`. */
int cal_store_remove(struct cal_store *store, struct cal_key key, int64_t last,
                     struct cal_error *err);

/* Visits every record of a kind in the order of the keys, until a visit fails. */
typedef int cal_visitor(void *context, struct cal_key key, struct cal_text value,
                        struct cal_error *err);
int cal_store_scan(struct cal_store *store, enum cal_kind kind, cal_visitor *visit, void *context,
                   struct cal_error *err);

#endif
