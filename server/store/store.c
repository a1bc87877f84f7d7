#include "server/store/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "server/store/backend.h"
#include "server/store/files.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Taken for a file, a mistyped URL or a list of settings would get its password into the log, or
 * the cluster's data onto one node's disk. */
static bool is_meant_for_a_server(const char *location)
{
    if (strstr(location, "://") || strcasestr(location, "password="))
        return true;
    if (location[0] == '/' || location[0] == '.')
        return false;
    const char *colon = strchr(location, ':');
    return (colon && (strchr(colon, '@') || starts_with(location, "postgres"))) ||
           strcasestr(location, "host=") || strcasestr(location, "dbname=");
}

int cal_store_open(const char *location, int timeout_ms, unsigned access, struct cal_store **out,
                   struct cal_error *err)
{
    bool is_url = starts_with(location, "postgresql://") || starts_with(location, "postgres://");
    if (!is_url && is_meant_for_a_server(location))
        return CAL_FAIL(err, CAL_EINVALID, "--db is neither a file nor a postgresql:// URL");
    const struct cal_backend *backend = is_url ? &cal_postgres_backend : &cal_sqlite_backend;
    struct cal_store *store = calloc(1, backend->size);
    if (!store)
        return CAL_FAIL_NOMEM(err);
    store->backend = backend;
    store->access = access & CAL_WRITES;
    store->is_vouched_for = access & CAL_VOUCHED;
    store->timeout_ms = timeout_ms;
    struct cal_error spare;
    int rc = backend->open(store, location, err ? err : &spare);
    if (rc) {
        cal_store_close(store);
        return rc;
    }
    if (store->path.size)
        store->files = cal_files_identify(store->path.bytes);
    *out = store;
    return 0;
}

int cal_store_check_files(const struct cal_store *store, struct cal_error *err)
{
    struct cal_files_identity now =
        store->path.size ? cal_files_identify(store->path.bytes) : store->files;
    if (memcmp(&now, &store->files, sizeof now) == 0)
        return 0;
    return CAL_FAIL(err, CAL_EUNAVAILABLE,
                    "the database \"%s\" or its log has been removed or replaced; save what the "
                    "daemon still holds with `calibrant backup`, and restart it",
                    store->path.bytes);
}

void cal_store_close(struct cal_store *store)
{
    if (!store)
        return;
    store->backend->close(store);
    cal_buffer_fini(&store->path);
    free(store);
}

int cal_schema_check(int64_t version, struct cal_error *err)
{
    if (version > CAL_SCHEMA_VERSION)
        return CAL_FAIL(err, CAL_EIO,
                        "its schema is version %" PRId64
                        ", from a newer release; this one reads up to %d",
                        version, CAL_SCHEMA_VERSION);
    return 0;
}

static int verdict(const struct cal_store *store, struct cal_error *err)
{
    if (store->spoiled.code && err)
        *err = store->spoiled;
    return store->spoiled.code;
}

/* Makes a call of the back end unless the transaction is spoiled, and gives its state. */
#define CALL(store, err, method, ...)                                                             \
    ((store)->spoiled.code || ((store)->spoiled.code =                                            \
                                   (store)->backend->method(__VA_ARGS__, &(store)->spoiled)) != 0 \
         ? verdict(store, err)                                                                    \
         : 0)

int cal_store_begin(struct cal_store *store, struct cal_error *err)
{
    store->in_transaction = true;
    return CALL(store, err, begin, store);
}

int cal_store_commit(struct cal_store *store, struct cal_error *err)
{
    /* Before, so that a refused write is not made; and after, so that no acknowledged one is gone.
     */
    int rc = cal_store_check_files(store, err);
    if (!rc && !(rc = CALL(store, err, commit, store)))
        rc = cal_store_check_files(store, err);
    store->in_transaction = rc != 0;
    return rc;
}

void cal_store_rollback(struct cal_store *store)
{
    store->backend->rollback(store);
    store->spoiled.code = 0;
    store->in_transaction = false;
}

bool cal_store_is_shared(const struct cal_store *store)
{
    return store->backend->lock;
}

int cal_store_probe(struct cal_store *store, bool *replicated, struct cal_error *err)
{
    *replicated = false;
    if (!cal_store_is_shared(store))
        return cal_store_check_files(store, err);
    int rc = CALL(store, err, probe, store, replicated);
    cal_store_rollback(store);
    return rc;
}

int cal_store_lock(struct cal_store *store, const struct cal_key *keys, size_t n,
                   struct cal_error *err)
{
    return cal_store_is_shared(store) && n > 0 ? CALL(store, err, lock, store, keys, n) : 0;
}

int64_t cal_store_checksum(struct cal_key key, struct cal_text value)
{
    uint64_t place = (uint64_t)key.index << 8 | key.kind;
    uint64_t seed = XXH3_64bits_withSeed(key.name.size ? key.name.bytes : "", key.name.size, place);
    return (int64_t)XXH3_64bits_withSeed(value.size ? value.bytes : "", value.size, seed);
}

int64_t cal_store_hash(struct cal_text text)
{
    return (int64_t)(XXH3_64bits(text.size ? text.bytes : "", text.size) >> 1);
}

