#include "server/runs/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uv.h>

#include "server/runs/tally.h"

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
            cal_head_fini(&run->stored.head);
            free(run);
        }
    }
}

static void end_transaction(struct cal_ledger *ledger, bool committed)
{
    bool keeps = committed && !cal_store_is_shared(ledger->store);
    for (struct cal_open_run *run = ledger->in_use; run; run = run->next_in_use) {
        if (!committed)
            forget_catalog(ledger, run);
        if (!(run->head_is_kept = keeps && run->changed))
            cal_head_fini(&run->stored.head);
        cal_timeline_fini(&run->waiting);
        run->in_use = false;
    }
    ledger->in_use = NULL;
    cal_names_fini(&ledger->claimed_runs);
    cal_names_fini(&ledger->claimed_writers);
    if (!keeps)
        cal_writers_fini(&ledger->writers);
    cal_batch_fini(&ledger->batch);
    if (llabs(ledger->now - ledger->last_sweep) >= IDLE_SECONDS) {
        forget_runs_used_before(ledger, ledger->now - IDLE_SECONDS);
        ledger->last_sweep = ledger->now;
    }
}

void cal_ledger_fini(struct cal_ledger *ledger)
{
    forget_runs_used_before(ledger, INT64_MAX);
    cal_writers_fini(&ledger->writers);
}

int cal_ledger_begin(struct cal_ledger *ledger, int64_t now, struct cal_error *err)
{
    /* That bounds their memory, and none that is kept can be old enough for a sweep. */
    if (now != ledger->now)
        cal_writers_fini(&ledger->writers);
    ledger->now = now;
    ledger->n_runs = -1;
    return cal_store_begin(ledger->store, err);
}

int cal_ledger_claim(struct cal_ledger *ledger, enum cal_kind kind, struct cal_text name,
                     struct cal_error *err)
{
    uint32_t id = 0;
    return cal_names_add(kind == CAL_KIND_HEAD ? &ledger->claimed_runs : &ledger->claimed_writers,
                         name, &id, err);
}

int cal_ledger_lock(struct cal_ledger *ledger, struct cal_error *err)
{
    const struct cal_names *runs = &ledger->claimed_runs, *writers = &ledger->claimed_writers;
    struct cal_key *keys = calloc(runs->n + writers->n + 1, sizeof *keys);
    if (!keys)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < runs->n; i++)
        keys[i] = (struct cal_key){CAL_KIND_HEAD, cal_names_text(runs, i), 0};
    for (uint32_t i = 0; i < writers->n; i++)
        keys[runs->n + i] = (struct cal_key){CAL_KIND_WRITER, cal_names_text(writers, i), 0};
    int rc = cal_store_lock(ledger->store, keys, runs->n + writers->n, err);
    free(keys);
    return rc;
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
    if (run->head_is_kept && run->last_used == ledger->now)
        return 0;
    run->head_is_kept = false;
    cal_head_fini(&stored->head);
    int rc = cal_head_load(&stored->head, stored->store, stored->name, err);
    run->exists = rc != CAL_ENOTFOUND;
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

static void use(struct cal_ledger *ledger, struct cal_open_run *run)
{
    if (run->in_use)
        return;
    run->waiting.highest = 0;
    run->changed = false;
    run->counted = run->exists;
    run->in_use = true;
    run->next_in_use = ledger->in_use;
    ledger->in_use = run;
}

int cal_ledger_run(struct cal_ledger *ledger, struct cal_text name, struct cal_open_run **out,
                   struct cal_error *err)
{
    struct cal_open_run *run = *out = find_or_add(ledger, name);
    if (!run)
        return CAL_FAIL_NOMEM(err);
    int rc = run->in_use ? 0 : load_run(ledger, run, err);
    run->last_used = ledger->now;
    if (!rc)
        use(ledger, run);
    return rc;
}

/* How many runs the transaction has made, less those that it has deleted. */
static int64_t count_gained(const struct cal_ledger *ledger)
{
    int64_t n = 0;
    for (const struct cal_open_run *run = ledger->in_use; run; run = run->next_in_use)
        n += run->exists - run->counted;
    return n;
}

/* Call it before a head is put or removed, since it may have to count them. */
static int load_tally(struct cal_ledger *ledger, struct cal_error *err)
{
    int64_t n = ledger->n_runs;
    int rc = n < 0 ? cal_tally_runs(ledger->store, &n, err) : 0;
    ledger->n_runs = rc ? -1 : n;
    return rc;
}

