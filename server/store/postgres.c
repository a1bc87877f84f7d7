/* The store on PostgreSQL, which many daemons share.
 * A commit usually takes two round trips: one that begins, locks the runs' heads and the writers'
 * cursors and reads them, and one with all the writes and the COMMIT. The writer reads the latest
 * committed data, which its locks hold still; a query reads one snapshot. */
#include <endian.h>
#include <stdlib.h>
#include <uv.h>

#include "server/store/backend.h"
#include "server/store/pgschema.h"
#include "solver/base/array.h"
#include "solver/base/names.h"

enum {
    QUEUE_BYTES = 8 << 20,
    QUEUE_STATEMENTS = 2048,
    RECONNECT_NS = 100 * 1000 * 1000,
    SMALL_ROWS_A_PAGE = 256,
    LARGE_ROWS_A_PAGE = 8,
};

/* A key that the transaction has locked. */
struct held {
    enum cal_record_kind kind;
    struct cal_buffer name, value; /* as it was then; empty if it was absent */
    int64_t checksum;
    bool written;
};

struct postgres_store {
    struct cal_store base;
    struct cal_pglink link;
    char *url;
    bool has_begun;
    bool is_confirmed; /* a probe has passed on this link */

    struct cal_error outage; /* why the last try to connect failed */
    uint64_t retry_ns;

    struct cal_names spellings; /* of the held keys, as the statements take them */
    struct held *held;          /* by the same ids */
    size_t held_capacity, n_read;
};

static struct postgres_store *self(struct cal_store *store)
{
    return (struct postgres_store *)store;
}

/* While the database is away, most calls fail at once, so that requests do not pile up. */
static int reach(struct postgres_store *store, struct cal_error *err)
{
    if (cal_pglink_is_alive(&store->link))
        return 0;
    cal_pglink_close(&store->link);
    store->is_confirmed = false;
    if (uv_hrtime() >= store->retry_ns) {
        if (!cal_pglink_open(&store->link, store->url, &store->outage) &&
            !cal_pgschema_prepare(&store->link, &store->base, &store->outage))
            return 0;
        cal_pglink_close(&store->link);
        store->retry_ns = uv_hrtime() + RECONNECT_NS;
    }
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s", store->outage.message);
}

static int open_database(struct cal_store *store, const char *url, struct cal_error *err)
{
    int rc = cal_pglink_check_url(url, err);
    if (rc)
        return rc;
    self(store)->link.timeout_ms = store->timeout_ms;
    if (!(self(store)->url = strdup(url)))
        return CAL_FAIL_NOMEM(err);
    return store->access == CAL_WRITES ? reach(self(store), err) : 0;
}

static void end_transaction(struct postgres_store *store)
{
    for (size_t i = 0; i < store->spellings.n; i++) {
        cal_buffer_fini(&store->held[i].name);
        cal_buffer_fini(&store->held[i].value);
    }
    cal_names_fini(&store->spellings);
    store->has_begun = false;
}

static void close_database(struct cal_store *store)
{
    end_transaction(self(store));
    cal_pglink_close(&self(store)->link);
    free(self(store)->held);
    free(self(store)->url);
}

static void note_row(void *seen, const PGresult *rows, int row)
{
    (void)rows, (void)row;
    *(bool *)seen = true;
}

/* A primary that has been deposed may not know it yet, and would answer without the latest
 * batches. But no standby follows it any more, so it cannot commit a write. */
static int probe(struct cal_store *store, bool *replicated, struct cal_error *err)
{
    struct cal_pglink *link = &self(store)->link;
    int rc = reach(self(store), err);
    if (rc || (rc = cal_pglink_queue(link, CAL_PG_CONFIRM, NULL, 0, err)))
        return rc;
    rc = cal_pglink_run(link, note_row, replicated, err);
    self(store)->is_confirmed = rc == 0;
    return rc;
}

/* A commit that has timed out goes on waiting for the standby, and keeps its connection. So a new
 * link must pass a probe, of which only a few can wait, before it may leave another behind. */
static int begin(struct cal_store *store, struct cal_error *err)
{
    bool writes = store->access == CAL_WRITES, replicated = false;
    int rc = writes ? reach(self(store), err) : 0;
    if (!rc && !(writes && self(store)->is_confirmed))
        rc = probe(store, &replicated, err);
    self(store)->has_begun = rc == 0;
    const char *sql = writes ? "BEGIN" : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    return rc ? rc : cal_pglink_queue_sql(&self(store)->link, sql, err);
}

static int finish_with(struct postgres_store *store, const char *sql, struct cal_error *err)
{
    end_transaction(store);
    int rc = cal_pglink_queue_sql(&store->link, sql, err);
    return rc ? rc : cal_pglink_run(&store->link, NULL, NULL, err);
}

