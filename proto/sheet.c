#include "proto/sheet.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/limits.h"
#include "proto/summary.h"
#include "solver/base/names.h"
#include "solver/summary/range.h"

enum { PART_BYTES = 8 << 20 };

struct columns {
    uint64_t *ids, *batches, *count;
    float *min, *max;
};

/* All the columns lie in one block, which starts at `ids`. */
static bool columns_init(struct columns *columns, size_t n)
{
    uint64_t *block = malloc((n + 1) * (3 * sizeof(uint64_t) + 2 * sizeof(float)));
    if (!block)
        return false;
    float *floats = (void *)(block + 3 * n);
    *columns = (struct columns){block, block + n, block + 2 * n, floats, floats + n};
    return true;
}

static bool fits_columns(const struct cal_row *row)
{
    const struct cal_summary *s = &row->summary;
    return !row->weight && !s->slices && !s->histogram && !cal_range_is_empty(s->range) &&
           !(s->nan | s->pos_inf | s->neg_inf | s->whole);
}

static void pack_counts(struct cal_buffer *out, const uint64_t *counts, size_t n)
{
    if (n > 0 && memcmp(counts, counts + 1, (n - 1) * sizeof *counts) == 0)
        cal_pack_int(out, (int64_t)counts[0]);
    else
        cal_counts_pack(out, counts, n, CAL_BINS);
}

static void pack_columns(struct cal_record *record, const struct cal_row *rows, size_t n_rows,
                         size_t n)
{
    struct columns columns;
    if (!columns_init(&columns, n)) {
        record->out->failed = true;
        return;
    }
    size_t at = 0;
    for (size_t i = 0; i < n_rows; i++) {
        if (n < n_rows && !fits_columns(&rows[i]))
            continue;
        columns.ids[at] = rows[i].id;
        columns.batches[at] = rows[i].summary.batches;
        columns.count[at] = rows[i].summary.count;
        columns.min[at] = rows[i].summary.range.min;
        columns.max[at++] = rows[i].summary.range.max;
    }
    cal_counts_pack(cal_record_key(record, "ids"), columns.ids, at, CAL_BINS);
    cal_floats_pack(cal_record_key(record, "min"), columns.min, at, CAL_BINS);
    cal_floats_pack(cal_record_key(record, "max"), columns.max, at, CAL_BINS);
    pack_counts(cal_record_key(record, "batches"), columns.batches, at);
    pack_counts(cal_record_key(record, "count"), columns.count, at);
    free(columns.ids);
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

size_t cal_rows_pack(struct cal_buffer *out, struct cal_span steps, const struct cal_row *rows,
                     size_t n)
{
    size_t n_rows = 0, n_in_columns = 0;
    for (size_t bytes = 0; n_rows < n && bytes < PART_BYTES; n_rows++) {
        bool fits = fits_columns(&rows[n_rows]);
        n_in_columns += fits;
        bytes += fits ? sizeof *rows : cal_row_bytes(&rows[n_rows]);
    }
    struct cal_record record = cal_record_open(out);
    cal_pack_span(cal_record_key(&record, "steps"), steps);
    if (n_in_columns > 0)
        pack_columns(&record, rows, n_rows, n_in_columns);
    if (n_in_columns < n_rows) {
        cal_pack_array(cal_record_key(&record, "rows"), n_rows - n_in_columns);
        for (size_t i = 0; i < n_rows; i++)
            if (!fits_columns(&rows[i]))
                pack_row(out, &rows[i]);
    }
    return n_rows;
}

static int check_id(uint64_t id, struct cal_error *err)
{
    if (id >= CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "tensor id %" PRIu64 " is past the limit of %d tensors",
                        id, CAL_MAX_TENSORS);
    return 0;
}

static int rows_of_columns(struct columns columns, size_t n, struct cal_rows *rows,
                           uint32_t *at_fault, struct cal_error *err)
{
    for (size_t i = 0; i < n; i++) {
        int rc = check_id(columns.ids[i], err);
        if (rc)
            return rc;
        struct cal_range range = {columns.min[i] + 0.0F, columns.max[i] + 0.0F};
        if (!cal_range_is_finite(range) || columns.batches[i] == 0) {
            *at_fault = (uint32_t)columns.ids[i];
            rc = cal_range_make(range.min, range.max, &range, err);
            return rc ? rc : CAL_FAIL(err, CAL_EINVALID, "batches is 0");
        }
        rows->items[rows->n++] = (struct cal_row){
            .id = (uint32_t)columns.ids[i],
            .summary = {.range = range, .batches = columns.batches[i], .count = columns.count[i]},
        };
    }
    return 0;
}

struct part {
    const msgpack_object *ids, *min, *max, *batches, *count;
    msgpack_object_array rows;
};

static int fill_columns(const struct part *part, struct columns columns, size_t n,
                        struct cal_error *err)
{
    if (cal_counts_read(part->ids, columns.ids, n, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "ids");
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

static int read_row(const msgpack_object *value, struct cal_span steps, struct cal_row *row,
                    uint32_t *at_fault, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size < 2 ||
        value->via.array.size > 3)
        return cal_read_mismatch(value, "[id, summary] or [id, summary, step]", err);
    const msgpack_object *items = value->via.array.ptr;
    int64_t id = 0;
    int rc = cal_read_natural(&items[0], &id, err);
    if (rc || (rc = check_id((uint64_t)id, err)))
        return rc;
    *row = (struct cal_row){.id = (uint32_t)id, .weight = value->via.array.size == 3, .step = -1};
    if (row->weight && items[2].type != MSGPACK_OBJECT_NIL)
        rc = cal_read_natural(&items[2], &row->step, err);
    if (!rc && row->weight && !cal_span_holds(steps, cal_span_of(row->step)))
        rc = CAL_FAIL(err, CAL_EINVALID, "the weight's step is not among the batch's steps");
    if (rc || (rc = cal_read_summary(&items[1], &row->summary, err)))
        *at_fault = row->id;
    return rc;
}

int cal_rows_read(const msgpack_object *value, struct cal_span *steps, struct cal_rows *rows,
                  uint32_t *at_fault, struct cal_error *err)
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
    struct columns columns;
    if (!CAL_RESERVE(rows->items, rows->capacity, rows->n + n + part.rows.size) ||
        !columns_init(&columns, n))
        return CAL_FAIL_NOMEM(err);
    rc = fill_columns(&part, columns, n, err);
    if (!rc)
        rc = rows_of_columns(columns, n, rows, at_fault, err);
    free(columns.ids);
    for (uint32_t i = 0; i < part.rows.size && !rc; i++) {
        rc = read_row(&part.rows.ptr[i], *steps, &rows->items[rows->n], at_fault, err);
        rows->n += !rc;
    }
    return rc;
}
