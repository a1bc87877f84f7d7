/* The store on SQLite, in WAL mode with a sync at each commit.
 * Before 3.51.3, a checkpoint that races a write on another connection can lose commits. So one
 * connection does every write and every checkpoint, and the others are read-only. */
#include "server/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define APPLICATION_ID 1128352834 /* "CALB" */
#define SCHEMA_VERSION 1
#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)

static const char schema[] =
    "BEGIN IMMEDIATE;"
    "CREATE TABLE records (kind INTEGER NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL,"
    "                      value BLOB NOT NULL, PRIMARY KEY (kind, name, number)) STRICT;"
    "PRAGMA application_id = " TEXT_OF(APPLICATION_ID) ";"
                                                       "PRAGMA user_version = " TEXT_OF(
                                                           SCHEMA_VERSION) ";"
                                                                           "COMMIT";

enum { GET, PUT, REMOVE, SCAN, N_STATEMENTS };

static const char *const statement_texts[N_STATEMENTS] = {
    [GET] = "SELECT value FROM records WHERE kind = ?1 AND name = ?2 AND number = ?3",
    [PUT] = "INSERT INTO records VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET value = ?4",
    [REMOVE] = "DELETE FROM records WHERE kind = ?1 AND name = ?2 AND number BETWEEN ?3 AND ?4",
    [SCAN] = "SELECT value, name, number FROM records WHERE kind = ?1 ORDER BY name, number",
};

enum { BUSY_TIMEOUT_MS = 5000 };

struct cal_store {
    sqlite3 *db;
    sqlite3_stmt *statements[N_STATEMENTS];
    enum cal_access access;
    int lock_fd;
};

static int fail(struct cal_store *store, struct cal_error *err)
{
    int status = sqlite3_errcode(store->db);
    int code = status == SQLITE_CORRUPT || status == SQLITE_NOTADB ? CAL_EIO
               : status == SQLITE_NOMEM                            ? CAL_ENOMEM
                                                                   : CAL_EUNAVAILABLE;
    return CAL_FAIL(err, code, "the database: %s", sqlite3_errmsg(store->db));
}

static int run(struct cal_store *store, const char *sql, struct cal_error *err)
{
    return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(store, err);
}

