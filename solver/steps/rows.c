#include "solver/steps/rows.h"

#include <stdlib.h>

#include "solver/base/array.h"

int cal_row_merge(struct cal_row *row, const struct cal_row *other, struct cal_error *err)
{
    if (!other->weight || other->step == row->step)
        return cal_summary_merge(&row->summary, &other->summary, err);
    /* The step is that of the values, if either row has any. */
    bool has_values = row->summary.batches, brings_values = other->summary.batches;
    bool is_newer = has_values == brings_values ? other->step > row->step : brings_values;
    const struct cal_summary lasting =
        cal_summary_lasting(is_newer ? &row->summary : &other->summary);
    if (!is_newer)
        return cal_summary_merge(&row->summary, &lasting, err);
    struct cal_summary newer;
    cal_summary_init(&newer);
    int rc = cal_summary_merge(&newer, &other->summary, err);
    if (rc || (rc = cal_summary_merge(&newer, &lasting, err))) {
        cal_summary_fini(&newer);
        return rc;
    }
    cal_summary_fini(&row->summary);
    row->summary = newer;
    row->step = other->step;
    return 0;
}

size_t cal_row_bytes(const struct cal_row *row)
{
    return sizeof *row + cal_summary_bytes(&row->summary);
}

bool cal_row_fits_columns(const struct cal_row *row)
{
    const struct cal_summary *s = &row->summary;
    return !row->weight && cal_summary_is_bare(s) && !cal_range_is_empty(s->range) &&
           !(s->nan | s->pos_inf | s->neg_inf | s->whole | s->uneven);
}

struct cal_row cal_columns_row(const struct cal_columns *columns, size_t index)
{
    return (struct cal_row){.id = columns->ids[index],
                            .summary = {.range = {columns->min[index], columns->max[index]},
                                        .batches = columns->batches[index],
                                        .count = columns->count[index]}};
}

static inline bool is_sound(struct cal_columns columns, size_t i)
{
    /* No branch, so that the loop over it vectorizes. */
    return (-INFINITY < columns.min[i]) & (columns.min[i] <= columns.max[i]) &
           (columns.max[i] < INFINITY) & (uint32_t)((0 - columns.batches[i]) >> 63);
}

size_t cal_columns_verify(struct cal_columns *columns)
{
    const struct cal_columns c = *columns;
    uint32_t n_sound = 0;
#pragma omp simd reduction(+ : n_sound)
    for (size_t i = 0; i < c.n; i++) {
        c.min[i] += 0.0F;
        c.max[i] += 0.0F;
        n_sound += is_sound(c, i);
    }
    size_t first = n_sound == c.n ? c.n : 0;
    while (first < c.n && is_sound(c, first))
        first++;
    return first;
}

void cal_columns_extend(struct cal_columns *columns, const struct cal_columns *more)
{
    size_t at = columns->n, n = more->n;
    if (n == 0)
        return;
    memcpy(columns->batches + at, more->batches, n * sizeof *more->batches);
    memcpy(columns->count + at, more->count, n * sizeof *more->count);
    memcpy(columns->min + at, more->min, n * sizeof *more->min);
    memcpy(columns->max + at, more->max, n * sizeof *more->max);
    memcpy(columns->ids + at, more->ids, n * sizeof *more->ids);
    columns->n += n;
}

/* All the columns lie in one block, which starts at `batches`. */
static bool grow_columns(struct cal_columns *columns, size_t n)
{
    struct cal_columns old = *columns;
    size_t room = CAL_MAX(n, 2 * old.capacity);
    uint64_t *counts = malloc(room * CAL_COLUMN_ENTRY_BYTES);
    if (!counts)
        return false;
    float *ends = (void *)(counts + 2 * room);
    uint32_t *ids = (void *)(ends + 2 * room);
    *columns = (struct cal_columns){counts, counts + room, ends, ends + room, ids, 0, room};
    cal_columns_extend(columns, &old);
    free(old.batches);
    return true;
}

int cal_rows_reserve(struct cal_rows *rows, size_t n_columns, size_t n_items, struct cal_error *err)
{
    if ((n_columns > rows->columns.capacity && !grow_columns(&rows->columns, n_columns)) ||
        !CAL_RESERVE(rows->items, rows->capacity, n_items))
        return CAL_FAIL_NOMEM(err);
    return 0;
}

struct cal_span cal_rows_ids(const struct cal_rows *rows)
{
    uint32_t lowest = UINT32_MAX, highest = 0;
    for (size_t i = 0; i < rows->columns.n; i++) {
        lowest = CAL_MIN(lowest, rows->columns.ids[i]);
        highest = CAL_MAX(highest, rows->columns.ids[i]);
    }
    struct cal_span ids = rows->columns.n ? (struct cal_span){lowest, highest} : CAL_SPAN_EMPTY;
    for (size_t i = 0; i < rows->n; i++)
        ids = cal_span_hull(ids, cal_span_of(rows->items[i].id));
    return ids;
}

void cal_rows_clear(struct cal_rows *rows)
{
    for (size_t i = 0; i < rows->n; i++)
        cal_summary_fini(&rows->items[i].summary);
    rows->n = rows->columns.n = 0;
}

void cal_rows_fini(struct cal_rows *rows)
{
    cal_rows_clear(rows);
    free(rows->columns.batches);
    free(rows->items);
    *rows = (struct cal_rows){0};
}
