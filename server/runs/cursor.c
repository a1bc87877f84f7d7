#include "server/runs/cursor.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "server/store/record.h"

static int read_refused(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_cursor *cursor = out;
    msgpack_object_array numbers = {0};
    int rc = cal_read_array(value, &numbers, err);
    cursor->n_refused = CAL_MIN(numbers.size, (size_t)CAL_REFUSALS_KEPT);
    return rc ? rc : cal_read_ints(value, cursor->refused, cursor->n_refused, err);
}

static int read_cursor(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_cursor *cursor = out;
    const struct cal_field fields[] = {
        {"seq", cal_read_natural, &cursor->seq, CAL_REQUIRED},
        {"first_hash", cal_read_int, &cursor->first_hash, CAL_REQUIRED},
        {"updated", cal_read_int, &cursor->updated, CAL_REQUIRED},
        {"refused", read_refused, cursor, CAL_REQUIRED},
    };
    return cal_read_fields(value, fields, CAL_COUNT(fields), err);
}

int cal_cursor_load(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err)
{
    *cursor = (struct cal_cursor){0};
    int rc = cal_stored_find(store, (struct cal_key){CAL_KIND_WRITER, writer, 0}, read_cursor,
                             cursor, err);
    return rc == CAL_ENOTFOUND ? 0 : rc;
}

int cal_cursor_save(const struct cal_cursor *cursor, struct cal_store *store,
                    struct cal_text writer, struct cal_error *err)
{
    struct cal_buffer value = {0};
    struct cal_record record = cal_record_open(&value);
    cal_pack_int(cal_record_key(&record, "seq"), cursor->seq);
    cal_pack_int(cal_record_key(&record, "first_hash"), cursor->first_hash);
    cal_pack_int(cal_record_key(&record, "updated"), cursor->updated);
    cal_pack_ints(cal_record_key(&record, "refused"), cursor->refused, cursor->n_refused);
    int rc = cal_store_put(store, (struct cal_key){CAL_KIND_WRITER, writer, 0}, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

static int check_first(struct cal_cursor *cursor, struct cal_text writer,
                       const msgpack_object *batch, struct cal_error *err)
{
    struct cal_buffer packed = {0};
    cal_pack_object(&packed, batch);
    int rc = cal_buffer_check(&packed, err);
    int64_t hash = rc ? 0 : (int64_t)(XXH3_64bits(packed.bytes, packed.size) >> 1);
    cal_buffer_fini(&packed);
    if (!rc && cursor->seq > 0 && hash != cursor->first_hash)
        return CAL_FAIL(err, CAL_ECONFLICT,
                        "writer id \"%.*s\" was used before, with a different first batch; give "
                        "each process a random id of its own",
                        CAL_TEXT_ARG(writer));
    if (!rc)
        cursor->first_hash = hash;
    return rc;
}

int cal_cursor_check(struct cal_cursor *cursor, struct cal_ticket ticket,
                     const msgpack_object *batch, struct cal_error *err)
{
    if (ticket.seq - 1 > cursor->seq)
        return CAL_FAIL(err, CAL_ESEQUENCE,
                        "batch %" PRId64 " of writer \"%.*s\" came before batch %" PRId64
                        "; send that first",
                        ticket.seq, CAL_TEXT_ARG(ticket.writer), cursor->seq + 1);
    int rc = ticket.seq == 1 ? check_first(cursor, ticket.writer, batch, err) : 0;
    if (rc)
        return rc;
    for (size_t i = 0; i < cursor->n_refused; i++)
        if (cursor->refused[i] == ticket.seq)
            return CAL_FAIL(err, CAL_EINVALID,
                            "batch %" PRId64 " of writer \"%.*s\" was refused as invalid, which "
                            "used up its number; the next is %" PRId64,
                            ticket.seq, CAL_TEXT_ARG(ticket.writer), cursor->seq + 1);
    return ticket.seq <= cursor->seq;
}

void cal_cursor_advance(struct cal_cursor *cursor, bool refused)
{
    cursor->seq++;
    if (!refused)
        return;
    if (cursor->n_refused == CAL_REFUSALS_KEPT)
        memmove(cursor->refused, cursor->refused + 1,
                --cursor->n_refused * sizeof *cursor->refused);
    cursor->refused[cursor->n_refused++] = cursor->seq;
}
