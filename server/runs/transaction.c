#include "server/runs/transaction.h"

#include <stdlib.h>
#include <uv.h>

#include "server/runs/leftovers.h"
#include "server/runs/resume.h"
#include "server/store/record.h"

enum { IDLE_SECONDS = 60, UNCOUNTED_PART = 8 };
enum { MOST_KEPT_NAMES = 1 << 18 }; /* in the catalogs of runs that are not in use: about 64 MiB */

static void forget_catalog(struct cal_transaction *tx, struct cal_open_run *run)
{
    cal_catalog_fini(&run->stored.catalog);
    run->catalog_stamp = 0;
    run->numbering = ++tx->numberings;
}

static void forget_runs_used_before(struct cal_transaction *tx, int64_t time)
{
    for (struct cal_open_run *run = tx->runs, *next; run && tx->runs; run = next) {
        next = run->hh.next;
        if (run->last_used < time) {
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see uthash's invariants. */
            HASH_DELETE(hh, tx->runs, run);
            cal_catalog_fini(&run->stored.catalog);
            cal_head_fini(&run->stored.head);
            free(run);
        }
    }
}

static size_t count_kept_names(const struct cal_transaction *tx)
{
    size_t n = 0;
    for (const struct cal_open_run *run = tx->runs; run; run = run->hh.next)
        n += run->stored.catalog.names.n;
    return n;
}

static void end_transaction(struct cal_transaction *tx, bool committed)
{
    bool keeps = committed && !cal_store_is_shared(tx->store);
    for (struct cal_open_run *run = tx->in_use; run; run = run->next_in_use) {
        if (!committed)
            forget_catalog(tx, run);
        if (!(run->head_is_kept = keeps && run->changed))
            cal_head_fini(&run->stored.head);
        run->in_use = false;
    }
    tx->in_use = NULL;
    cal_names_fini(&tx->claimed_runs);
    cal_names_fini(&tx->claimed_writers);
    if (!keeps)
        cal_writers_fini(&tx->writers);
    if (!committed)
        cal_accounts_fini(&tx->accounts);
    cal_batch_fini(&tx->batch);
    if (tx->now != tx->last_sweep) {
        bool are_many = count_kept_names(tx) > MOST_KEPT_NAMES;
        forget_runs_used_before(tx, tx->now - (are_many ? 1 : IDLE_SECONDS));
        tx->last_sweep = tx->now;
    }
}

void cal_transaction_fini(struct cal_transaction *tx)
{
    forget_runs_used_before(tx, INT64_MAX);
    cal_writers_fini(&tx->writers);
    cal_accounts_fini(&tx->accounts);
}

int cal_transaction_begin(struct cal_transaction *tx, int64_t now, struct cal_error *err)
{
    /* That bounds their memory, and none that is kept can be old enough for a sweep. */
    if (now != tx->now)
        cal_writers_fini(&tx->writers);
    tx->now = now;
    return cal_store_begin(tx->store, err);
}

int cal_transaction_claim(struct cal_transaction *tx, enum cal_record_kind kind,
                          struct cal_text name, struct cal_error *err)
{
    uint32_t id = 0;
    return cal_names_add(kind == CAL_KIND_HEAD ? &tx->claimed_runs : &tx->claimed_writers, name,
                         &id, err);
}

int cal_transaction_lock(struct cal_transaction *tx, struct cal_error *err)
{
    const struct cal_names *runs = &tx->claimed_runs, *writers = &tx->claimed_writers;
    struct cal_key *keys = calloc(runs->n + writers->n + 1, sizeof *keys);
    if (!keys)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < runs->n; i++)
        keys[i] = (struct cal_key){CAL_KIND_HEAD, cal_names_text(runs, i), 0};
    for (uint32_t i = 0; i < writers->n; i++)
        keys[runs->n + i] = (struct cal_key){CAL_KIND_WRITER, cal_names_text(writers, i), 0};
    int rc = cal_store_lock(tx->store, keys, runs->n + writers->n, err);
    free(keys);
    return rc;
}

