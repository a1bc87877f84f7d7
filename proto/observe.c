#include "proto/observe.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/limits.h"
#include "proto/sheet.h"
#include "proto/summary.h"
#include "solver/base/names.h"

int cal_ticket_read(const msgpack_object *params, struct cal_ticket *out, struct cal_error *err)
{
    const msgpack_object *writer = cal_map_find(params, "writer"),
                         *seq = cal_map_find(params, "seq");
    *out = (struct cal_ticket){0};
    if (!writer != !seq)
        return CAL_FAIL(err, CAL_EINVALID, "give both writer and seq, or neither");
    if (!writer)
        return 0;
    int rc = cal_read_name(writer, &out->writer, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "writer");
    if (cal_read_natural(seq, &out->seq, NULL) || out->seq == 0) {
        rc = cal_read_mismatch(seq, "an integer from 1", err);
        return CAL_FAIL_AT(err, rc, "seq");
    }
    const msgpack_object *sent = cal_map_find(params, "sent");
    rc = sent ? cal_read_natural(sent, &out->sent, err) : 0;
    return rc ? CAL_FAIL_AT(err, rc, "sent") : 0;
}

int cal_read_elapsed(const msgpack_object *value, void *out, struct cal_error *err)
{
    int64_t *ms = out;
    int rc = cal_read_natural(value, ms, err);
    *ms = CAL_MAX(*ms, 1);
    return rc;
}

int cal_source_check(const struct cal_source *source, struct cal_error *err)
{
    if (source->n_ranks > CAL_MAX_RANKS || source->task > CAL_MAX_RANKS)
        return CAL_FAIL(err, CAL_ELIMIT, "%" PRId64 " ranks are past the limit of %d",
                        CAL_MAX(source->n_ranks, source->task), CAL_MAX_RANKS);
    if (source->rank == 0 && source->n_ranks == 0)
        return 0;
    if (source->rank < 0 || source->rank >= source->n_ranks)
        return CAL_FAIL(err, CAL_EINVALID,
                        "rank is %" PRId64 " of %" PRId64 " ranks; use 0 to ranks - 1",
                        source->rank, source->n_ranks);
    if (!source->attempt.bytes)
        return CAL_FAIL(err, CAL_EINVALID, "ranks need an attempt id that they all share");
    return 0;
}

bool cal_batch_key_varies(struct cal_text key)
{
    return cal_text_is(key, "age_ms") || cal_text_is(key, "ended_ms") ||
           cal_text_is(key, "revision") || cal_text_is(key, "lost");
}

static void pack_if_given(struct cal_record *record, const char *key, int64_t value)
{
    if (value > 0)
        cal_pack_int(cal_record_key(record, key), value);
}

void cal_batch_pack_start(struct cal_buffer *out, const struct cal_source *source,
                          struct cal_ticket ticket)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "run"), source->run);
    cal_pack_text(cal_record_key(&record, "writer"), ticket.writer);
    cal_pack_int(cal_record_key(&record, "seq"), ticket.seq);
    pack_if_given(&record, "sent", ticket.sent);
    if (source->attempt.bytes)
        cal_pack_text(cal_record_key(&record, "attempt"), source->attempt);
    pack_if_given(&record, "task", source->task);
    pack_if_given(&record, "started_ms", source->started_ms);
    pack_if_given(&record, "age_ms", source->age_ms);
    pack_if_given(&record, "ended_ms", source->ended_ms);
    pack_if_given(&record, "revision", source->revision);
    if (source->lost)
        cal_pack_bool(cal_record_key(&record, "lost"), true);
    if (source->n_ranks) {
        cal_pack_int(cal_record_key(&record, "rank"), source->rank);
        cal_pack_int(cal_record_key(&record, "ranks"), source->n_ranks);
    }
    cal_record_key(&record, "packed");
}

static int read_tensor(struct cal_batch *batch, const msgpack_object *value, bool weight,
                       struct cal_error *err)
{
    struct cal_rows *rows = &batch->rows;
    uint32_t id = (uint32_t)(rows->columns.n + rows->n);
    int rc = 0;
    if (!weight && value->type == MSGPACK_OBJECT_ARRAY) {
        struct cal_range range;
        if (!(rc = cal_read_range(value, &range, err)))
            cal_columns_append(&rows->columns, id, range, 1, 0);
        return rc;
    }
    if (!CAL_RESERVE(rows->items, rows->capacity, rows->n + 1))
        return CAL_FAIL_NOMEM(err);
    rows->items[rows->n] = (struct cal_row){.id = id, .weight = weight, .step = batch->steps.last};
    rc = cal_read_summary(value, &rows->items[rows->n].summary, err);
    rows->n += !rc;
    return rc;
}

