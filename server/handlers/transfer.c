/* `backup`, `export` and `import`: files of any size, a chunk at a time.
 * The file lies in the daemon's scratch space meanwhile. So a slow client holds no snapshot open,
 * and nothing of an import is stored until all of it has come and is verified. */
#include <inttypes.h>
#include <unistd.h>

#include "server/base/metrics.h"
#include "server/handlers/handlers.h"
#include "server/runs/owner.h"
#include "server/store/files.h"

enum { CHUNK_BYTES = 4 << 20 };

/* A query that has run out of memory may be run again, so its transfer stays as it was. */
static int end_if_failed(struct cal_transfer *transfer, int rc)
{
    if (rc && (rc != CAL_ENOMEM || transfer->offset == 0))
        cal_transfer_end(transfer);
    return rc;
}

static int begin(struct cal_call *call, enum cal_transfer_kind kind, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    cal_transfer_end(transfer);
    transfer->team = cal_team_of(call->grant);
    transfer->is_operators = kind == CAL_BACKING_UP || cal_grant_is_operator(call->grant);
    if (!transfer->is_operators ||
        cal_everyone.of[CAL_USE_TRANSFERS].used >= CAL_MAX_TRANSFERS + CAL_SPARE_TRANSFERS)
        return cal_team_hold(transfer->team, CAL_USE_TRANSFERS, &transfer->n_held, 1, err);
    cal_budget_hold(&transfer->team->of[CAL_USE_TRANSFERS], &transfer->n_held, 1);
    return 0;
}

static void count_scratch(struct cal_transfer *transfer, int64_t size)
{
    cal_budget_hold(&transfer->team->of[CAL_USE_SCRATCH], &transfer->scratch_held, (size_t)size);
}

/* Scratch files leave at least as much of the disk's room as they take. */
static int claim_scratch(struct cal_transfer *transfer, int64_t size, struct cal_error *err)
{
    if (transfer->is_operators) {
        count_scratch(transfer, size);
        return 0;
    }
    int64_t all = (int64_t)cal_everyone.of[CAL_USE_SCRATCH].used,
            room = cal_files_room(transfer->fd);
    if (all + size - (int64_t)transfer->scratch_held > (room + all) / 2) {
        cal_metric_add(CAL_METRIC_REFUSED_TRANSFERS, 1);
        return CAL_FAIL(
            err, CAL_EUNAVAILABLE,
            "the daemon's disk has no scratch room for %" PRId64 " bytes now; try again", size);
    }
    int rc =
        cal_team_hold(transfer->team, CAL_USE_SCRATCH, &transfer->scratch_held, (size_t)size, err);
    return rc ? CAL_FAIL_AT(err, rc, "a file of %" PRId64 " bytes", size) : 0;
}

static int open_scratch(struct cal_transfer *transfer, enum cal_transfer_kind kind,
                        struct cal_store *store, int64_t size, struct cal_error *err)
{
    int rc = cal_store_scratch(store, size, &transfer->fd, err);
    if (rc)
        return rc;
    transfer->kind = kind;
    return claim_scratch(transfer, size, err);
}

/* Starts anew at offset 0, and otherwise expects the transfer to go on where it stands. */
static int resume(struct cal_call *call, enum cal_transfer_kind kind, int64_t offset,
                  struct cal_error *err)
{
    const struct cal_transfer *transfer = &call->session->transfer;
    if (offset == 0)
        return begin(call, kind, err);
    if (transfer->kind != kind || transfer->offset != offset)
        return CAL_FAIL(err, CAL_ESEQUENCE,
                        "no transfer on this connection stands at offset %" PRId64
                        "; start again from 0",
                        offset);
    return 0;
}

static int send_chunk(struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    int64_t size = lseek(transfer->fd, 0, SEEK_END);
    size_t n = (size_t)CAL_MIN(size - transfer->offset, CHUNK_BYTES);
    struct cal_record record = cal_record_open(&call->result);
    cal_pack_int(cal_record_key(&record, "size"), size);
    cal_pack_bin(cal_record_key(&record, "data"), n);
    char *room = cal_buffer_extend(&call->result, n);
    int rc =
        room ? cal_scratch_get(transfer->fd, transfer->offset, room, n, err) : CAL_FAIL_NOMEM(err);
    count_scratch(transfer, size);
    if (!rc && (transfer->offset += (int64_t)n) == size)
        cal_transfer_end(transfer);
    return end_if_failed(transfer, rc);
}

