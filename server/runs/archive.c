#include "server/runs/archive.h"

#include <endian.h>
#include <inttypes.h>
#include <unistd.h>

#include "proto/limits.h"
#include "server/runs/audit.h"
#include "server/runs/leftovers.h"
#include "server/store/files.h"
#include "server/store/record.h"

static const char magic[16] = "calibrant run 2\n", magic_1[16] = "calibrant run 1\n";
enum { MAGIC_NAME_BYTES = 14 };
#define END_MARK ((enum cal_record_kind)0)

/* Stands before each record. The last has END_MARK for its kind, and their number as its index. */
struct label {
    uint64_t kind, index, size, checksum; /* little-endian */
};

struct place {
    int fd;
    int64_t offset, n_records;
};

/* The name is left out, so that a run can be imported under another. */
static int64_t checksum_of(struct cal_key key, struct cal_text value)
{
    return cal_store_checksum((struct cal_key){.kind = key.kind, .index = key.index}, value);
}

static int write_record(void *context, struct cal_key key, struct cal_text value,
                        struct cal_error *err)
{
    struct place *at = context;
    if (!value.bytes)
        return cal_stored_decode(key, value, NULL, NULL, err);
    struct label label = {htole64(key.kind), htole64((uint64_t)key.index), htole64(value.size),
                          htole64((uint64_t)checksum_of(key, value))};
    int rc = cal_scratch_put(at->fd, at->offset, &label, sizeof label, err);
    if (!rc)
        rc = cal_scratch_put(at->fd, at->offset + (int64_t)sizeof label, value.bytes, value.size,
                             err);
    at->offset += (int64_t)(sizeof label + value.size);
    at->n_records++;
    return rc;
}

/* Leaves the attempt as the current one, and its parents as hidden ones. */
static int narrow(struct cal_head *head, struct cal_text run, struct cal_text id,
                  struct cal_error *err)
{
    struct cal_attempt *chosen = NULL;
    int rc = cal_head_choose(head, run, id, &chosen, err);
    if (rc)
        return rc;
    int64_t slot = chosen->slot, needed = slot;
    for (size_t i = head->n_attempts; i-- > 0;) {
        struct cal_attempt *attempt = &head->attempts[i];
        attempt->is_hidden = attempt->slot != slot;
        attempt->keeps_parent = true;
        if (attempt->slot == needed)
            needed = attempt->parent;
        else
            cal_head_remove(head, attempt);
    }
    head->model = (struct cal_model_note){.graph = CAL_NO_GRAPH};
    return 0;
}

static bool has_rows_at(const struct cal_head *head, int64_t index)
{
    for (size_t i = 0; i < head->n_attempts; i++) {
        const struct cal_pieces *pieces = &head->attempts[i].pieces;
        for (const struct cal_piece *p = pieces->items; p != pieces->items + pieces->n; p++)
            if (p->index <= index && index - p->index < p->n_records)
                return true;
    }
    return false;
}

struct narrowing {
    struct place *at;
    struct cal_head head;
};

static int write_if_used(void *context, struct cal_key key, struct cal_text value,
                         struct cal_error *err)
{
    const struct narrowing *narrowing = context;
    const struct cal_head *head = &narrowing->head;
    if ((key.kind == CAL_KIND_ROWS && !has_rows_at(head, key.index)) ||
        (key.kind == CAL_KIND_GRAPH && !cal_head_uses_graph(head, key.index)))
        return 0;
    struct cal_buffer packed = {0};
    /* A head of schema 1 lists one attempt, and must stay as its catalog is. */
    if (key.kind == CAL_KIND_HEAD && head->schema_1_attempt < 0)
        cal_head_pack(&packed, head);
    int rc = cal_buffer_check(&packed, err);
    if (!rc)
        rc = write_record(narrowing->at, key, packed.size ? cal_buffer_text(&packed) : value, err);
    cal_buffer_fini(&packed);
    return rc;
}

int cal_archive_write(struct cal_store *store, struct cal_text run, struct cal_text attempt, int fd,
                      struct cal_error *err)
{
    struct place at = {fd, sizeof magic, 0};
    struct narrowing narrowing = {.at = &at};
    int rc = cal_store_begin(store, err);
    if (!rc && !(rc = cal_head_load(&narrowing.head, store, run, err)) && attempt.bytes)
        rc = narrow(&narrowing.head, run, attempt, err);
    for (enum cal_record_kind kind = CAL_KIND_HEAD; kind < CAL_KIND_END && !rc; kind++) {
        const struct cal_key_range records = {.kind = kind, .only = run};
        rc = attempt.bytes ? cal_store_scan(store, records, write_if_used, &narrowing, err)
                           : cal_store_scan(store, records, write_record, &at, err);
    }
    cal_head_fini(&narrowing.head);
    cal_store_rollback(store);
    if (rc || (rc = cal_scratch_put(fd, 0, magic, sizeof magic, err)))
        return rc;
    return write_record(&at, (struct cal_key){.kind = END_MARK, .index = at.n_records},
                        cal_text_of(""), err);
}