static int read_named(struct cal_batch *batch, msgpack_object_map tensors, bool weight,
                      struct cal_error *err)
{
    struct cal_rows *rows = &batch->rows;
    size_t first = rows->columns.n + rows->n, n = first + tensors.size;
    if (n > CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu tensors are past the limit of %d", n,
                        CAL_MAX_TENSORS);
    if (!CAL_RESERVE(batch->names, batch->names_capacity, n))
        return CAL_FAIL_NOMEM(err);
    int rc = weight ? 0 : cal_rows_reserve(rows, rows->columns.n + tensors.size, 0, err);
    for (uint32_t i = 0; i < tensors.size && !rc; i++) {
        struct cal_text *name = &batch->names[first + i];
        if ((rc = cal_read_name(&tensors.ptr[i].key, name, err)))
            return CAL_FAIL_AT(err, rc, "the name of tensor %" PRIu32, i);
        if ((rc = read_tensor(batch, &tensors.ptr[i].val, weight, err)))
            return CAL_FAIL_AT(err, rc, "tensor \"%.*s\"", CAL_TEXT_ARG(*name));
    }
    return rc;
}

int cal_batch_read(struct cal_batch *batch, const msgpack_object *params, struct cal_error *err)
{
    const msgpack_object *ticket = NULL, *packed = NULL;
    msgpack_object_map ranges = {0}, summaries = {0}, weights = {0};
    int64_t step = -1;
    struct cal_source *source = &batch->source;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &source->run, CAL_REQUIRED},
        {"writer", cal_read_any, &ticket, CAL_OPTIONAL},
        {"seq", cal_read_any, &ticket, CAL_OPTIONAL},
        {"sent", cal_read_any, &ticket, CAL_OPTIONAL},
        {"attempt", cal_read_name, &source->attempt, CAL_OPTIONAL},
        {"task", cal_read_natural, &source->task, CAL_OPTIONAL},
        {"started_ms", cal_read_natural, &source->started_ms, CAL_OPTIONAL},
        {"age_ms", cal_read_elapsed, &source->age_ms, CAL_OPTIONAL},
        {"ended_ms", cal_read_elapsed, &source->ended_ms, CAL_OPTIONAL},
        {"revision", cal_read_natural, &source->revision, CAL_OPTIONAL},
        {"lost", cal_read_bool, &source->lost, CAL_OPTIONAL},
        {"rank", cal_read_natural, &source->rank, CAL_OPTIONAL},
        {"ranks", cal_read_natural, &source->n_ranks, CAL_OPTIONAL},
        {"step", cal_read_natural, &step, CAL_OPTIONAL},
        {"ranges", cal_read_map, &ranges, CAL_OPTIONAL},
        {"summaries", cal_read_map, &summaries, CAL_OPTIONAL},
        {"weights", cal_read_map, &weights, CAL_OPTIONAL},
        {"packed", cal_read_any, &packed, CAL_OPTIONAL},
    };
    *source = (struct cal_source){0};
    batch->at_fault = CAL_NO_ID;
    cal_rows_clear(&batch->rows);
    int rc = cal_read_fields(params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = cal_source_check(source, err)))
        return rc;
    if (source->n_ranks > 1 && !cal_map_find(params, "rank"))
        return CAL_FAIL(err, CAL_EINVALID, "key \"rank\" is missing; ranks needs it");
    batch->packed = packed;
    if (packed && (step >= 0 || ranges.size || summaries.size || weights.size))
        return CAL_FAIL(err, CAL_EINVALID,
                        "a packed batch has no step, ranges, summaries or weights beside it");
    if (packed &&
        !(rc = cal_rows_read(packed, &batch->steps, &batch->rows, &batch->at_fault, err)) &&
        batch->steps.last == INT64_MAX)
        return CAL_FAIL(err, CAL_EINVALID, "steps: the last step is missing");
    if (packed)
        return rc;
    batch->steps = cal_span_of(step);
    if ((rc = read_named(batch, ranges, false, err)) ||
        (rc = read_named(batch, summaries, false, err)))
        return rc;
    return read_named(batch, weights, true, err);
}

void cal_batch_fini(struct cal_batch *batch)
{
    cal_rows_fini(&batch->rows);
    free(batch->names);
    *batch = (struct cal_batch){0};
}
