#include "server/runs/writer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/store/record.h"

enum { STRETCHES_KEPT = 1024 };

void cal_writer_fini(struct cal_writer *writer)
{
    free(writer->refused);
    *writer = (struct cal_writer){0};
}

static int read_refused(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_writer *writer = out;
    msgpack_object_array stretches = {0};
    int rc = cal_read_array(value, &stretches, err);
    if (!rc && !CAL_RESERVE(writer->refused, writer->refused_capacity, stretches.size))
        rc = CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < stretches.size && !rc; i++)
        rc = cal_read_span(&stretches.ptr[i], &writer->refused[writer->n_refused++], err);
    return rc;
}

static int read_ties(const msgpack_object *value, void *out, struct cal_error *err)
{
    msgpack_object_array ties = {0};
    int rc = cal_read_array(value, &ties, err);
    for (uint32_t i = ties.size; i-- > 0 && !rc;) {
        int64_t v[4];
        if (!(rc = cal_read_ints(&ties.ptr[i], v, CAL_COUNT(v), err)))
            cal_writer_set_tie(out, (struct cal_tie){v[0], v[1], v[2], v[3]});
    }
    return rc;
}

int cal_read_writer(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_writer *writer = out;
    const struct cal_field fields[] = {
        {"seq", cal_read_natural, &writer->seq, CAL_REQUIRED},
        {"first_hash", cal_read_int, &writer->first_hash, CAL_REQUIRED},
        {"updated", cal_read_int, &writer->updated, CAL_REQUIRED},
        {"sent", cal_read_natural, &writer->sent, CAL_REQUIRED},
        {"saves", cal_read_natural, &writer->saves, CAL_REQUIRED},
        {"unsure", cal_read_natural, &writer->unsure, CAL_REQUIRED},
        {"denied", cal_read_bool, &writer->is_denied, CAL_OPTIONAL},
        {"pass", cal_read_int, &writer->pass, CAL_OPTIONAL},
        {"ties", read_ties, writer, CAL_OPTIONAL},
        {"refused", read_refused, writer, CAL_REQUIRED},
    };
    return cal_read_fields(value, fields, CAL_COUNT(fields), err);
}

int cal_writer_load(struct cal_writer *writer, struct cal_store *store, struct cal_text id,
                    struct cal_error *err)
{
    *writer = (struct cal_writer){0};
    int rc = cal_stored_find(store, (struct cal_key){CAL_KIND_WRITER, id, 0}, cal_read_writer,
                             writer, err);
    if (rc)
        cal_writer_fini(writer);
    return rc == CAL_ENOTFOUND ? 0 : rc;
}

static int save(struct cal_writer *writer, struct cal_store *store, struct cal_text id,
                struct cal_error *err)
{
    struct cal_buffer value = {0};
    struct cal_record record = cal_record_open(&value);
    cal_pack_int(cal_record_key(&record, "seq"), writer->seq);
    cal_pack_int(cal_record_key(&record, "first_hash"), writer->first_hash);
    cal_pack_int(cal_record_key(&record, "updated"), writer->updated);
    cal_pack_int(cal_record_key(&record, "sent"), writer->sent);
    cal_pack_int(cal_record_key(&record, "saves"), ++writer->saves);
    cal_pack_int(cal_record_key(&record, "unsure"), writer->unsure);
    if (writer->is_denied)
        cal_pack_bool(cal_record_key(&record, "denied"), true);
    if (writer->pass)
        cal_pack_int(cal_record_key(&record, "pass"), writer->pass);
    cal_pack_array(cal_record_key(&record, "refused"), writer->n_refused);
    for (size_t i = 0; i < writer->n_refused; i++)
        cal_pack_span(&value, writer->refused[i]);
    if (writer->n_ties > 0)
        cal_pack_array(cal_record_key(&record, "ties"), writer->n_ties);
    for (const struct cal_tie *tie = writer->ties; tie < writer->ties + writer->n_ties; tie++)
        cal_pack_ints(&value, (int64_t[]){tie->run, tie->attempt, tie->floor, tie->step}, 4);
    int rc = cal_store_put(store, (struct cal_key){CAL_KIND_WRITER, id, 0}, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

const struct cal_tie *cal_writer_tie(const struct cal_writer *writer, struct cal_text run)
{
    for (size_t i = 0; i < writer->n_ties; i++)
        if (writer->ties[i].run == cal_store_hash(run))
            return &writer->ties[i];
    return NULL;
}

void cal_writer_set_tie(struct cal_writer *writer, struct cal_tie tie)
{
    size_t at = 0;
    while (at < writer->n_ties && at < CAL_MAX_TIES - 1 && writer->ties[at].run != tie.run)
        at++;
    memmove(writer->ties + 1, writer->ties, at * sizeof tie);
    writer->ties[0] = tie;
    writer->n_ties = CAL_MAX(writer->n_ties, at + 1);
}

static bool varies(const msgpack_object *key)
{
    struct cal_text text;
    return cal_read_text(key, &text, NULL) == 0 && cal_batch_key_varies(text);
}

int cal_batch_hash(const msgpack_object *batch, int64_t *hash, struct cal_error *err)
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
    *hash = cal_store_hash(cal_buffer_text(&packed));
    cal_buffer_fini(&packed);
    return rc;
}

static int check_first(struct cal_writer *writer, struct cal_text id, const msgpack_object *batch,
                       struct cal_error *err)
{
    int64_t hash = 0;
    int rc = cal_batch_hash(batch, &hash, err);
    if (!rc && writer->seq > 0 && hash != writer->first_hash)
        return CAL_FAIL(err, CAL_ECONFLICT,
                        "writer id \"%.*s\" was used before, with a different first batch; give "
                        "each process a random id of its own",
                        CAL_TEXT_ARG(id));
    if (!rc)
        writer->first_hash = hash;
    return rc;
}

int cal_writer_check(struct cal_writer *writer, struct cal_ticket ticket,
                     const msgpack_object *batch, struct cal_error *err)
{
    if (ticket.seq - 1 > writer->seq)
        return CAL_FAIL(err, CAL_ESEQUENCE,
                        "batch %" PRId64 " of writer \"%.*s\" came before batch %" PRId64
                        "; send that first",
                        ticket.seq, CAL_TEXT_ARG(ticket.writer), writer->seq + 1);
    int rc = ticket.seq == 1 ? check_first(writer, ticket.writer, batch, err) : 0;
    if (rc || ticket.seq > writer->seq)
        return rc;
    if (ticket.seq <= writer->unsure)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "batch %" PRId64 " of writer \"%.*s\" came before, and too many have been "
                        "refused since to tell whether it was stored",
                        ticket.seq, CAL_TEXT_ARG(ticket.writer));
    for (size_t i = 0; i < writer->n_refused; i++)
        if (cal_span_holds(writer->refused[i], cal_span_of(ticket.seq)))
            return CAL_FAIL(err, CAL_EINVALID,
                            "batch %" PRId64 " of writer \"%.*s\" was refused, which "
                            "used up its number; the next is %" PRId64,
                            ticket.seq, CAL_TEXT_ARG(ticket.writer), writer->seq + 1);
    return 1;
}

