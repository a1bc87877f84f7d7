/* The store on SQLite, in WAL mode with a sync at each commit.
 * Before 3.51.3, a checkpoint that races a write on another connection can lose commits. So one
 * connection does every write and every checkpoint, and the others are read-only. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/store/backend.h"
#include "server/store/files.h"

enum {
    APPLICATION_ID = 0x43414c42, /* "CALB" */
    CHECKPOINT_PAGES = 4096,     /* most pages are written again and again before that */
    RESTART_PAGES = 16384,
    RESTART_WAIT_MS = 40, /* every team's writes wait too */
};

static const char schema_format[] =
    "BEGIN IMMEDIATE;"
    "CREATE TABLE records (kind INTEGER NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL,"
    "  checksum INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, name, number)) STRICT;"
    "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT";

enum { BEGIN_READ, BEGIN_WRITE, COMMIT, GET, PUT, REMOVE, SCAN_NAME, SCAN_AFTER, N_STATEMENTS };

#define SELECT "SELECT value, checksum, name, number FROM records WHERE kind = ?1 AND "

static const char *const statement_texts[N_STATEMENTS] = {
    [BEGIN_READ] = "BEGIN",
    [BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [GET] = SELECT "name = ?2 AND number = ?3",
    [PUT] = "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT DO UPDATE SET checksum = ?4, value = ?5",
    [REMOVE] = "DELETE FROM records WHERE kind = ?1 AND name = ?2 AND number BETWEEN ?3 AND ?4",
    [SCAN_NAME] = SELECT "name = ?2 ORDER BY number LIMIT ?3",
    [SCAN_AFTER] = SELECT "name > ?2 ORDER BY name, number LIMIT ?3",
};

struct sqlite_store {
    struct cal_store base;
    sqlite3 *db;
    sqlite3_stmt *statements[N_STATEMENTS];
    int lock_fd;
    int restart_pages; /* the log's size at which a checkpoint next waits for readers */
};

static struct sqlite_store *self(struct cal_store *store)
{
    return (struct sqlite_store *)store;
}

static int fail(sqlite3 *db, struct cal_error *err)
{
    int status = sqlite3_errcode(db);
    if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB)
        return CAL_FAIL(err, CAL_EIO, "the database is damaged: %s", sqlite3_errmsg(db));
    return CAL_FAIL(err, status == SQLITE_NOMEM ? CAL_ENOMEM : CAL_EUNAVAILABLE, "the database: %s",
                    sqlite3_errmsg(db));
}

static int run(sqlite3 *db, const char *sql, struct cal_error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(db, err);
}

enum { ANSWER_BYTES = 256 };

static int ask(sqlite3 *db, const char *sql, char answer[ANSWER_BYTES], struct cal_error *err)
{
    sqlite3_stmt *statement = NULL;
    const unsigned char *text = NULL;
    int rc = 0;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW && (text = sqlite3_column_text(statement, 0)))
        snprintf(answer, ANSWER_BYTES, "%s", text);
    else
        rc = fail(db, err);
    sqlite3_finalize(statement);
    return rc;
}

/* Only reads. Gives 1 for an empty database, and 0 for a sound one of ours. */
static int inspect(sqlite3 *db, struct cal_error *err)
{
    char application[ANSWER_BYTES], version[ANSWER_BYTES], answer[ANSWER_BYTES];
    int rc = ask(db, "PRAGMA application_id", application, err);
    if (rc || (rc = ask(db, "PRAGMA user_version", version, err)) ||
        (rc = ask(db, "SELECT count(*) FROM sqlite_schema", answer, err)))
        return rc;
    if (strcmp(application, "0") == 0 && strcmp(answer, "0") == 0)
        return 1;
    if (strtol(application, NULL, 10) != APPLICATION_ID)
        return CAL_FAIL(err, CAL_EIO, "it is not a calibrant database");
    /* Unlike quick_check, this finds a damaged index, which would hide a run or a writer. */
    if ((rc = cal_schema_check(strtol(version, NULL, 10), err)) ||
        (rc = ask(db,
                  "SELECT replace(integrity_check, char(10), ' ') FROM pragma_integrity_check(1)",
                  answer, err)))
        return rc;
    if (strcmp(answer, "ok") != 0)
        return CAL_FAIL(err, CAL_EIO, "the database is damaged: %s; restore a backup", answer);
    return 0;
}

/* Queries that overlap without a gap would keep the log from ever starting over. So a long log
 * makes the checkpoint wait for them: briefly, and ever more seldom if that is not enough. */
