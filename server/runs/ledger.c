#include "server/runs/ledger.h"

#include <stdlib.h>
#include <uv.h>

enum { IDLE_SECONDS = 60 };

static void forget_catalog(struct cal_ledger *ledger, struct cal_open_run *run)
{
    cal_catalog_fini(&run->stored.catalog);
    run->catalog_stamp = 0;
    run->numbering = ++ledger->numberings;
}

static void forget_runs_used_before(struct cal_ledger *ledger, int64_t time)
{
    for (struct cal_open_run *run = ledger->runs, *next; run && ledger->runs; run = next) {
        next = run->hh.next;
        if (run->last_used < time) {
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see uthash's invariants. */
            HASH_DELETE(hh, ledger->runs, run);
            cal_catalog_fini(&run->stored.catalog);
            free(run);
        }
    }
}

static void end_transaction(struct cal_ledger *ledger, bool committed)
{
    for (struct cal_open_run *run = ledger->in_use; run; run = run->next_in_use) {
        if (!committed)
            forget_catalog(ledger, run);
        cal_head_fini(&run->stored.head);
        cal_timeline_fini(&run->waiting);
        run->in_use = false;
    }
    ledger->in_use = NULL;
    cal_names_fini(&ledger->writers);
    cal_batch_fini(&ledger->batch);
    if (llabs(ledger->now - ledger->last_sweep) >= IDLE_SECONDS) {
        forget_runs_used_before(ledger, ledger->now - IDLE_SECONDS);
        ledger->last_sweep = ledger->now;
    }
}

void cal_ledger_fini(struct cal_ledger *ledger)
{
    forget_runs_used_before(ledger, INT64_MAX);
    free(ledger->cursors);
}

int cal_ledger_begin(struct cal_ledger *ledger, int64_t now, struct cal_error *err)
{
    ledger->now = now;
    return cal_store_begin(ledger->store, err);
}

static struct cal_open_run *find_or_add(struct cal_ledger *ledger, struct cal_text name)
{
    struct cal_open_run *run;
    HASH_FIND(hh, ledger->runs, name.bytes, name.size, run);
    if (run || !(run = calloc(1, sizeof *run + name.size + 1)))
        return run;
    memcpy(run->name, name.bytes, name.size);
    run->stored = (struct cal_stored_run){.store = ledger->store, .name = {run->name, name.size}};
    run->numbering = ++ledger->numberings;
    HASH_ADD_KEYPTR(hh, ledger->runs, run->name, name.size, run);
    if (run->hh.tbl)
        return run;
    free(run);
    return NULL;
}

static int load_run(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    int rc = cal_head_load(&stored->head, stored->store, stored->name, err);
    run->exists = rc == 0;
    if (rc && rc != CAL_ENOTFOUND)
        return rc;
    if (run->catalog_stamp == stored->head.catalog_stamp)
        return 0;
    forget_catalog(ledger, run);
    rc = cal_catalog_load(&stored->catalog, stored->store, stored->name,
                          (size_t)stored->head.n_tensors, err);
    run->catalog_stamp = stored->head.catalog_stamp;
    if (rc) {
        forget_catalog(ledger, run);
        cal_head_fini(&stored->head);
    }
    return rc;
}

int cal_ledger_run(struct cal_ledger *ledger, struct cal_text name, struct cal_open_run **out,
                   struct cal_error *err)
{
    struct cal_open_run *run = *out = find_or_add(ledger, name);
    if (!run)
        return CAL_FAIL_NOMEM(err);
    run->last_used = ledger->now;
    int rc = run->in_use ? 0 : load_run(ledger, run, err);
    if (rc || run->in_use)
        return rc;
    run->waiting.highest = 0;
    run->changed = false;
    run->in_use = true;
    run->next_in_use = ledger->in_use;
    ledger->in_use = run;
    return 0;
}

int cal_ledger_cursor(struct cal_ledger *ledger, struct cal_text writer, struct cal_cursor **out,
                      struct cal_error *err)
{
    uint32_t id = cal_names_find(&ledger->writers, writer);
    if (id == CAL_NO_ID) {
        size_t n = ledger->writers.n;
        if (!CAL_RESERVE(ledger->cursors, ledger->cursors_capacity, n + 1))
            return CAL_FAIL_NOMEM(err);
        int rc = cal_cursor_load(&ledger->cursors[n], ledger->store, writer, err);
        if (rc || (rc = cal_names_add(&ledger->writers, writer, &id, err)))
            return rc;
    }
    *out = &ledger->cursors[id];
    (*out)->updated = ledger->now;
    return 0;
}

int cal_ledger_store_waiting(struct cal_open_run *run, struct cal_error *err)
{
    struct cal_timeline *waiting = &run->waiting;
    waiting->highest = run->stored.head.steps.last;
    int rc = cal_timeline_coarsen(waiting, err);
    for (size_t i = 0; i < waiting->n && !rc; i++) {
        const struct cal_sheet *sheet = &waiting->sheets[i];
        rc = cal_pieces_add(&run->stored, sheet->steps, &sheet->rows, false, err);
    }
    cal_timeline_fini(waiting);
    waiting->highest = 0;
    return rc;
}

int cal_ledger_delete(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    int rc = 0;
    for (enum cal_kind kind = CAL_KIND_HEAD; kind < CAL_KIND_END && !rc; kind++)
        rc = cal_store_remove(ledger->store, (struct cal_key){kind, run->stored.name, 0}, INT64_MAX,
                              err);
    forget_catalog(ledger, run);
    cal_head_fini(&run->stored.head);
    cal_timeline_fini(&run->waiting);
    run->waiting.highest = 0;
    run->exists = run->changed = false;
    return rc;
}

static int save_run(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    struct cal_head *head = &stored->head;
    int status = uv_random(NULL, NULL, &head->stamp, sizeof head->stamp, 0, NULL);
    if (status)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", uv_strerror(status));
    head->updated = ledger->now;
    head->n_tensors = (int64_t)stored->catalog.names.n;
    int rc = 0;
    if (stored->catalog.n_changes > 0) {
        run->catalog_stamp = head->catalog_stamp = head->stamp;
        rc = cal_catalog_save(&stored->catalog, stored->store, stored->name, err);
    }
    if (rc || (rc = cal_ledger_store_waiting(run, err)) || (rc = cal_pieces_fold(stored, err)))
        return rc;
    return cal_head_save(head, stored->store, stored->name, err);
}

int cal_ledger_commit(struct cal_ledger *ledger, struct cal_error *err)
{
    int rc = 0;
    for (struct cal_open_run *run = ledger->in_use; run && !rc; run = run->next_in_use)
        if (run->changed)
            rc = save_run(ledger, run, err);
    for (uint32_t id = 0; id < ledger->writers.n && !rc; id++)
        if (ledger->cursors[id].seq > 0)
            rc = cal_cursor_save(&ledger->cursors[id], ledger->store,
                                 cal_names_text(&ledger->writers, id), err);
    if (rc || (rc = cal_store_commit(ledger->store, err)))
        return rc;
    end_transaction(ledger, true);
    return 0;
}

void cal_ledger_rollback(struct cal_ledger *ledger)
{
    cal_store_rollback(ledger->store);
    end_transaction(ledger, false);
}