/* Gives 1 and the next record, or 0 at the end. */
static int read_record(struct place *at, struct cal_key *key, struct cal_buffer *value,
                       struct cal_error *err)
{
    struct label label;
    int rc = cal_scratch_get(at->fd, at->offset, &label, sizeof label, err);
    if (rc)
        return rc;
    uint64_t kind = le64toh(label.kind), size = le64toh(label.size);
    int64_t left = lseek(at->fd, 0, SEEK_END) - (at->offset += (int64_t)sizeof label);
    if (kind >= CAL_KIND_END || (kind != END_MARK && kind < CAL_KIND_HEAD) ||
        size > CAL_MAX_MESSAGE_BYTES || le64toh(label.index) > INT64_MAX)
        return CAL_FAIL(err, CAL_EINVALID, "record %" PRId64 " has a wrong label", at->n_records);
    if ((int64_t)size > left)
        return CAL_FAIL(err, CAL_EINVALID, "it is cut short");
    *key = (struct cal_key){(enum cal_record_kind)kind, key->name, (int64_t)le64toh(label.index)};
    value->size = 0;
    if (!cal_buffer_extend(value, size + 1))
        return CAL_FAIL_NOMEM(err);
    value->size = size;
    if ((rc = cal_scratch_get(at->fd, at->offset, value->bytes, size, err)))
        return rc;
    if ((uint64_t)checksum_of(*key, cal_buffer_text(value)) != le64toh(label.checksum))
        return CAL_FAIL(err, CAL_EINVALID, "the checksum of record %" PRId64 " is wrong",
                        at->n_records);
    if (kind == END_MARK && (key->index != at->n_records || left != 0))
        return CAL_FAIL(err, CAL_EINVALID, "it lacks records, or goes on past its end");
    at->offset += (int64_t)size;
    at->n_records++;
    return kind != END_MARK;
}

static int check_magic(int fd, struct cal_error *err)
{
    char found[sizeof magic];
    int rc = cal_scratch_get(fd, 0, found, sizeof found, err);
    if (rc == CAL_EINVALID || (!rc && memcmp(found, magic, MAGIC_NAME_BYTES) != 0))
        return CAL_FAIL(err, CAL_EINVALID, "it was not written by `calibrant export`");
    if (!rc && memcmp(found, magic, sizeof magic) != 0 && memcmp(found, magic_1, sizeof magic) != 0)
        return CAL_FAIL(err, CAL_EINVALID, "it is from a newer release");
    return rc;
}

int cal_archive_verify(int fd, struct cal_error *err)
{
    struct place at = {fd, sizeof magic, 0};
    struct cal_key key = {0};
    struct cal_buffer value = {0};
    struct cal_audit audit;
    cal_audit_init(&audit);
    int rc = check_magic(fd, err);
    while (!rc && (rc = read_record(&at, &key, &value, err)) == 1)
        rc = cal_audit_record(&audit, key, cal_buffer_text(&value), err);
    if (!rc)
        rc = cal_audit_end(&audit, err);
    cal_audit_fini(&audit);
    cal_buffer_fini(&value);
    return rc ? CAL_FAIL_AT(err, rc, "the file cannot be imported") : 0;
}

/* Gives 1 if there are more. The head is left for the end, since it is what makes the run exist. */
static int put_part(struct cal_stored_run *run, int fd, struct cal_restoring *state,
                    struct cal_error *err)
{
    struct place at = {fd, state->offset, state->n_records};
    struct cal_key key = {.name = run->name};
    struct cal_buffer value = {0};
    int rc = 1;
    while (rc == 1 && at.offset - state->offset < CAL_PART_BYTES &&
           (rc = read_record(&at, &key, &value, err)) == 1) {
        if (key.kind == CAL_KIND_GRAPH || key.kind == CAL_KIND_SOLUTION)
            state->kept_bytes += (int64_t)value.size;
        if (key.kind != CAL_KIND_HEAD && cal_store_put(run->store, key, &value, err))
            rc = CAL_EUNAVAILABLE;
    }
    cal_buffer_fini(&value);
    state->offset = at.offset;
    state->n_records = at.n_records;
    return rc;
}

static int adopt(struct cal_transaction *tx, struct cal_open_run *run, int fd,
                 const struct cal_restoring *state, struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    struct cal_key key = {.name = run->stored.name};
    struct cal_buffer value = {0};
    int rc = read_record(&(struct place){fd, sizeof magic, 0}, &key, &value, err);
    if (rc == 1)
        rc = cal_stored_decode(key, cal_buffer_text(&value), cal_read_head, head, err);
    cal_buffer_fini(&value);
    head->kept_bytes = state->kept_bytes;
    /* Their connections were another daemon's. */
    for (size_t i = 0; i < head->n_attempts; i++)
        cal_presence_fini(&head->attempts[i].writers);
    return rc ? rc : cal_transaction_adopt(tx, run, err);
}

static int restore_part(struct cal_transaction *tx, struct cal_open_run *run, int fd,
                        struct cal_restoring *state, struct cal_error *err)
{
    struct cal_text name = run->stored.name;
    int rc = 0;
    if (!state->id) {
        if ((rc = cal_leftovers_clear(tx->store, name, CAL_PART_BYTES, err)) ||
            (rc = cal_random(&state->id, err)))
            return rc;
        state->offset = sizeof magic;
    }
    int more = put_part(&run->stored, fd, state, err);
    const struct cal_mark mark = {state->id, tx->now};
    if (more < 0 || (rc = cal_mark_save(tx->store, name, more ? &mark : NULL, err)))
        return rc ? rc : more;
    return more ? 1 : adopt(tx, run, fd, state, err);
}

int cal_archive_restore(struct cal_transaction *tx, struct cal_open_run *run, int fd,
                        struct cal_restoring *state, struct cal_error *err)
{
    struct cal_mark mark = {0};
    int rc = state->id ? cal_mark_load(tx->store, run->stored.name, &mark, err) : 0;
    if ((!rc || rc == CAL_ENOTFOUND) && mark.import != state->id)
        return CAL_FAIL(err, CAL_ECONFLICT,
                        "another write has taken the name \"%s\" meanwhile; import it again",
                        run->name);
    if (!rc && (rc = restore_part(tx, run, fd, state, err)) >= 0)
        return rc;
    /* Part of it may be written, so this must not pass for a refusal. */
    if (err)
        err->code = CAL_EUNAVAILABLE;
    return CAL_EUNAVAILABLE;
}