static int checkpoint(void *context, sqlite3 *db, const char *name, int n_pages)
{
    struct sqlite_store *store = context;
    if (n_pages < RESTART_PAGES)
        store->restart_pages = RESTART_PAGES;
    if (n_pages >= store->restart_pages) {
        store->restart_pages += RESTART_PAGES;
        sqlite3_busy_timeout(db, RESTART_WAIT_MS);
        sqlite3_wal_checkpoint_v2(db, name, SQLITE_CHECKPOINT_RESTART, NULL, NULL);
        sqlite3_busy_timeout(db, store->base.timeout_ms);
    } else if (n_pages >= CHECKPOINT_PAGES) {
        sqlite3_wal_checkpoint(db, name);
    }
    return SQLITE_OK;
}

static int prepare_to_write(struct sqlite_store *store, struct cal_error *err)
{
    sqlite3 *db = store->db;
    const char *path = sqlite3_db_filename(db, "main");
    /* Closing a refused file must not move the log of a crash into it. */
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, cal_files_size(path, "-wal") > 0, NULL);
    int is_new = inspect(db, err);
    char mode[ANSWER_BYTES], schema[sizeof schema_format + 32];
    int rc = is_new < 0 ? is_new : cal_files_adopt(path, err);
    if (rc ||
        (rc = run(db,
                  "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
                  "PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -16384",
                  err)) ||
        (rc = ask(db, "PRAGMA journal_mode = WAL", mode, err)))
        return rc;
    if (strcmp(mode, "wal") != 0)
        return CAL_FAIL(err, CAL_EIO, "it cannot use a write-ahead log; put it on a local disk");
    sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    store->restart_pages = RESTART_PAGES;
    sqlite3_wal_hook(db, checkpoint, store);
    snprintf(schema, sizeof schema, schema_format, APPLICATION_ID, CAL_SCHEMA_VERSION);
    if (is_new)
        return run(db, schema, err);
    /* Records of earlier schemas stay readable, but an earlier release cannot read new ones. */
    char version[ANSWER_BYTES];
    if ((rc = ask(db, "PRAGMA user_version", version, err)) ||
        strtol(version, NULL, 10) == CAL_SCHEMA_VERSION)
        return rc;
    snprintf(schema, sizeof schema, "PRAGMA user_version = %d", CAL_SCHEMA_VERSION);
    return run(db, schema, err);
}

static int connect_to(struct sqlite_store *store, const char *location, struct cal_error *err)
{
    /* SQLite keeps its log beside the target of a link. With a folder in front, it cannot take a
     * name for ":memory:" or for a URI. */
    struct cal_buffer *path = &store->base.path;
    char *target = realpath(location, NULL);
    cal_buffer_printf(path, "%s%s", target || location[0] == '/' ? "" : "./",
                      target ? target : location);
    free(target);
    if (!cal_buffer_string(path))
        return CAL_FAIL_NOMEM(err);
    bool writes = store->base.access == CAL_WRITES;
    int rc = writes ? cal_files_claim(path->bytes, &store->lock_fd, err) : 0;
    if (rc)
        return rc;
    int flags = SQLITE_OPEN_NOMUTEX | (writes ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
    if (sqlite3_open_v2(path->bytes, &store->db, flags, NULL) != SQLITE_OK)
        return fail(store->db, err);
    sqlite3_busy_timeout(store->db, store->base.timeout_ms);
    if (writes && (rc = prepare_to_write(store, err)))
        return rc;
    for (int i = 0; i < N_STATEMENTS; i++)
        if (sqlite3_prepare_v3(store->db, statement_texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                               &store->statements[i], NULL) != SQLITE_OK)
            return fail(store->db, err);
    return 0;
}

static int open_file(struct cal_store *store, const char *location, struct cal_error *err)
{
    self(store)->lock_fd = -1;
    int rc = connect_to(self(store), location, err);
    return rc ? CAL_FAIL_AT(err, rc, "cannot open \"%s\"", location) : 0;
}

static void close_file(struct cal_store *store)
{
    for (int i = 0; i < N_STATEMENTS; i++)
        sqlite3_finalize(self(store)->statements[i]);
    sqlite3_close(self(store)->db);
    if (self(store)->lock_fd >= 0)
        close(self(store)->lock_fd);
}

static void rollback(struct cal_store *store)
{
    sqlite3 *db = self(store)->db;
    if (!sqlite3_get_autocommit(db))
        (void)run(db, "ROLLBACK", NULL);
    /* On a full disk, this lets the next commit use the log's room again. */
    if (store->access == CAL_WRITES && store->spoiled.code == CAL_EUNAVAILABLE)
        sqlite3_wal_checkpoint(db, NULL);
}

static sqlite3_stmt *bind_key(struct cal_store *store, int which, struct cal_key key)
{
    sqlite3_stmt *statement = self(store)->statements[which];
    sqlite3_bind_int(statement, 1, (int)key.kind);
    sqlite3_bind_text(statement, 2, key.name.bytes ? key.name.bytes : "", (int)key.name.size,
                      SQLITE_STATIC);
    sqlite3_bind_int64(statement, 3, key.index);
    return statement;
}

static struct cal_text column(sqlite3_stmt *statement, int which)
{
    const char *bytes = sqlite3_column_blob(statement, which);
    return (struct cal_text){bytes, (size_t)sqlite3_column_bytes(statement, which)};
}

/* Runs a statement to its end, and hands any rows to `take`. */
static int execute(sqlite3_stmt *statement, enum cal_record_kind kind, cal_blob_taker *take,
                   void *context, struct cal_error *err)
{
    sqlite3 *db = sqlite3_db_handle(statement);
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW && take) {
        struct cal_blob blob = {column(statement, 0), sqlite3_column_int64(statement, 1)};
        struct cal_key key = {kind, column(statement, 2), sqlite3_column_int64(statement, 3)};
        if (sqlite3_errcode(db) == SQLITE_NOMEM)
            status = SQLITE_NOMEM;
        if (status != SQLITE_ROW || !take(context, key, blob))
            break;
    }
    int rc = status == SQLITE_ROW || status == SQLITE_DONE ? 0 : fail(db, err);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return rc;
}

