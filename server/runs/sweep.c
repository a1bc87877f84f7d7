/* A step looks for what is old without locks, and then checks each again under its lock. */
#include "server/runs/sweep.h"

#include <stdlib.h>

#include "server/base/log.h"
#include "server/runs/leftovers.h"
#include "server/store/record.h"

enum { RUNS_A_STEP = 64, WRITERS_A_STEP = 2048, LONGEST_REST_SECONDS = 600 };

struct search {
    int64_t cutoff, n_seen;
    struct cal_buffer last_name;
    struct cal_names old;
};

static int read_is_old_run(const msgpack_object *value, void *cutoff, struct cal_error *err)
{
    const msgpack_object *updated = cal_map_find(value, "updated");
    int64_t time = INT64_MAX;
    return updated && !cal_read_int(updated, &time, err) && time < *(int64_t *)cutoff;
}

static int read_is_old_writer(const msgpack_object *value, void *cutoff, struct cal_error *err)
{
    struct cal_writer writer = {0};
    bool is_old =
        !cal_read_writer(value, &writer, err) && cal_writer_is_old(&writer, *(int64_t *)cutoff);
    cal_writer_fini(&writer);
    return is_old;
}

/* What is damaged has no age, and stays. */
static int look_at(void *context, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    struct search *search = context;
    search->n_seen++;
    search->last_name.size = 0;
    cal_buffer_append(&search->last_name, key.name.bytes, key.name.size);
    cal_reader *is_old = key.kind == CAL_KIND_HEAD ? read_is_old_run : read_is_old_writer;
    uint32_t id = 0;
    return cal_stored_decode(key, value, is_old, &search->cutoff, NULL) == 1
               ? cal_names_add(&search->old, key.name, &id, err)
               : cal_buffer_check(&search->last_name, err);
}

static int delete_runs(struct cal_transaction *tx, const struct search *search,
                       struct cal_error *err)
{
    int rc = 0;
    for (uint32_t i = 0; i < search->old.n && !rc; i++) {
        struct cal_open_run *run = NULL;
        rc = cal_transaction_run(tx, cal_names_text(&search->old, i), &run, err);
        /* A run that is too damaged to load cannot have been written to since the search. */
        if (rc == CAL_EIO || (!rc && run->exists && run->stored.head.updated < search->cutoff)) {
            cal_log(CAL_INFO, "deleting a run past its retention", "run", run->name, NULL);
            rc = cal_transaction_delete(tx, run, err);
        }
    }
    return rc;
}

static int forget_writers(struct cal_transaction *tx, const struct search *search,
                          struct cal_error *err)
{
    struct cal_store *store = tx->store;
    int64_t horizon = 0;
    int rc = cal_store_lock(store, &CAL_HORIZON_KEY, 1, err);
    if (!rc)
        rc = cal_horizon_load(store, search->cutoff, &horizon, err);
    for (uint32_t i = 0; i < search->old.n && !rc; i++) {
        struct cal_key key = {CAL_KIND_WRITER, cal_names_text(&search->old, i), 0};
        struct cal_writer writer;
        rc = cal_writer_load(&writer, store, key.name, err);
        if (!rc && cal_writer_is_old(&writer, search->cutoff)) {
            horizon = CAL_MAX(horizon, writer.sent);
            rc = cal_store_remove(store, key, 0, err);
        }
        cal_writer_fini(&writer);
    }
    return rc ? rc : cal_stored_put_int(store, CAL_HORIZON_KEY, horizon, err);
}

static int remove_old(struct cal_transaction *tx, enum cal_record_kind kind,
                      const struct search *search, struct cal_error *err)
{
    int rc = 0;
    for (uint32_t i = 0; i < search->old.n && !rc; i++)
        rc = cal_transaction_claim(tx, kind, cal_names_text(&search->old, i), err);
    if (!rc && !(rc = cal_transaction_lock(tx, err)))
        rc = (kind == CAL_KIND_HEAD ? delete_runs : forget_writers)(tx, search, err);
    return rc ? rc : cal_transaction_commit(tx, err);
}

static int step(struct cal_pass *pass, enum cal_record_kind kind, int64_t keep_s,
                struct cal_transaction *tx, int64_t now, struct cal_error *err)
{
    if (keep_s == 0 || llabs(now - pass->ended) < CAL_MIN(keep_s / 4, LONGEST_REST_SECONDS))
        return 0;
    struct search search = {.cutoff = now - keep_s};
    struct cal_key_range page = {.kind = kind,
                                 .after = cal_buffer_text(&pass->after),
                                 .limit = kind == CAL_KIND_HEAD ? RUNS_A_STEP : WRITERS_A_STEP};
    int rc = cal_transaction_begin(tx, now, err);
    if (!rc)
        rc = cal_store_scan(tx->store, page, look_at, &search, err);
    if (rc || search.old.n == 0 || (rc = remove_old(tx, kind, &search, err)))
        cal_transaction_rollback(tx);
    if (rc || search.n_seen < page.limit) {
        cal_buffer_fini(&search.last_name);
        pass->ended = now;
    }
    cal_buffer_fini(&pass->after);
    pass->after = search.last_name;
    cal_names_fini(&search.old);
    return rc;
}

int cal_sweep_step(struct cal_sweep *sweep, struct cal_transaction *tx, int64_t now,
                   struct cal_error *err)
{
    const struct cal_keeping *keeping = &tx->keeping;
    int rc = step(&sweep->runs, CAL_KIND_HEAD, keeping->runs_s, tx, now, err);
    return rc ? rc : step(&sweep->writers, CAL_KIND_WRITER, keeping->writers_s, tx, now, err);
}

static int remove_part(struct cal_transaction *tx, struct cal_text run, struct cal_error *err)
{
    struct cal_mark mark;
    int rc = cal_transaction_claim(tx, CAL_KIND_HEAD, run, err);
    if (!rc && !(rc = cal_transaction_lock(tx, err)) &&
        !(rc = cal_mark_load(tx->store, run, &mark, err)) && cal_mark_is_stale(mark, tx->now))
        rc = cal_leftovers_clear(tx->store, run, CAL_PART_BYTES, err);
    return rc == CAL_ENOTFOUND ? 0 : CAL_MIN(rc, 0);
}

int cal_sweep_leftovers(struct cal_transaction *tx, int64_t now, struct cal_error *err)
{
    struct cal_buffer run = {0};
    int rc = cal_transaction_begin(tx, now, err);
    if (!rc && !(rc = cal_leftovers_find(tx->store, now, &run, err)) && run.size)
        rc = remove_part(tx, cal_buffer_text(&run), err);
    if (!rc && !(rc = cal_accounts_load(&tx->accounts, tx->store, now, err)))
        rc = cal_transaction_commit(tx, err);
    if (rc)
        cal_transaction_rollback(tx);
    tx->has_leftovers = !rc && run.size;
    cal_buffer_fini(&run);
    return rc;
}

void cal_sweep_fini(struct cal_sweep *sweep)
{
    cal_buffer_fini(&sweep->runs.after);
    cal_buffer_fini(&sweep->writers.after);
}
