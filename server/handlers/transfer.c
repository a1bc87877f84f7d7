/* `backup`, `export` and `import`: files of any size, a chunk at a time.
 * The file lies in the daemon's scratch space meanwhile. So a slow client holds no snapshot open,
 * and nothing of an import is stored until all of it has come and is verified. */
#include "server/handlers/transfer.h"

#include <inttypes.h>
#include <unistd.h>

#include "server/handlers/handlers.h"
#include "server/runs/archive.h"
#include "server/store/files.h"

enum { CHUNK_BYTES = 4 << 20 };

static _Atomic int n_transfers;

int cal_transfer_begin(struct cal_transfer *transfer, struct cal_error *err)
{
    cal_transfer_end(transfer);
    transfer->counted = true;
    if (atomic_fetch_add(&n_transfers, 1) < CAL_MAX_TRANSFERS)
        return 0;
    cal_transfer_end(transfer);
    return CAL_FAIL(err, CAL_EUNAVAILABLE,
                    "the daemon is at its limit of %d backups, exports and imports; try again",
                    CAL_MAX_TRANSFERS);
}

void cal_transfer_end(struct cal_transfer *transfer)
{
    n_transfers -= transfer->counted;
    if (transfer->kind != CAL_NO_TRANSFER)
        close(transfer->fd);
    *transfer = (struct cal_transfer){0};
}

/* Starts anew at offset 0, and otherwise expects the transfer to go on where it stands. */
static int resume(struct cal_transfer *transfer, enum cal_transfer_kind kind, int64_t offset,
                  struct cal_error *err)
{
    if (offset == 0)
        return cal_transfer_begin(transfer, err);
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
    transfer->offset += (int64_t)n;
    if (rc || transfer->offset == size)
        cal_transfer_end(transfer);
    return rc;
}

int cal_query_backup(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    int64_t offset = 0;
    const struct cal_field fields[] = {{"offset", cal_read_natural, &offset, CAL_OPTIONAL}};
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = resume(transfer, CAL_BACKING_UP, offset, err)) ||
        (offset == 0 && (rc = cal_store_backup(store, &transfer->fd, err))))
        return rc;
    transfer->kind = CAL_BACKING_UP;
    return send_chunk(call, err);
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
    if (rc || (rc = resume(transfer, CAL_EXPORTING, offset, err)) ||
        (offset == 0 && (rc = cal_store_scratch(store, &transfer->fd, err))))
        return rc;
    transfer->kind = CAL_EXPORTING;
    if (offset == 0 && (rc = cal_archive_write(store, run, attempt, transfer->fd, err))) {
        cal_transfer_end(transfer);
        return rc;
    }
    return send_chunk(call, err);
}

static int read_bin(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_BIN)
        return cal_read_mismatch(value, "bin", err);
    *(struct cal_text *)out = (struct cal_text){value->via.bin.ptr, value->via.bin.size};
    return 0;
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
        {"data", read_bin, &chunk->data, CAL_REQUIRED},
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
    if (rc || (rc = resume(transfer, CAL_IMPORTING, chunk.offset, err)) ||
        (chunk.offset == 0 && (rc = cal_store_scratch(store, &transfer->fd, err))))
        return rc;
    transfer->kind = chunk.more ? CAL_IMPORTING : CAL_IMPORTED;
    transfer->offset += (int64_t)chunk.data.size;
    rc = cal_scratch_put(transfer->fd, chunk.offset, chunk.data.bytes, chunk.data.size, err);
    if (rc || (!chunk.more && (rc = cal_archive_verify(transfer->fd, err))))
        cal_transfer_end(transfer);
    return rc;
}

/* Runs for each chunk, so that a name which is taken is refused at the first. */
int cal_write_import(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_transfer *transfer = &call->session->transfer;
    struct chunk chunk = {0};
    struct cal_open_run *run = NULL;
    int rc = read_chunk(call, &chunk, err);
    if (!rc && !(rc = cal_transaction_run_or_new(tx, chunk.run, &run, err)) && run->exists)
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "there is a run \"%.*s\" already; delete it, or import under another name",
                      CAL_TEXT_ARG(chunk.run));
    if (!rc && transfer->kind == CAL_IMPORTED)
        rc = cal_archive_restore(tx, run, transfer->fd, err);
    if (rc || !chunk.more)
        cal_transfer_end(transfer);
    return rc;
}
