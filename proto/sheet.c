#include "proto/sheet.h"

#include <inttypes.h>

#include "proto/limits.h"
#include "proto/summary.h"
#include "solver/base/names.h"
#include "solver/stats/range.h"
#include "solver/stats/summary.h"

enum { PART_BYTES = 8 << 20 };

static void pack_columns(struct cal_record *record, const struct cal_columns *columns)
{
    size_t n = columns->n;
    cal_ids_pack(cal_record_key(record, "ids"), columns->ids, n);
    cal_floats_pack(cal_record_key(record, "min"), columns->min, n, CAL_BINS);
    cal_floats_pack(cal_record_key(record, "max"), columns->max, n, CAL_BINS);
    cal_counts_pack_short(cal_record_key(record, "batches"), columns->batches, n, CAL_BINS);
    cal_counts_pack_short(cal_record_key(record, "count"), columns->count, n, CAL_BINS);
}

/* [id, summary] for an activation, [id, summary, step or nil] for a weight. */
static void pack_row(struct cal_buffer *out, const struct cal_row *row)
{
    cal_pack_array(out, row->weight ? 3 : 2);
    cal_pack_int(out, row->id);
    struct cal_record record = cal_record_open(out);
    cal_summary_pack_totals(&record, &row->summary);
    cal_summary_pack_detail(&record, &row->summary, CAL_BINS);
    if (row->weight && row->step < 0)
        cal_pack_nil(out);
    else if (row->weight)
        cal_pack_int(out, row->step);
}

size_t cal_rows_pack(struct cal_buffer *out, struct cal_span steps, const struct cal_rows *rows,
                     size_t first)
{
    size_t end = first;
    for (size_t bytes = 0; end < rows->n && bytes < PART_BYTES; end++)
        bytes += cal_row_bytes(&rows->items[end]);
    struct cal_record record = cal_record_open(out);
    cal_pack_span(cal_record_key(&record, "steps"), steps);
    if (first == 0 && rows->columns.n > 0)
        pack_columns(&record, &rows->columns);
    if (end > first)
        cal_pack_array(cal_record_key(&record, "rows"), end - first);
    for (size_t i = first; i < end; i++)
        pack_row(out, &rows->items[i]);
    return end;
}

static int check_id(uint64_t id, struct cal_error *err)
{
    if (id >= CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "tensor id %" PRIu64 " is past the limit of %d tensors",
                        id, CAL_MAX_TENSORS);
    return 0;
}

static int check_columns(struct cal_columns *columns, uint32_t *at_fault, struct cal_error *err)
{
    size_t i = cal_columns_verify(columns);
    if (i == columns->n)
        return 0;
    *at_fault = columns->ids[i];
    struct cal_row row = cal_columns_row(columns, i);
    int rc = cal_range_make(columns->min[i], columns->max[i], &row.summary.range, err);
    return rc ? rc : cal_summary_verify(&row.summary, err);
}

struct part {
    const msgpack_object *ids, *min, *max, *batches, *count;
    msgpack_object_array rows;
};

static int fill_columns(const struct part *part, struct cal_columns columns, size_t n,
                        struct cal_error *err)
{
    /* Counts are read at full width, so the ids pass through a column that is filled later. */
    if (cal_counts_read(part->ids, columns.count, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "ids");
    uint64_t all_bits = 0;
    for (size_t i = 0; i < n; i++) {
        all_bits |= columns.count[i];
        columns.ids[i] = (uint32_t)columns.count[i];
    }
    for (size_t i = 0; i < n && all_bits >= CAL_MAX_TENSORS; i++)
        if (check_id(columns.count[i], err))
            return CAL_ELIMIT;
    if (cal_floats_read(part->min, columns.min, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "min");
    if (cal_floats_read(part->max, columns.max, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "max");
    if (cal_counts_read(part->batches, columns.batches, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "batches");
    if (cal_counts_read(part->count, columns.count, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "count");
    return 0;
}

static int read_row(const msgpack_object *value, const struct cal_row_filter *filter,
                    struct cal_span steps, struct cal_rows *rows, uint32_t *at_fault,
                    struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size < 2 ||
        value->via.array.size > 3)
        return cal_read_mismatch(value, "[id, summary] or [id, summary, step]", err);
    const msgpack_object *items = value->via.array.ptr;
    int64_t id = 0;
    int rc = cal_read_natural(&items[0], &id, err);
    if (rc || (rc = check_id((uint64_t)id, err)))
        return rc;
    if (filter->wants && !filter->wants(filter->context, (uint32_t)id))
        return 0;
    struct cal_row *row = &rows->items[rows->n];
    *row = (struct cal_row){.id = (uint32_t)id, .weight = value->via.array.size == 3, .step = -1};
    if (row->weight && items[2].type != MSGPACK_OBJECT_NIL)
        rc = cal_read_natural(&items[2], &row->step, err);
    if (!rc && row->weight && !cal_span_holds(steps, cal_span_of(row->step)))
        rc = CAL_FAIL(err, CAL_EINVALID, "the weight's step is not among the batch's steps");
    cal_reader *read =
        filter->skips_histograms ? cal_read_summary_without_histogram : cal_read_summary;
    if (rc || (rc = read(&items[1], &row->summary, err)))
        *at_fault = row->id;
    rows->n += !rc;
    return rc;
}

static int read_rows(const msgpack_object *value, const struct cal_row_filter *filter,
                     struct cal_span *steps, struct cal_rows *rows, uint32_t *at_fault,
                     struct cal_error *err)
{
    static const msgpack_object none = {MSGPACK_OBJECT_ARRAY, {.array = {0, NULL}}};
    static const msgpack_object zero = {MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = 0}};
    static const msgpack_object one = {MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = 1}};
    struct part part = {&none, &none, &none, &one, &zero, {0, NULL}};
    const struct cal_field fields[] = {
        {"steps", cal_read_span, steps, CAL_OPTIONAL},
        {"ids", cal_read_any, &part.ids, CAL_OPTIONAL},
        {"min", cal_read_any, &part.min, CAL_OPTIONAL},
        {"max", cal_read_any, &part.max, CAL_OPTIONAL},
        {"batches", cal_read_any, &part.batches, CAL_OPTIONAL},
        {"count", cal_read_any, &part.count, CAL_OPTIONAL},
        {"rows", cal_read_array, &part.rows, CAL_OPTIONAL},
    };
    *steps = CAL_SPAN_EMPTY;
    *at_fault = CAL_NO_ID;
    int rc = cal_read_fields(value, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    size_t n = cal_counts_length(part.ids);
    if (n + part.rows.size > CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu rows are past the limit of %d", n + part.rows.size,
                        CAL_MAX_TENSORS);
    if ((rc = cal_rows_reserve(rows, n, part.rows.size, err)) ||
        (rc = fill_columns(&part, rows->columns, n, err)))
        return rc;
    rows->columns.n = n;
    rc = check_columns(&rows->columns, at_fault, err);
    for (uint32_t i = 0; i < part.rows.size && !rc; i++)
        rc = read_row(&part.rows.ptr[i], filter, *steps, rows, at_fault, err);
    return rc;
}

int cal_rows_read(const msgpack_object *value, struct cal_span *steps, struct cal_rows *rows,
                  uint32_t *at_fault, struct cal_error *err)
{
    return read_rows(value, &(struct cal_row_filter){0}, steps, rows, at_fault, err);
}

int cal_rows_read_some(const msgpack_object *value, const struct cal_row_filter *filter,
                       struct cal_rows *rows, struct cal_error *err)
{
    return read_rows(value, filter, &(struct cal_span){0}, rows, &(uint32_t){0}, err);
}