int cal_ledger_run_or_new(struct cal_ledger *ledger, struct cal_text name,
                          struct cal_open_run **out, struct cal_error *err)
{
    int64_t most = ledger->keeping.max_runs;
    int rc = cal_ledger_run(ledger, name, out, err);
    if (rc || (*out)->exists || (rc = load_tally(ledger, err)))
        return rc;
    if (most && ledger->n_runs + count_gained(ledger) >= most)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "run \"%.*s\" is past the limit of %" PRId64
                        " runs; delete some, or raise --max-runs",
                        CAL_TEXT_ARG(name), most);
    return 0;
}

static int new_stamp(int64_t *stamp, struct cal_error *err)
{
    int status = uv_random(NULL, NULL, stamp, sizeof *stamp, 0, NULL);
    return status ? CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", uv_strerror(status))
                  : 0;
}

int cal_ledger_adopt(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    forget_catalog(ledger, run);
    run->exists = run->changed = true;
    int rc = new_stamp(&stored->head.catalog_stamp, err);
    run->catalog_stamp = stored->head.catalog_stamp;
    return rc ? rc
              : cal_catalog_load(&stored->catalog, stored->store, stored->name,
                                 (size_t)stored->head.n_tensors, err);
}

static int check_age(struct cal_ledger *ledger, struct cal_ticket ticket, struct cal_error *err)
{
    int64_t horizon = 0, cutoff = ledger->now - ledger->keeping.writers_s;
    int rc =
        cal_tally_horizon(ledger->store, ledger->keeping.writers_s ? cutoff : 0, &horizon, err);
    return rc ? rc : cal_cursor_check_age(ticket, horizon, err);
}

int cal_ledger_cursor(struct cal_ledger *ledger, struct cal_text writer, struct cal_ticket ticket,
                      struct cal_cursor **out, struct cal_error *err)
{
    int rc = cal_writers_use(&ledger->writers, ledger->store, writer, out, err);
    if (rc)
        return rc;
    (*out)->updated = ledger->now;
    return (*out)->seq == 0 && ticket.sent ? check_age(ledger, ticket, err) : 0;
}

int cal_ledger_store_waiting(struct cal_open_run *run, struct cal_error *err)
{
    struct cal_timeline *waiting = &run->waiting;
    waiting->highest = run->stored.head.steps.last;
    int rc = cal_timeline_coarsen(waiting, err);
    for (size_t i = 0; i < waiting->n && !rc; i++)
        rc = cal_pieces_add(&run->stored, &waiting->sheets[i], false, err);
    cal_timeline_fini(waiting);
    waiting->highest = 0;
    return rc;
}

int cal_ledger_delete(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    use(ledger, run); /* one that is too damaged to load is not in use yet */
    int rc = load_tally(ledger, err);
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

/* Once nothing is left of the earlier attempts, their batches and tensors no longer count. */
static int recount(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    bool starts_over = head->oldest_attempt != head->attempt;
    for (size_t i = 0; i < head->n_pieces && starts_over; i++)
        starts_over = !head->pieces[i].earlier;
    if (!starts_over) {
        head->n_live_tensors += cal_catalog_count_gained(&run->catalog, head->oldest_attempt);
        return 0;
    }
    head->oldest_attempt = head->attempt;
    head->batches = head->attempt_batches;
    return cal_catalog_start_over(&run->catalog, head->attempt, &head->n_live_tensors, err);
}

static int save_run(struct cal_ledger *ledger, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    struct cal_head *head = &stored->head;
    int rc = new_stamp(&head->stamp, err);
    if (rc || (rc = recount(stored, err)))
        return rc;
    head->updated = ledger->now;
    head->n_tensors = (int64_t)stored->catalog.names.n;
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
    uint64_t start_ns = uv_hrtime();
    int64_t gained = count_gained(ledger);
    int rc = gained ? load_tally(ledger, err) : 0;
    if (!rc && gained)
        rc = cal_tally_save(ledger->store, CAL_TALLY_RUNS, ledger->n_runs + gained, err);
    for (struct cal_open_run *run = ledger->in_use; run && !rc; run = run->next_in_use)
        if (run->changed)
            rc = save_run(ledger, run, err);
    if (rc || (rc = cal_writers_save(&ledger->writers, ledger->store, err)) ||
        (rc = cal_store_commit(ledger->store, err)))
        return rc;
    ledger->commit_ns = uv_hrtime() - start_ns;
    end_transaction(ledger, true);
    return 0;
}

void cal_ledger_rollback(struct cal_ledger *ledger)
{
    cal_store_rollback(ledger->store);
    end_transaction(ledger, false);
}
