#include "server/store/pgschema.h"

#include "server/store/backend.h"
#include "solver/base/array.h"

/* With these timeouts the database frees the locks of a node that has frozen or been cut off.
 * Plans are made once, perhaps while the table is empty, so they must not depend on its size. */
static const char session_format[] =
    "SELECT set_config(name, value, false) FROM (VALUES"
    " ('synchronous_commit', 'on'), ('default_transaction_isolation', 'read committed'),"
    " ('lock_timeout', '%d'), ('idle_in_transaction_session_timeout', '%d'),"
    " ('tcp_user_timeout', '%d'), ('tcp_keepalives_idle', '5'), ('tcp_keepalives_interval', '2'),"
    " ('tcp_keepalives_count', '3'), ('client_min_messages', 'warning'), ('jit', 'off'),"
    " ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'),"
    " ('plan_cache_mode', 'force_generic_plan')) AS s (name, value)";

/* Nodes that start together take turns, and only the first finds the tables missing.
 * A running node of schema 1 would take the records of schema 2 for damaged, and refuse batches for
 * good. With a column renamed its statements fail instead, so its clients keep theirs. */
static const char creation_format[] =
    "DO $$ BEGIN"
    " PERFORM pg_advisory_xact_lock(hashtext('calibrant'));"
    " IF NOT EXISTS (SELECT FROM pg_tables WHERE tablename = 'calibrant_schema'"
    "                AND schemaname = ANY (current_schemas(false))) THEN"
    "  CREATE TABLE calibrant_schema (version bigint PRIMARY KEY);"
    "  CREATE TABLE calibrant_records (kind bigint, name bytea, number bigint,"
    "    checksum bigint NOT NULL, value bytea NOT NULL, PRIMARY KEY (kind, name, number))"
    "    WITH (fillfactor = 50);"
    "  ALTER TABLE calibrant_records ALTER value SET STORAGE EXTERNAL;"
    " END IF;"
    " IF NOT EXISTS (SELECT FROM calibrant_schema WHERE version >= %d) THEN"
    "  INSERT INTO calibrant_schema VALUES (%d);"
    "  ALTER TABLE calibrant_records RENAME checksum TO digest;"
    " END IF; END $$";

static const char inspection[] =
    "SELECT max(version), (current_setting('fsync') = 'on')::int::bigint FROM calibrant_schema";

#define RECORDS "SELECT value, digest, name, number FROM calibrant_records WHERE kind = $1 AND "
#define UPSERT " ON CONFLICT (kind, name, number) DO UPDATE SET "
/* Names are UTF-8 without NUL, but the database's encoding may be any, so they go as hex. */
#define KEYS                                                                             \
    "(SELECT left(key, 1)::bigint AS kind, decode(substr(key, 2), 'hex') AS name, place" \
    " FROM unnest(string_to_array($1::text, ',')) WITH ORDINALITY AS t (key, place)) AS k"

/* An empty value stands for a key that is locked but absent. No other transaction sees one. */
static const struct {
    const char *name, *sql;
} statements[] = {
    {CAL_PG_GET, RECORDS "name = $2 AND number = $3 AND length(value) > 0"},
    {CAL_PG_PUT,
     "INSERT INTO calibrant_records VALUES ($1, $2, $3, $4, $5)" UPSERT "digest = $4, value = $5"},
    {CAL_PG_REMOVE,
     "DELETE FROM calibrant_records WHERE kind = $1 AND name = $2 AND number BETWEEN $3 AND $4"},
    {CAL_PG_SCAN_NAME,
     RECORDS "name = $2 AND number > $3 AND length(value) > 0 ORDER BY number LIMIT $4"},
    {CAL_PG_SCAN_AFTER, RECORDS "(name, number) > ($2, $3) AND length(value) > 0"
                                " ORDER BY name, number LIMIT $4"},
    /* Every node locks in the same order. A conflict locks the row even if it changes nothing. */
    {CAL_PG_LOCK, "INSERT INTO calibrant_records SELECT kind, name, 0, 0, '' FROM " KEYS
                  " ORDER BY kind, name" UPSERT "digest = 0 WHERE false"},
    {CAL_PG_GET_LOCKED, "SELECT r.value, r.digest FROM " KEYS
                        " LEFT JOIN LATERAL (SELECT * FROM calibrant_records WHERE kind = k.kind"
                        " AND name = k.name AND number = 0 LIMIT 1) AS r ON true ORDER BY place"},
    /* The few rows bound how many connections can be left waiting for a standby that is gone. */
    {CAL_PG_CONFIRM,
     "INSERT INTO calibrant_records SELECT -1, '', pg_backend_pid() % 8, 0, '-'"
     " WHERE current_setting('synchronous_standby_names') <> ''" UPSERT "digest = 0 RETURNING 1"},
};

struct findings {
    int64_t version;
    bool syncs;
};

static void take_findings(void *context, const PGresult *rows, int row)
{
    *(struct findings *)context =
        (struct findings){cal_pgrow_int(rows, row, 0), cal_pgrow_int(rows, row, 1)};
}

static int run_once(struct cal_pglink *link, struct cal_buffer *sql, struct cal_error *err)
{
    int rc =
        cal_buffer_string(sql) ? cal_pglink_queue_sql(link, sql->bytes, err) : CAL_FAIL_NOMEM(err);
    cal_buffer_fini(sql);
    return rc ? rc : cal_pglink_run(link, NULL, NULL, err);
}

int cal_pgschema_prepare(struct cal_pglink *link, const struct cal_store *store,
                         struct cal_error *err)
{
    struct cal_buffer sql = {0};
    int timeout_ms = link->timeout_ms;
    cal_buffer_printf(&sql, session_format, timeout_ms, timeout_ms, timeout_ms);
    int rc = run_once(link, &sql, err);
    if (!rc && store->access == CAL_WRITES) {
        cal_buffer_printf(&sql, creation_format, CAL_SCHEMA_VERSION, CAL_SCHEMA_VERSION);
        rc = run_once(link, &sql, err);
    }
    struct findings findings = {0};
    if (rc || (rc = cal_pglink_queue_sql(link, inspection, err)) ||
        (rc = cal_pglink_run(link, take_findings, &findings, err)))
        return rc;
    /* Not damage: a client must keep its batches, for a node of the newer release. */
    if (cal_schema_check(findings.version, err)) {
        err->code = CAL_EUNAVAILABLE;
        return CAL_FAIL_AT(err, CAL_EUNAVAILABLE, "PostgreSQL");
    }
    if (!findings.syncs && !store->is_vouched_for)
        return CAL_FAIL(
            err, CAL_EUNAVAILABLE,
            "PostgreSQL has fsync off, so a power cut would lose acknowledged "
            "batches; turn it on, or give --db-is-durable if its storage needs no fsync");
    for (size_t i = 0; i < CAL_COUNT(statements) && !rc; i++)
        rc = cal_pglink_queue_prepare(link, statements[i].name, statements[i].sql, err);
    return rc ? rc : cal_pglink_run(link, NULL, NULL, err);
}
