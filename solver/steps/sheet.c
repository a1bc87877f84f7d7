#include "solver/steps/sheet.h"

#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/summary/count.h"
#include "solver/summary/range.h"

void cal_sheet_fini(struct cal_sheet *sheet)
{
    cal_rows_fini(&sheet->rows);
    free(sheet->places);
    *sheet = (struct cal_sheet){.steps = CAL_SPAN_EMPTY};
}

static void forget_columns(struct cal_sheet *sheet)
{
    for (struct cal_columns *columns = &sheet->rows.columns; columns->n > 0;)
        sheet->places[columns->ids[--columns->n]].column = 0;
}

void cal_sheet_clear(struct cal_sheet *sheet)
{
    forget_columns(sheet);
    for (size_t i = 0; i < sheet->rows.n; i++)
        sheet->places[sheet->rows.items[i].id].item = 0;
    cal_rows_clear(&sheet->rows);
    sheet->item_bytes = 0;
}

size_t cal_sheet_bytes(const struct cal_sheet *sheet)
{
    return sheet->item_bytes + sheet->rows.columns.n * CAL_COLUMN_ENTRY_BYTES +
           sheet->n_places * sizeof *sheet->places;
}

static int reserve_for(struct cal_sheet *sheet, const struct cal_rows *rows, struct cal_error *err)
{
    uint32_t highest_id = 0;
    size_t n_columns = sheet->rows.columns.n + rows->columns.n, n_items = sheet->rows.n;
    for (size_t i = 0; i < rows->columns.n; i++)
        highest_id = CAL_MAX(highest_id, rows->columns.ids[i]);
    for (size_t i = 0; i < rows->n; i++) {
        highest_id = CAL_MAX(highest_id, rows->items[i].id);
        ++*(cal_row_fits_columns(&rows->items[i]) ? &n_columns : &n_items);
    }
    size_t had = sheet->n_places;
    if (!CAL_RESERVE(sheet->places, sheet->n_places, (size_t)highest_id + 1))
        return CAL_FAIL_NOMEM(err);
    if (sheet->n_places > had)
        memset(sheet->places + had, 0, (sheet->n_places - had) * sizeof *sheet->places);
    return cal_rows_reserve(&sheet->rows, CAL_MIN(n_columns, sheet->n_places),
                            CAL_MIN(n_items, sheet->n_places), err);
}

static inline void merge_entry(struct cal_columns into, size_t at, struct cal_range range,
                               uint64_t batches, uint64_t count)
{
    range = cal_range_hull((struct cal_range){into.min[at], into.max[at]}, range);
    into.min[at] = range.min;
    into.max[at] = range.max;
    into.batches[at] = cal_count_sum(into.batches[at], batches);
    into.count[at] = cal_count_sum(into.count[at], count);
}

static inline void add_entry(struct cal_columns *into, struct cal_place *places, uint32_t id,
                             struct cal_range range, uint64_t batches, uint64_t count)
{
    if (places[id].column) {
        merge_entry(*into, places[id].column - 1, range, batches, count);
    } else {
        cal_columns_append(into, id, range, batches, count);
        places[id].column = (uint32_t)into->n;
    }
}

static void add_columns(struct cal_sheet *sheet, struct cal_columns from)
{
    struct cal_columns into = sheet->rows.columns;
    /* A job observes the same tensors in the same order at every step. */
    if (from.n > 0 && from.n == into.n &&
        memcmp(from.ids, into.ids, from.n * sizeof *from.ids) == 0) {
#pragma omp simd
        for (size_t i = 0; i < from.n; i++)
            merge_entry(into, i, (struct cal_range){from.min[i], from.max[i]}, from.batches[i],
                        from.count[i]);
        return;
    }
    for (size_t i = 0; i < from.n; i++)
        add_entry(&into, sheet->places, from.ids[i], (struct cal_range){from.min[i], from.max[i]},
                  from.batches[i], from.count[i]);
    sheet->rows.columns = into;
}

/* Takes over the summary of a tensor that has no item yet. */
static void append_item(struct cal_sheet *sheet, const struct cal_row *row)
{
    sheet->rows.items[sheet->rows.n++] = *row;
    sheet->places[row->id].item = (uint32_t)sheet->rows.n;
    sheet->item_bytes += cal_row_bytes(row);
}

static int add_item(struct cal_sheet *sheet, const struct cal_row *row, struct cal_error *err)
{
    uint32_t place = sheet->places[row->id].item;
    if (place)
        return cal_row_merge(&sheet->rows.items[place - 1], row, err);
    struct cal_row copy = *row;
    cal_summary_init(&copy.summary);
    int rc = cal_summary_merge(&copy.summary, &row->summary, err);
    if (!rc)
        append_item(sheet, &copy);
    return rc;
}

int cal_sheet_add(struct cal_sheet *sheet, const struct cal_rows *rows, struct cal_error *err)
{
    int rc = reserve_for(sheet, rows, err);
    if (!rc)
        add_columns(sheet, rows->columns);
    for (size_t i = 0; i < rows->n && !rc; i++) {
        const struct cal_row *row = &rows->items[i];
        if (cal_row_fits_columns(row))
            add_entry(&sheet->rows.columns, sheet->places, row->id, row->summary.range,
                      row->summary.batches, row->summary.count);
        else
            rc = add_item(sheet, row, err);
    }
    return rc;
}

int cal_sheet_absorb(struct cal_sheet *sheet, struct cal_sheet *other, struct cal_error *err)
{
    int rc = reserve_for(sheet, &other->rows, err);
    if (rc)
        return rc;
    sheet->steps = cal_span_hull(sheet->steps, other->steps);
    add_columns(sheet, other->rows.columns);
    forget_columns(other);
    for (; other->rows.n > 0; other->rows.n--) {
        struct cal_row *row = &other->rows.items[other->rows.n - 1];
        if (!sheet->places[row->id].item)
            append_item(sheet, row);
        else if (!(rc = add_item(sheet, row, err)))
            cal_summary_fini(&row->summary);
        else
            return rc;
        other->places[row->id].item = 0;
    }
    return 0;
}

int cal_sheet_flatten(struct cal_sheet *sheet, struct cal_error *err)
{
    const struct cal_columns *columns = &sheet->rows.columns;
    int rc = cal_rows_reserve(&sheet->rows, 0, sheet->rows.n + columns->n, err);
    for (size_t i = 0; i < columns->n && !rc; i++) {
        struct cal_row row = cal_columns_row(columns, i);
        rc = add_item(sheet, &row, err);
    }
    if (!rc)
        forget_columns(sheet);
    return rc;
}