int cal_store_fail_damaged(struct cal_key key, struct cal_error *err)
{
    const char *owner = key.kind >= CAL_KIND_HEAD     ? "run"
                        : key.kind == CAL_KIND_WRITER ? "writer"
                                                      : "total";
    if (err)
        err->code = CAL_EIO;
    return CAL_FAIL_AT(err, CAL_EIO, "record %d/%" PRId64 " of %s \"%.*s\" is damaged",
                       (int)key.kind, key.index, owner, CAL_TEXT_ARG(key.name));
}

struct getting {
    struct cal_buffer *value;
    bool found, sound;
};

static bool copy_value(void *context, struct cal_key key, struct cal_blob blob)
{
    struct getting *getting = context;
    getting->found = true;
    getting->sound = cal_store_checksum(key, blob.value) == blob.checksum;
    if (getting->sound)
        cal_buffer_append(getting->value, blob.value.bytes, blob.value.size);
    return true;
}

int cal_store_get(struct cal_store *store, struct cal_key key, struct cal_buffer *value,
                  struct cal_error *err)
{
    struct getting getting = {.value = value};
    value->size = 0;
    bool alone = !store->in_transaction;
    int rc = alone ? cal_store_begin(store, err) : 0;
    if (!rc)
        rc = CALL(store, err, get, store, key, copy_value, &getting);
    if (alone)
        cal_store_rollback(store);
    if (rc)
        return rc;
    if (!getting.found)
        return CAL_FAIL(err, CAL_ENOTFOUND, "it is missing");
    if (getting.sound)
        return cal_buffer_check(value, err);
    cal_error_set(err, CAL_EIO, "its checksum is wrong");
    return cal_store_fail_damaged(key, err);
}

int cal_store_put(struct cal_store *store, struct cal_key key, const struct cal_buffer *value,
                  struct cal_error *err)
{
    if (value->failed)
        return CAL_FAIL_NOMEM(err);
    struct cal_blob blob = {cal_buffer_text(value),
                            cal_store_checksum(key, cal_buffer_text(value))};
    return CALL(store, err, put, store, key, blob);
}

int cal_store_remove(struct cal_store *store, struct cal_key key, int64_t last,
                     struct cal_error *err)
{
    return CALL(store, err, remove, store, key, last);
}

struct visiting {
    cal_visitor *visit;
    void *context;
    struct cal_error *err;
    int rc;
};

static bool visit_value(void *context, struct cal_key key, struct cal_blob blob)
{
    struct visiting *visiting = context;
    bool sound = cal_store_checksum(key, blob.value) == blob.checksum;
    visiting->rc = visiting->visit(visiting->context, key,
                                   sound ? blob.value : (struct cal_text){0}, visiting->err);
    return visiting->rc == 0;
}

int cal_store_scan(struct cal_store *store, struct cal_key_range which, cal_visitor *visit,
                   void *context, struct cal_error *err)
{
    struct visiting visiting = {visit, context, err, 0};
    which.limit = which.limit ? which.limit : INT64_MAX;
    bool alone = !store->in_transaction;
    int rc = alone ? cal_store_begin(store, err) : 0;
    if (!rc)
        rc = CALL(store, err, scan, store, which, visit_value, &visiting);
    if (alone)
        cal_store_rollback(store);
    return rc ? rc : visiting.rc;
}

static int make_scratch(struct cal_store *store, int64_t size, bool with_backup, int *fd,
                        struct cal_error *err)
{
    struct cal_buffer name = {0};
    struct cal_error error;
    /* The database's folder may be gone, and a backup the only way to save the runs. */
    const char *beside = cal_store_check_files(store, NULL) ? NULL : store->path.bytes;
    int rc = cal_files_make_scratch(beside, size, &name, fd, &error);
    if (!rc) {
        bool is_short = size > cal_files_room(*fd);
        if (with_backup && (rc = store->backend->backup(store, name.bytes, &error)))
            close(*fd);
        if (rc == CAL_EUNAVAILABLE && is_short)
            cal_error_set(&error, rc,
                          "a backup needs about %" PRId64 " bytes of scratch room, which neither "
                          "the database's disk nor the daemon's TMPDIR has; make room, or start "
                          "the daemon with TMPDIR on a larger disk",
                          size);
        unlink(name.bytes);
    }
    cal_buffer_fini(&name);
    return rc ? CAL_FAIL(err, rc, "%s", error.message) : 0;
}

int cal_store_scratch(struct cal_store *store, int64_t size, int *fd, struct cal_error *err)
{
    return make_scratch(store, size, false, fd, err);
}

int cal_store_backup(struct cal_store *store, int *fd, struct cal_error *err)
{
    int64_t live_bytes = 0, disk_room = 0;
    if (store->backend->measure)
        store->backend->measure(store, &live_bytes, &disk_room);
    return make_scratch(store, live_bytes, true, fd, err);
}

int64_t cal_store_room(struct cal_store *store)
{
    int64_t live_bytes = 0, disk_room = INT64_MAX / 2, db_bytes = 0, log_bytes = 0;
    if (store->backend->measure) {
        cal_files_hold_back(store->path.bytes);
        store->backend->measure(store, &live_bytes, &disk_room);
    }
    cal_store_sizes(store, &db_bytes, &log_bytes);
    return disk_room + db_bytes + log_bytes - live_bytes;
}

void cal_store_sizes(const struct cal_store *store, int64_t *db_bytes, int64_t *log_bytes)
{
    *db_bytes = store->path.size ? cal_files_size(store->path.bytes, "") : 0;
    *log_bytes = store->path.size ? cal_files_size(store->path.bytes, "-wal") : 0;
}
