/* backend.h: what a database must do to be a store. store.c adds checksums, and keeps a spoiled
 * transaction from going on. The calls are those of store.h, and `err` is never NULL. */
#ifndef CAL_BACKEND_H
#define CAL_BACKEND_H

#include "server/store/files.h"
#include "server/store/store.h"

#define CAL_SCHEMA_VERSION 2

struct cal_blob {
    struct cal_text value;
    int64_t checksum;
};

/* Gives false to stop. The key and the blob live only during the call. */
typedef bool cal_blob_taker(void *context, struct cal_key key, struct cal_blob blob);

struct cal_backend {
    size_t size; /* of its handle, which starts with a `struct cal_store` and is zeroed */
    int (*open)(struct cal_store *store, const char *location, struct cal_error *err);
    void (*close)(struct cal_store *store); /* also after a failure to open */
    int (*begin)(struct cal_store *store, struct cal_error *err);
    int (*commit)(struct cal_store *store, struct cal_error *err);
    void (*rollback)(struct cal_store *store);
    /* These two are NULL if one writer has the whole database. */
    int (*probe)(struct cal_store *store, bool *replicated, struct cal_error *err);
    int (*lock)(struct cal_store *store, const struct cal_key *keys, size_t n,
                struct cal_error *err);
    /* Does not call `take` if the key is absent. */
    int (*get)(struct cal_store *store, struct cal_key key, cal_blob_taker *take, void *context,
               struct cal_error *err);
    int (*put)(struct cal_store *store, struct cal_key key, struct cal_blob blob,
               struct cal_error *err);
    int (*remove)(struct cal_store *store, struct cal_key key, int64_t last, struct cal_error *err);
    int (*scan)(struct cal_store *store, struct cal_key_range which, cal_blob_taker *take,
                void *context, struct cal_error *err);
    /* Of the pages that are in use, and of the disk's room as `cal_files_room` gives it. NULL if
     * the database is no file. */
    void (*measure)(struct cal_store *store, int64_t *live_bytes, int64_t *disk_room);
    /* Into an empty file. */
    int (*backup)(struct cal_store *store, const char *path, struct cal_error *err);
};

struct cal_store {
    const struct cal_backend *backend;
    unsigned access; /* CAL_READS or CAL_WRITES */
    bool is_vouched_for;
    int timeout_ms;
    bool in_transaction;
    struct cal_buffer path;          /* of the database, as a string; empty if it is no file */
    struct cal_files_identity files; /* as they were opened */
    struct cal_error spoiled;        /* its code is 0 while the transaction is sound */
};

extern const struct cal_backend cal_sqlite_backend, cal_postgres_backend;

int cal_schema_check(int64_t version, struct cal_error *err);

#endif