/* After a fault it hangs up. To cancel a COMMIT instead could make it pass for a success. */
static void rollback(struct cal_store *store)
{
    struct cal_error error;
    if (store->spoiled.code ||
        (self(store)->has_begun && finish_with(self(store), "ROLLBACK", &error)))
        cal_pglink_close(&self(store)->link);
    end_transaction(self(store));
}

/* The parameters are the key's three, then `*more` if it is given, and then `value` likewise. */
static int queue(struct cal_store *store, const char *statement, struct cal_key key,
                 const int64_t *more, const struct cal_text *value, struct cal_error *err)
{
    struct cal_pglink *link = &self(store)->link;
    const uint64_t numbers[] = {htobe64(key.kind), htobe64((uint64_t)key.index),
                                more ? htobe64((uint64_t)*more) : 0};
    const struct cal_text params[] = {{(const char *)&numbers[0], sizeof *numbers},
                                      key.name,
                                      {(const char *)&numbers[1], sizeof *numbers},
                                      {(const char *)&numbers[2], sizeof *numbers},
                                      value ? *value : (struct cal_text){0}};
    bool is_full = link->queued_bytes >= QUEUE_BYTES || link->n_queued >= QUEUE_STATEMENTS;
    int rc = is_full ? cal_pglink_run(link, NULL, NULL, err) : 0;
    return rc ? rc : cal_pglink_queue(link, statement, params, 3 + !!more + !!value, err);
}

static void spell(struct cal_buffer *out, struct cal_key key)
{
    static const char digits[] = "0123456789abcdef";
    char *room = cal_buffer_extend(out, 1 + 2 * key.name.size);
    if (!room)
        return;
    *room++ = digits[key.kind];
    for (size_t i = 0; i < key.name.size; i++) {
        *room++ = digits[(unsigned char)key.name.bytes[i] >> 4];
        *room++ = digits[key.name.bytes[i] & 15];
    }
}

/* Gives NULL in `*out` if the key is not held. */
static int find_held(struct postgres_store *store, struct cal_key key, struct held **out,
                     struct cal_error *err)
{
    *out = NULL;
    if (key.kind > CAL_KIND_HEAD || key.index != 0)
        return 0;
    struct cal_buffer spelling = {0};
    spell(&spelling, key);
    int rc = cal_buffer_check(&spelling, err);
    uint32_t id = rc ? CAL_NO_ID : cal_names_find(&store->spellings, cal_buffer_text(&spelling));
    *out = id == CAL_NO_ID ? NULL : &store->held[id];
    cal_buffer_fini(&spelling);
    return rc;
}