static int begin(struct cal_store *store, struct cal_error *err)
{
    int which = store->access == CAL_WRITES ? BEGIN_WRITE : BEGIN_READ;
    return execute(self(store)->statements[which], 0, NULL, NULL, err);
}

static int commit(struct cal_store *store, struct cal_error *err)
{
    return execute(self(store)->statements[COMMIT], 0, NULL, NULL, err);
}

static int get(struct cal_store *store, struct cal_key key, cal_blob_taker *take, void *context,
               struct cal_error *err)
{
    return execute(bind_key(store, GET, key), key.kind, take, context, err);
}

static int put(struct cal_store *store, struct cal_key key, struct cal_blob blob,
               struct cal_error *err)
{
    sqlite3_stmt *statement = bind_key(store, PUT, key);
    sqlite3_bind_int64(statement, 4, blob.checksum);
    sqlite3_bind_blob64(statement, 5, blob.value.bytes, blob.value.size, SQLITE_STATIC);
    return execute(statement, key.kind, NULL, NULL, err);
}

static int remove_keys(struct cal_store *store, struct cal_key key, int64_t last,
                       struct cal_error *err)
{
    sqlite3_stmt *statement = bind_key(store, REMOVE, key);
    sqlite3_bind_int64(statement, 4, last);
    return execute(statement, key.kind, NULL, NULL, err);
}

static int scan(struct cal_store *store, struct cal_key_range which, cal_blob_taker *take,
                void *context, struct cal_error *err)
{
    struct cal_key key = {which.kind, which.only.bytes ? which.only : which.after, which.limit};
    return execute(bind_key(store, which.only.bytes ? SCAN_NAME : SCAN_AFTER, key), which.kind,
                   take, context, err);
}

static void measure(struct cal_store *store, int64_t *live_bytes, int64_t *disk_room)
{
    char answer[ANSWER_BYTES];
    int rc = ask(self(store)->db,
                 "SELECT (page_count - freelist_count) * page_size"
                 " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                 answer, NULL);
    *live_bytes = rc ? cal_files_size(store->path.bytes, "") : strtoll(answer, NULL, 10);
    *disk_room = cal_files_room(self(store)->lock_fd);
}

static int backup(struct cal_store *store, const char *path, struct cal_error *err)
{
    char *sql = sqlite3_mprintf("VACUUM INTO %Q", path);
    int rc = sql ? run(self(store)->db, sql, err) : CAL_FAIL_NOMEM(err);
    sqlite3_free(sql);
    return rc;
}

const struct cal_backend cal_sqlite_backend = {
    .size = sizeof(struct sqlite_store),
    .open = open_file,
    .close = close_file,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .get = get,
    .put = put,
    .remove = remove_keys,
    .scan = scan,
    .measure = measure,
    .backup = backup,
};