static struct cal_open_run *find_or_add(struct cal_transaction *tx, struct cal_text name)
{
    struct cal_open_run *run;
    HASH_FIND(hh, tx->runs, name.bytes, name.size, run);
    if (run || !(run = calloc(1, sizeof *run + name.size + 1)))
        return run;
    memcpy(run->name, name.bytes, name.size);
    run->stored = (struct cal_stored_run){.store = tx->store, .name = {run->name, name.size}};
    cal_head_init(&run->stored.head);
    run->numbering = ++tx->numberings;
    HASH_ADD_KEYPTR(hh, tx->runs, run->name, name.size, run);
    if (run->hh.tbl)
        return run;
    free(run);
    return NULL;
}

static int load_run(struct cal_transaction *tx, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    if (run->head_is_kept && run->last_used == tx->now)
        return 0;
    run->head_is_kept = false;
    cal_head_fini(&stored->head);
    int rc = cal_head_load(&stored->head, stored->store, stored->name, err);
    run->exists = rc != CAL_ENOTFOUND;
    if (rc && rc != CAL_ENOTFOUND)
        return rc;
    if (run->catalog_stamp == stored->head.catalog_stamp)
        return 0;
    forget_catalog(tx, run);
    rc = cal_catalog_load_for(stored, NULL, err);
    run->catalog_stamp = stored->head.catalog_stamp;
    if (rc) {
        forget_catalog(tx, run);
        cal_head_fini(&stored->head);
    }
    return rc;
}

static void use(struct cal_transaction *tx, struct cal_open_run *run)
{
    if (run->in_use)
        return;
    run->changed = run->head_changed = false;
    run->is_counted = run->exists;
    memcpy(run->counted_for, run->stored.head.owner.name, sizeof run->counted_for);
    run->in_use = true;
    run->next_in_use = tx->in_use;
    tx->in_use = run;
}

int cal_transaction_run(struct cal_transaction *tx, struct cal_text name, struct cal_open_run **out,
                        struct cal_error *err)
{
    struct cal_open_run *run = *out = find_or_add(tx, name);
    if (!run)
        return CAL_FAIL_NOMEM(err);
    int rc = run->in_use ? 0 : load_run(tx, run, err);
    run->last_used = tx->now;
    if (!rc)
        use(tx, run);
    return rc;
}

int cal_random(int64_t *number, struct cal_error *err)
{
    int status = uv_random(NULL, NULL, number, sizeof *number, 0, NULL);
    *number |= 1;
    return status ? CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", uv_strerror(status))
                  : 0;
}

int cal_transaction_adopt(struct cal_transaction *tx, struct cal_open_run *run,
                          struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    forget_catalog(tx, run);
    run->exists = run->changed = true;
    int rc = cal_random(&stored->head.catalog_stamp, err);
    run->catalog_stamp = stored->head.catalog_stamp;
    return rc ? rc : cal_catalog_load_for(stored, NULL, err);
}

int cal_transaction_check_age(struct cal_transaction *tx, struct cal_ticket ticket,
                              struct cal_error *err)
{
    int64_t horizon = 0, cutoff = tx->now - tx->keeping.writers_s;
    int rc = cal_horizon_load(tx->store, tx->keeping.writers_s ? cutoff : 0, &horizon, err);
    return rc ? rc : cal_writer_check_age(ticket, horizon, err);
}

int cal_transaction_writer(struct cal_transaction *tx, struct cal_text id, struct cal_ticket ticket,
                           struct cal_writer **out, struct cal_error *err)
{
    int rc = cal_writers_use(&tx->writers, tx->store, id, out, err);
    if (rc)
        return rc;
    (*out)->updated = tx->now;
    bool is_unknown = (*out)->seq == 0 && !(*out)->is_denied;
    return is_unknown && ticket.sent ? cal_transaction_check_age(tx, ticket, err) : 0;
}

/* Takes the run out of the accounts, as far as it is in them. */
static int discount(struct cal_transaction *tx, struct cal_open_run *run, struct cal_error *err)
{
    const struct cal_account less = {-1, -run->stored.head.counted};
    int rc = cal_accounts_lock(&tx->accounts, tx->store, tx->now, err);
    if (!rc && run->is_counted)
        rc = cal_accounts_add(&tx->accounts, run->counted_for, less, err);
    run->is_counted = false;
    return rc;
}