/* Appends the key to `list` unless it is held already. */
static int hold(struct postgres_store *store, struct cal_key key, struct cal_buffer *list,
                struct cal_error *err)
{
    size_t n = store->spellings.n, start = list->size;
    uint32_t id = 0;
    spell(list, key);
    if (list->failed || !CAL_RESERVE(store->held, store->held_capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    struct cal_text spelling = {list->bytes + start, list->size - start};
    int rc = cal_names_add(&store->spellings, spelling, &id, err);
    if (rc || id < n) {
        list->size = start;
        return rc;
    }
    cal_buffer_puts(list, ",");
    store->held[id] = (struct held){.kind = key.kind};
    cal_buffer_append(&store->held[id].name, key.name.bytes, key.name.size);
    return cal_buffer_check(list->failed ? list : &store->held[id].name, err);
}

static void take_held(void *context, const PGresult *rows, int row)
{
    struct postgres_store *store = context;
    if (store->n_read == store->spellings.n)
        return;
    struct held *held = &store->held[store->n_read++];
    struct cal_text value = cal_pgrow_text(rows, row, 0);
    cal_buffer_append(&held->value, value.bytes, value.size);
    held->checksum = cal_pgrow_int(rows, row, 1);
}

/* Reading is a statement of its own, so that it sees what the last holder of a lock committed. */
static int lock(struct cal_store *base, const struct cal_key *keys, size_t n, struct cal_error *err)
{
    struct postgres_store *store = self(base);
    struct cal_buffer list = {0};
    size_t first = store->n_read = store->spellings.n;
    int rc = 0;
    for (size_t i = 0; i < n && !rc; i++)
        rc = hold(store, keys[i], &list, err);
    struct cal_text param = {list.bytes, list.size - 1};
    if (!rc && list.size > 0 &&
        !(rc = cal_pglink_queue(&store->link, CAL_PG_LOCK, &param, 1, err)) &&
        !(rc = cal_pglink_queue(&store->link, CAL_PG_GET_LOCKED, &param, 1, err)))
        rc = cal_pglink_run(&store->link, take_held, store, err);
    for (size_t id = first; id < store->spellings.n && !rc; id++)
        rc = cal_buffer_check(&store->held[id].value, err);
    cal_buffer_fini(&list);
    return rc;
}

static int commit(struct cal_store *store, struct cal_error *err)
{
    int rc = 0;
    for (size_t id = 0; id < self(store)->spellings.n && !rc; id++) {
        const struct held *held = &self(store)->held[id];
        struct cal_key key = {held->kind, cal_buffer_text(&held->name), 0};
        if (held->value.size == 0 && !held->written)
            rc = queue(store, CAL_PG_REMOVE, key, &key.index, NULL, err);
    }
    return rc ? rc : finish_with(self(store), "COMMIT", err);
}

struct reading {
    cal_blob_taker *take;
    void *context;
    struct cal_key last; /* its name lies in `last_name` */
    struct cal_buffer last_name;
    int64_t n_rows;
    bool stopped;
};

static void take_record(void *context, const PGresult *rows, int row)
{
    struct reading *reading = context;
    struct cal_key key = {reading->last.kind, cal_pgrow_text(rows, row, 2),
                          cal_pgrow_int(rows, row, 3)};
    struct cal_blob blob = {cal_pgrow_text(rows, row, 0), cal_pgrow_int(rows, row, 1)};
    reading->stopped = reading->stopped || !reading->take(reading->context, key, blob);
    reading->n_rows++;
    reading->last_name.size = 0;
    cal_buffer_append(&reading->last_name, key.name.bytes, key.name.size);
    reading->last = (struct cal_key){key.kind, cal_buffer_text(&reading->last_name), key.index};
}

static int get(struct cal_store *store, struct cal_key key, cal_blob_taker *take, void *context,
               struct cal_error *err)
{
    struct held *held = NULL;
    int rc = find_held(self(store), key, &held, err);
    if (held && !held->written) {
        if (held->value.size > 0)
            take(context, key, (struct cal_blob){cal_buffer_text(&held->value), held->checksum});
        return 0;
    }
    struct reading reading = {.take = take, .context = context, .last = key};
    if (!rc && !(rc = queue(store, CAL_PG_GET, key, NULL, NULL, err)))
        rc = cal_pglink_run(&self(store)->link, take_record, &reading, err);
    cal_buffer_fini(&reading.last_name);
    return rc;
}

static int change(struct cal_store *store, const char *statement, struct cal_key key, int64_t more,
                  const struct cal_text *value, struct cal_error *err)
{
    struct held *held = NULL;
    int rc = find_held(self(store), key, &held, err);
    if (held)
        held->written = true;
    return rc ? rc : queue(store, statement, key, &more, value, err);
}

static int put(struct cal_store *store, struct cal_key key, struct cal_blob blob,
               struct cal_error *err)
{
    return change(store, CAL_PG_PUT, key, blob.checksum, &blob.value, err);
}

static int remove_keys(struct cal_store *store, struct cal_key key, int64_t last,
                       struct cal_error *err)
{
    return change(store, CAL_PG_REMOVE, key, last, NULL, err);
}

/* A page at a time, since libpq holds all of a result in memory. */
static int scan(struct cal_store *store, struct cal_key_range which, cal_blob_taker *take,
                void *context, struct cal_error *err)
{
    bool of_name = which.only.bytes;
    struct cal_key start = {which.kind, of_name ? which.only : which.after,
                            of_name ? -1 : INT64_MAX};
    struct reading reading = {.take = take, .context = context, .last = start};
    int64_t page = which.kind <= CAL_KIND_HEAD ? SMALL_ROWS_A_PAGE : LARGE_ROWS_A_PAGE;
    int rc = 0;
    for (int64_t asked = 0;
         !rc && !reading.stopped && reading.n_rows == asked && asked < which.limit;) {
        int64_t n = CAL_MIN(page, which.limit - asked);
        asked += n;
        rc = queue(store, of_name ? CAL_PG_SCAN_NAME : CAL_PG_SCAN_AFTER, reading.last, &n, NULL,
                   err);
        if (!rc && !(rc = cal_pglink_run(&self(store)->link, take_record, &reading, err)))
            rc = cal_buffer_check(&reading.last_name, err);
    }
    cal_buffer_fini(&reading.last_name);
    return rc;
}

static int backup(struct cal_store *store, const char *path, struct cal_error *err)
{
    (void)store, (void)path;
    return CAL_FAIL(err, CAL_EINVALID,
                    "this daemon keeps its data in PostgreSQL; back that up with its own tools, "
                    "such as pg_dump, or export single runs");
}

const struct cal_backend cal_postgres_backend = {
    .size = sizeof(struct postgres_store),
    .open = open_database,
    .close = close_database,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .lock = lock,
    .probe = probe,
    .get = get,
    .put = put,
    .remove = remove_keys,
    .scan = scan,
    .backup = backup,
};