int cal_writer_check_age(struct cal_ticket ticket, int64_t horizon, struct cal_error *err)
{
    if (ticket.sent > horizon)
        return 0;
    return CAL_FAIL(err, CAL_ELIMIT,
                    "batch %" PRId64 " of writer \"%.*s\" was first sent at Unix time %" PRId64
                    ", and the writers up to %" PRId64 " are forgotten, so it may be stored "
                    "already; drop it, or set the writer's clock if that time is wrong",
                    ticket.seq, CAL_TEXT_ARG(ticket.writer), ticket.sent, horizon);
}

int cal_writer_advance(struct cal_writer *writer, struct cal_ticket ticket, bool refused,
                       struct cal_error *err)
{
    if (refused && !CAL_RESERVE(writer->refused, writer->refused_capacity, writer->n_refused + 1))
        return CAL_FAIL_NOMEM(err);
    writer->sent = CAL_MAX(writer->sent, ticket.sent ? ticket.sent : INT64_MAX);
    writer->seq++;
    writer->is_denied = false;
    if (!refused)
        return 0;
    struct cal_span *stretches = writer->refused;
    if (writer->n_refused > 0 && stretches[writer->n_refused - 1].last == writer->seq - 1)
        stretches[writer->n_refused - 1].last++;
    else
        stretches[writer->n_refused++] = cal_span_of(writer->seq);
    if (writer->n_refused > STRETCHES_KEPT) {
        writer->unsure = stretches[0].last;
        memmove(stretches, stretches + 1, --writer->n_refused * sizeof *stretches);
    }
    return 0;
}

int cal_horizon_load(struct cal_store *store, int64_t if_damaged, int64_t *horizon,
                     struct cal_error *err)
{
    int rc = cal_stored_find(store, CAL_HORIZON_KEY, cal_read_int, horizon, err);
    if (rc != CAL_ENOTFOUND && rc != CAL_EIO)
        return rc;
    *horizon = rc == CAL_EIO ? if_damaged : -1;
    return 0;
}

void cal_writers_fini(struct cal_writers *writers)
{
    for (size_t id = 0; id < writers->names.n; id++)
        cal_writer_fini(&writers->items[id]);
    cal_names_fini(&writers->names);
    free(writers->items);
    *writers = (struct cal_writers){0};
}

int cal_writers_use(struct cal_writers *writers, struct cal_store *store, struct cal_text name,
                    struct cal_writer **out, struct cal_error *err)
{
    uint32_t id = cal_names_find(&writers->names, name);
    if (id == CAL_NO_ID) {
        if (!CAL_RESERVE(writers->items, writers->capacity, writers->names.n + 1))
            return CAL_FAIL_NOMEM(err);
        struct cal_writer *loaded = &writers->items[writers->names.n];
        int rc = cal_writer_load(loaded, store, name, err);
        if (rc || (rc = cal_names_add(&writers->names, name, &id, err))) {
            cal_writer_fini(loaded);
            return rc;
        }
    }
    *out = &writers->items[id];
    (*out)->is_used = true;
    return 0;
}

int cal_writers_save(struct cal_writers *writers, struct cal_store *store, struct cal_error *err)
{
    int rc = 0;
    for (uint32_t id = 0; id < writers->names.n && !rc; id++) {
        struct cal_writer *writer = &writers->items[id];
        if (writer->is_used && (writer->seq > 0 || writer->is_denied))
            rc = save(writer, store, cal_names_text(&writers->names, id), err);
        writer->is_used = false;
    }
    return rc;
}