int cal_transaction_delete(struct cal_transaction *tx, struct cal_open_run *run,
                           struct cal_error *err)
{
    struct cal_text name = run->stored.name;
    bool is_damaged = !run->in_use; /* it could not be loaded */
    bool is_large = cal_head_bytes(&run->stored.head) > CAL_PART_BYTES;
    use(tx, run);
    int rc = discount(tx, run, err);
    for (enum cal_record_kind kind = CAL_KIND_HEAD;
         kind < (is_large ? CAL_KIND_HEAD + 1 : CAL_KIND_END) && !rc; kind++)
        rc = cal_store_remove(tx->store, (struct cal_key){kind, name, 0}, INT64_MAX, err);
    if (!rc && is_large)
        rc = cal_mark_save(tx->store, name, &(struct cal_mark){0}, err);
    if (!rc && is_damaged)
        rc = cal_accounts_recount(&tx->accounts, tx->store, err);
    tx->has_leftovers |= is_large;
    forget_catalog(tx, run);
    cal_head_fini(&run->stored.head);
    run->exists = run->changed = run->head_changed = false;
    return rc;
}

/* All daemons of a store take turns at the accounts, so a small change of size does not go there.
 */
static int count(struct cal_transaction *tx, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    int64_t bytes = cal_head_bytes(head);
    if (run->is_counted && strcmp(run->counted_for, head->owner.name) == 0 &&
        llabs(bytes - head->counted) <= head->counted / UNCOUNTED_PART)
        return 0;
    int rc = discount(tx, run, err);
    head->counted = bytes;
    return rc ? rc
              : cal_accounts_add(&tx->accounts, head->owner.name, (struct cal_account){1, bytes},
                                 err);
}

/* The current attempt's later steps change nothing of what it sees, so most commits count none. */
static int save_attempts(struct cal_stored_run *run, struct cal_error *err)
{
    struct cal_head *head = &run->head;
    bool recounts = run->catalog.is_unsaved;
    int rc = 0;
    for (size_t i = 0; i < head->n_attempts && !rc; i++) {
        struct cal_attempt *attempt = &head->attempts[i];
        recounts |= attempt->changed && (attempt->has_moved || i + 1 < head->n_attempts);
        rc = attempt->changed ? cal_buckets_save(run, attempt, err) : 0;
        attempt->changed = attempt->has_moved = false;
    }
    if (recounts)
        cal_resume_link(head);
    for (size_t i = 0; i < head->n_attempts && recounts; i++)
        head->attempts[i].n_tensors =
            cal_catalog_count(&run->catalog, cal_resume_totals(head, &head->attempts[i]).slots);
    return rc;
}

static int save_run(struct cal_transaction *tx, struct cal_open_run *run, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    struct cal_head *head = &stored->head;
    int rc = run->changed ? cal_random(&head->stamp, err) : 0;
    if (rc || (rc = save_attempts(stored, err)))
        return rc;
    if (run->changed)
        head->updated = tx->now;
    head->n_names = (int64_t)stored->catalog.names.n;
    if (stored->catalog.is_unsaved && !(rc = cal_random(&head->catalog_stamp, err)))
        rc = cal_catalog_save(&stored->catalog, stored->store, stored->name, err);
    run->catalog_stamp = head->catalog_stamp;
    head->schema_1_attempt = -1;
    if (!rc)
        rc = count(tx, run, err);
    struct cal_buffer value = {0};
    cal_head_pack(&value, head);
    if (!rc)
        rc = cal_store_put(stored->store, (struct cal_key){CAL_KIND_HEAD, stored->name, 0}, &value,
                           err);
    cal_buffer_fini(&value);
    return rc;
}

int cal_transaction_commit(struct cal_transaction *tx, struct cal_error *err)
{
    uint64_t start_ns = uv_hrtime();
    int rc = 0;
    for (struct cal_open_run *run = tx->in_use; run && !rc; run = run->next_in_use)
        if (run->changed || run->head_changed)
            rc = save_run(tx, run, err);
    if (rc || (rc = cal_writers_save(&tx->writers, tx->store, err)) ||
        (rc = cal_accounts_save(&tx->accounts, tx->store, err)) ||
        (rc = cal_store_commit(tx->store, err)))
        return rc;
    tx->commit_ns = uv_hrtime() - start_ns;
    end_transaction(tx, true);
    return 0;
}

void cal_transaction_rollback(struct cal_transaction *tx)
{
    cal_store_rollback(tx->store);
    end_transaction(tx, false);
}