int cal_query_backup(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    int64_t offset = 0;
    const struct cal_field fields[] = {{"offset", cal_read_natural, &offset, CAL_OPTIONAL}};
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = resume(call, CAL_BACKING_UP, offset, err)))
        return rc;
    if (offset == 0 && (rc = cal_store_backup(store, &transfer->fd, err)))
        return end_if_failed(transfer, rc);
    transfer->kind = CAL_BACKING_UP;
    return send_chunk(call, err);
}

static int start_export(struct cal_transfer *transfer, struct cal_store *store, struct cal_text run,
                        struct cal_text attempt, struct cal_error *err)
{
    struct cal_head head;
    int rc = cal_head_load(&head, store, run, err);
    if (!rc && !(rc = open_scratch(transfer, CAL_EXPORTING, store, cal_head_bytes(&head), err)))
        rc = cal_archive_write(store, run, attempt, transfer->fd, err);
    cal_head_fini(&head);
    return rc;
}

int cal_query_export(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    struct cal_text run = {0}, attempt = {0};
    int64_t offset = 0;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &run, CAL_REQUIRED},
        {"attempt", cal_read_name, &attempt, CAL_OPTIONAL},
        {"offset", cal_read_natural, &offset, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = resume(call, CAL_EXPORTING, offset, err)))
        return rc;
    if (offset == 0 && (rc = start_export(transfer, store, run, attempt, err)))
        return end_if_failed(transfer, rc);
    return send_chunk(call, err);
}

struct chunk {
    struct cal_text run, data;
    int64_t offset;
    bool more;
};

static int read_chunk(const struct cal_call *call, struct chunk *chunk, struct cal_error *err)
{
    const struct cal_field fields[] = {
        {"run", cal_read_name, &chunk->run, CAL_REQUIRED},
        {"data", cal_read_bytes, &chunk->data, CAL_REQUIRED},
        {"offset", cal_read_natural, &chunk->offset, CAL_OPTIONAL},
        {"more", cal_read_bool, &chunk->more, CAL_OPTIONAL},
    };
    return cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
}

int cal_query_import(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    struct chunk chunk = {0};
    int rc = read_chunk(call, &chunk, err);
    if (rc || (rc = resume(call, CAL_IMPORTING, chunk.offset, err)))
        return rc;
    int64_t size = chunk.offset + (int64_t)chunk.data.size;
    rc = chunk.offset ? claim_scratch(transfer, size, err)
                      : open_scratch(transfer, CAL_IMPORTING, store, size, err);
    if (rc ||
        (rc =
             cal_scratch_put(transfer->fd, chunk.offset, chunk.data.bytes, chunk.data.size, err)) ||
        (!chunk.more && (rc = cal_archive_verify(transfer->fd, err))))
        return end_if_failed(transfer, rc);
    transfer->kind = chunk.more ? CAL_IMPORTING : CAL_IMPORTED;
    transfer->offset = size;
    return 0;
}

/* Runs for each chunk, so that a name which is taken, or a quota, refuses it early. */
int cal_write_import(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    const struct cal_grant *grant = call->grant;
    struct chunk chunk = {0};
    struct cal_open_run *run = NULL;
    int rc = read_chunk(call, &chunk, err);
    if (!rc && !(rc = cal_transaction_run(tx, chunk.run, &run, err)) && run->exists)
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "there is a run \"%.*s\" already; delete it, or import under another name",
                      CAL_TEXT_ARG(chunk.run));
    /* An operator moves runs for others, so the file keeps its owner, and no quota is asked. */
    if (transfer->is_operators)
        grant = NULL;
    if (!rc)
        rc = cal_owner_check_room(tx, run, grant, transfer->restoring.id ? 0 : transfer->offset,
                                  err);
    if (!rc && transfer->kind == CAL_IMPORTED) {
        rc = cal_archive_restore(tx, run, transfer->fd, &transfer->restoring, err);
        if (rc == 1)
            return CAL_GOES_ON;
        if (!rc && grant && *grant->name)
            cal_owner_set(&run->stored.head, cal_text_of(grant->name));
    }
    if (rc || !chunk.more)
        cal_transfer_end(transfer);
    return rc;
}