static int ask(struct cal_store *store, const char *sql, int *answer, struct cal_error *err)
{
    sqlite3_stmt *statement = NULL;
    int rc = 0;
    if (sqlite3_prepare_v2(store->db, sql, -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW)
        *answer = sqlite3_column_int(statement, 0);
    else
        rc = fail(store, err);
    sqlite3_finalize(statement);
    return rc;
}

/* flock is apart from SQLite's own locks, but closing the descriptor would drop those too. */
static int lock_file(struct cal_store *store, const char *path, struct cal_error *err)
{
    store->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (store->lock_fd < 0)
        return CAL_FAIL(err, CAL_EIO, "%s", strerror(errno));
    if (flock(store->lock_fd, LOCK_EX | LOCK_NB) != 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s",
                        errno == EWOULDBLOCK ? "another daemon is using it" : strerror(errno));
    return 0;
}

static int prepare_to_write(struct cal_store *store, struct cal_error *err)
{
    int application = 0, version = 0, n_objects = 0, in_wal = 0;
    int rc = ask(store, "PRAGMA application_id", &application, err);
    if (rc || (rc = ask(store, "PRAGMA user_version", &version, err)) ||
        (rc = ask(store, "SELECT count(*) FROM sqlite_schema", &n_objects, err)))
        return rc;
    bool is_new = application == 0 && n_objects == 0;
    if (!is_new && application != APPLICATION_ID)
        return CAL_FAIL(err, CAL_EIO, "it is not a calibrant database");
    if (version > SCHEMA_VERSION)
        return CAL_FAIL(err, CAL_EIO,
                        "its schema is version %d, from a newer release; this one reads up to %d",
                        version, SCHEMA_VERSION);
    if ((rc = run(store,
                  "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                  "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 67108864;"
                  "PRAGMA cache_size = -16384",
                  err)) ||
        (rc = ask(store, "SELECT journal_mode = 'wal' FROM pragma_journal_mode", &in_wal, err)))
        return rc;
    if (!in_wal)
        return CAL_FAIL(err, CAL_EIO, "it cannot use a write-ahead log; put it on a local disk");
    return is_new ? run(store, schema, err) : 0;
}

static int connect_to(struct cal_store *store, const char *path, struct cal_error *err)
{
    bool writes = store->access == CAL_WRITES;
    int rc = writes ? lock_file(store, path, err) : 0;
    if (rc)
        return rc;
    int flags = SQLITE_OPEN_NOMUTEX | (writes ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
    if (sqlite3_open_v2(path, &store->db, flags, NULL) != SQLITE_OK)
        return fail(store, err);
    sqlite3_busy_timeout(store->db, BUSY_TIMEOUT_MS);
    if (writes && (rc = prepare_to_write(store, err)))
        return rc;
    for (int i = 0; i < N_STATEMENTS; i++)
        if (sqlite3_prepare_v3(store->db, statement_texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                               &store->statements[i], NULL) != SQLITE_OK)
            return fail(store, err);
    return 0;
}

int cal_store_open(const char *location, enum cal_access access, struct cal_store **out,
                   struct cal_error *err)
{
    /* With a folder in front, SQLite cannot take a name for ":memory:" or for a URI. */
    struct cal_buffer path = {0};
    cal_buffer_printf(&path, "%s%s", location[0] == '/' ? "" : "./", location);
    struct cal_store *store = cal_buffer_string(&path) ? malloc(sizeof *store) : NULL;
    if (store)
        *store = (struct cal_store){.access = access, .lock_fd = -1};
    int rc = store ? connect_to(store, path.bytes, err) : CAL_FAIL_NOMEM(err);
    cal_buffer_fini(&path);
    if (rc) {
        cal_store_close(store);
        return CAL_FAIL_AT(err, rc, "cannot open \"%s\"", location);
    }
    *out = store;
    return 0;
}

void cal_store_close(struct cal_store *store)
{
    if (!store)
        return;
    for (int i = 0; i < N_STATEMENTS; i++)
        sqlite3_finalize(store->statements[i]);
    sqlite3_close(store->db);
    if (store->lock_fd >= 0)
        close(store->lock_fd);
    free(store);
}

int cal_store_begin(struct cal_store *store, struct cal_error *err)
{
    return run(store, store->access == CAL_WRITES ? "BEGIN IMMEDIATE" : "BEGIN", err);
}

int cal_store_commit(struct cal_store *store, struct cal_error *err)
{
    return run(store, "COMMIT", err);
}

void cal_store_rollback(struct cal_store *store)
{
    if (!sqlite3_get_autocommit(store->db))
        (void)run(store, "ROLLBACK", NULL);
}

static sqlite3_stmt *bind_key(struct cal_store *store, int which, struct cal_key key)
{
    sqlite3_stmt *statement = store->statements[which];
    sqlite3_bind_int(statement, 1, (int)key.kind);
    sqlite3_bind_text(statement, 2, key.name.bytes, (int)key.name.size, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 3, key.index);
    return statement;
}

static int finish(sqlite3_stmt *statement, int rc)
{
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return rc;
}

/* No name or value is empty, so NULL means that memory ran out. */
static int read_column(sqlite3_stmt *statement, int column, struct cal_text *out,
                       struct cal_error *err)
{
    out->bytes = sqlite3_column_blob(statement, column);
    out->size = (size_t)sqlite3_column_bytes(statement, column);
    return out->bytes ? 0 : CAL_FAIL_NOMEM(err);
}

int cal_store_get(struct cal_store *store, struct cal_key key, struct cal_buffer *value,
                  struct cal_error *err)
{
    sqlite3_stmt *statement = bind_key(store, GET, key);
    int status = sqlite3_step(statement);
    struct cal_text blob = {0};
    int rc = status == SQLITE_ROW    ? read_column(statement, 0, &blob, err)
             : status == SQLITE_DONE ? CAL_FAIL(err, CAL_ENOTFOUND, "a record is missing")
                                     : fail(store, err);
    value->size = 0;
    if (!rc) {
        cal_buffer_append(value, blob.bytes, blob.size);
        rc = cal_buffer_check(value, err);
    }
    return finish(statement, rc);
}

static int change(struct cal_store *store, sqlite3_stmt *statement, struct cal_error *err)
{
    return finish(statement, sqlite3_step(statement) == SQLITE_DONE ? 0 : fail(store, err));
}

int cal_store_put(struct cal_store *store, struct cal_key key, const struct cal_buffer *value,
                  struct cal_error *err)
{
    if (value->failed)
        return CAL_FAIL_NOMEM(err);
    sqlite3_stmt *statement = bind_key(store, PUT, key);
    sqlite3_bind_blob64(statement, 4, value->bytes, value->size, SQLITE_STATIC);
    return change(store, statement, err);
}

int cal_store_remove(struct cal_store *store, struct cal_key key, int64_t last,
                     struct cal_error *err)
{
    sqlite3_stmt *statement = bind_key(store, REMOVE, key);
    sqlite3_bind_int64(statement, 4, last);
    return change(store, statement, err);
}

int cal_store_scan(struct cal_store *store, enum cal_kind kind, cal_visitor *visit, void *context,
                   struct cal_error *err)
{
    sqlite3_stmt *statement = store->statements[SCAN];
    sqlite3_bind_int(statement, 1, (int)kind);
    int rc = 0, status = SQLITE_DONE;
    while (!rc && (status = sqlite3_step(statement)) == SQLITE_ROW) {
        struct cal_key key = {.kind = kind, .index = sqlite3_column_int64(statement, 2)};
        struct cal_text value;
        if (!(rc = read_column(statement, 0, &value, err)) &&
            !(rc = read_column(statement, 1, &key.name, err)))
            rc = visit(context, key, value, err);
    }
    return finish(statement, rc || status == SQLITE_DONE ? rc : fail(store, err));
}
