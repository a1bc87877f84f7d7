#include "server/runs/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "server/store/record.h"

enum { STRETCHES_KEPT = 1024 };

void cal_cursor_fini(struct cal_cursor *cursor)
{
    free(cursor->refused);
    *cursor = (struct cal_cursor){0};
}

static int read_refused(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_cursor *cursor = out;
    msgpack_object_array stretches = {0};
    int rc = cal_read_array(value, &stretches, err);
    if (!rc && !CAL_RESERVE(cursor->refused, cursor->refused_capacity, stretches.size))
        rc = CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < stretches.size && !rc; i++)
        rc = cal_read_span(&stretches.ptr[i], &cursor->refused[cursor->n_refused++], err);
    return rc;
}

int cal_read_cursor(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_cursor *cursor = out;
    const struct cal_field fields[] = {
        {"seq", cal_read_natural, &cursor->seq, CAL_REQUIRED},
        {"first_hash", cal_read_int, &cursor->first_hash, CAL_REQUIRED},
        {"updated", cal_read_int, &cursor->updated, CAL_REQUIRED},
        {"sent", cal_read_natural, &cursor->sent, CAL_REQUIRED},
        {"saves", cal_read_natural, &cursor->saves, CAL_REQUIRED},
        {"unsure", cal_read_natural, &cursor->unsure, CAL_REQUIRED},
        {"refused", read_refused, cursor, CAL_REQUIRED},
    };
    return cal_read_fields(value, fields, CAL_COUNT(fields), err);
}

int cal_cursor_load(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err)
{
    *cursor = (struct cal_cursor){0};
    int rc = cal_stored_find(store, (struct cal_key){CAL_KIND_WRITER, writer, 0}, cal_read_cursor,
                             cursor, err);
    if (rc)
        cal_cursor_fini(cursor);
    return rc == CAL_ENOTFOUND ? 0 : rc;
}

int cal_cursor_save(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err)
{
    struct cal_buffer value = {0};
    struct cal_record record = cal_record_open(&value);
    cal_pack_int(cal_record_key(&record, "seq"), cursor->seq);
    cal_pack_int(cal_record_key(&record, "first_hash"), cursor->first_hash);
    cal_pack_int(cal_record_key(&record, "updated"), cursor->updated);
    cal_pack_int(cal_record_key(&record, "sent"), cursor->sent);
    cal_pack_int(cal_record_key(&record, "saves"), ++cursor->saves);
    cal_pack_int(cal_record_key(&record, "unsure"), cursor->unsure);
    cal_pack_array(cal_record_key(&record, "refused"), cursor->n_refused);
    for (size_t i = 0; i < cursor->n_refused; i++)
        cal_pack_span(&value, cursor->refused[i]);
    int rc = cal_store_put(store, (struct cal_key){CAL_KIND_WRITER, writer, 0}, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

static bool varies(const msgpack_object *key)
{
    struct cal_text text;
    return cal_read_text(key, &text, NULL) == 0 && cal_batch_key_varies(text);
}

static int check_first(struct cal_cursor *cursor, struct cal_text writer,
                       const msgpack_object *batch, struct cal_error *err)
{
    struct cal_buffer packed = {0};
    const msgpack_object_kv *pairs = batch->via.map.ptr;
    size_t n = 0;
    for (uint32_t i = 0; i < batch->via.map.size; i++)
        n += !varies(&pairs[i].key);
    cal_pack_map(&packed, n);
    for (uint32_t i = 0; i < batch->via.map.size; i++) {
        if (!varies(&pairs[i].key)) {
            cal_pack_object(&packed, &pairs[i].key);
            cal_pack_object(&packed, &pairs[i].val);
        }
    }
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
    if (rc || ticket.seq > cursor->seq)
        return rc;
    if (ticket.seq <= cursor->unsure)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "batch %" PRId64 " of writer \"%.*s\" came before, and too many have been "
                        "refused since to tell whether it was stored",
                        ticket.seq, CAL_TEXT_ARG(ticket.writer));
    for (size_t i = 0; i < cursor->n_refused; i++)
        if (cal_span_holds(cursor->refused[i], cal_span_of(ticket.seq)))
            return CAL_FAIL(err, CAL_EINVALID,
                            "batch %" PRId64 " of writer \"%.*s\" was refused, which "
                            "used up its number; the next is %" PRId64,
                            ticket.seq, CAL_TEXT_ARG(ticket.writer), cursor->seq + 1);
    return 1;
}

int cal_cursor_check_age(struct cal_ticket ticket, int64_t horizon, struct cal_error *err)
{
    if (ticket.sent > horizon)
        return 0;
    return CAL_FAIL(err, CAL_ELIMIT,
                    "batch %" PRId64 " of writer \"%.*s\" was first sent at Unix time %" PRId64
                    ", and the writers up to %" PRId64 " are forgotten, so it may be stored "
                    "already; drop it, or set the writer's clock if that time is wrong",
                    ticket.seq, CAL_TEXT_ARG(ticket.writer), ticket.sent, horizon);
}

int cal_cursor_advance(struct cal_cursor *cursor, struct cal_ticket ticket, bool refused,
                       struct cal_error *err)
{
    if (refused && !CAL_RESERVE(cursor->refused, cursor->refused_capacity, cursor->n_refused + 1))
        return CAL_FAIL_NOMEM(err);
    cursor->sent = CAL_MAX(cursor->sent, ticket.sent ? ticket.sent : INT64_MAX);
    cursor->seq++;
    if (!refused)
        return 0;
    struct cal_span *stretches = cursor->refused;
    if (cursor->n_refused > 0 && stretches[cursor->n_refused - 1].last == cursor->seq - 1)
        stretches[cursor->n_refused - 1].last++;
    else
        stretches[cursor->n_refused++] = cal_span_of(cursor->seq);
    if (cursor->n_refused > STRETCHES_KEPT) {
        cursor->unsure = stretches[0].last;
        memmove(stretches, stretches + 1, --cursor->n_refused * sizeof *stretches);
    }
    return 0;
}
