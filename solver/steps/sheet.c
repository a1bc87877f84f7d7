#include "solver/steps/sheet.h"

#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/stats/sums.h"

enum { PAGE_PLACES = 128 };

static bool add_page(struct cal_sheet *sheet, size_t page)
{
    size_t had = sheet->n_pages;
    if (!CAL_RESERVE(sheet->pages, sheet->n_pages, page + 1))
        return false;
    while (had < sheet->n_pages)
        sheet->pages[had++] = NULL;
    if (!(sheet->pages[page] = calloc(PAGE_PLACES, sizeof(struct cal_place))))
        return false;
    sheet->n_places += PAGE_PLACES;
    return true;
}

/* Makes a place for each id that lacks one. Gives false when memory runs out. */
static bool reserve_places(struct cal_sheet *sheet, const uint32_t *ids, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        size_t page = ids[i] / PAGE_PLACES;
        if ((page >= sheet->n_pages || !sheet->pages[page]) && !add_page(sheet, page))
            return false;
    }
    return true;
}

static inline struct cal_place *place_of(const struct cal_sheet *sheet, uint32_t id)
{
    return &sheet->pages[id / PAGE_PLACES][id % PAGE_PLACES];
}

void cal_sheet_fini(struct cal_sheet *sheet)
{
    cal_rows_fini(&sheet->rows);
    for (size_t page = 0; page < sheet->n_pages; page++)
        free(sheet->pages[page]);
    free(sheet->pages);
    *sheet = (struct cal_sheet){.steps = CAL_SPAN_EMPTY};
}

static void forget_columns(struct cal_sheet *sheet)
{
    struct cal_columns *columns = &sheet->rows.columns;
    for (size_t i = 0; i < columns->n && sheet->columns_placed; i++)
        place_of(sheet, columns->ids[i])->column = 0;
    columns->n = 0;
    sheet->columns_placed = false;
}

void cal_sheet_clear(struct cal_sheet *sheet)
{
    forget_columns(sheet);
    for (size_t i = 0; i < sheet->rows.n; i++)
        place_of(sheet, sheet->rows.items[i].id)->item = 0;
    cal_rows_clear(&sheet->rows);
    sheet->item_bytes = 0;
}

size_t cal_sheet_bytes(const struct cal_sheet *sheet)
{
    return sheet->item_bytes + sheet->rows.columns.n * CAL_COLUMN_ENTRY_BYTES +
           sheet->n_pages * sizeof(void *) + sheet->n_places * sizeof(struct cal_place);
}

/* A job observes the same tensors in the same order at each step, so columns seldom need places. */
enum way { ALIKE, APPENDED, PLACED };

static enum way way_of(const struct cal_sheet *sheet, const struct cal_columns *from)
{
    const struct cal_columns *into = &sheet->rows.columns;
    if (from->n == 0 ||
        (from->n == into->n && memcmp(from->ids, into->ids, from->n * sizeof *from->ids) == 0))
        return ALIKE;
    if (sheet->columns_placed || (into->n > 0 && from->ids[0] <= into->ids[into->n - 1]))
        return PLACED;
    uint32_t falls = 0;
    for (size_t i = 1; i < from->n; i++)
        falls |= from->ids[i] <= from->ids[i - 1];
    return falls ? PLACED : APPENDED;
}

static bool place_columns(struct cal_sheet *sheet)
{
    const struct cal_columns *columns = &sheet->rows.columns;
    if (sheet->columns_placed)
        return true;
    if (!reserve_places(sheet, columns->ids, columns->n))
        return false;
    for (size_t i = 0; i < columns->n; i++)
        place_of(sheet, columns->ids[i])->column = (uint32_t)i + 1;
    return sheet->columns_placed = true;
}

/* Makes all the room that `rows` need, but for what their summaries point to. */
static int reserve_for(struct cal_sheet *sheet, const struct cal_rows *rows, enum way *way,
                       struct cal_error *err)
{
    size_t n_fitting = 0;
    for (size_t i = 0; i < rows->n; i++) {
        if (!reserve_places(sheet, &rows->items[i].id, 1))
            return CAL_FAIL_NOMEM(err);
        n_fitting += cal_row_fits_columns(&rows->items[i]);
    }
    *way = n_fitting ? PLACED : way_of(sheet, &rows->columns);
    size_t n_columns = sheet->rows.columns.n + (*way == ALIKE ? 0 : rows->columns.n + n_fitting);
    if (*way == PLACED &&
        !(place_columns(sheet) && reserve_places(sheet, rows->columns.ids, rows->columns.n)))
        return CAL_FAIL_NOMEM(err);
    return cal_rows_reserve(&sheet->rows,
                            *way == PLACED ? CAL_MIN(n_columns, sheet->n_places) : n_columns,
                            CAL_MIN(sheet->rows.n + rows->n - n_fitting, sheet->n_places), err);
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

static inline void add_entry(struct cal_columns *into, const struct cal_sheet *sheet, uint32_t id,
                             struct cal_range range, uint64_t batches, uint64_t count)
{
    struct cal_place *place = place_of(sheet, id);
    if (place->column) {
        merge_entry(*into, place->column - 1, range, batches, count);
    } else {
        cal_columns_append(into, id, range, batches, count);
        place->column = (uint32_t)into->n;
    }
}

static void add_columns(struct cal_sheet *sheet, struct cal_columns from, enum way way)
{
    struct cal_columns into = sheet->rows.columns;
    if (way == ALIKE) {
#pragma omp simd
        for (size_t i = 0; i < from.n; i++)
            merge_entry(into, i, (struct cal_range){from.min[i], from.max[i]}, from.batches[i],
                        from.count[i]);
    } else if (way == APPENDED) {
        cal_columns_extend(&into, &from);
    } else {
        for (size_t i = 0; i < from.n; i++)
            add_entry(&into, sheet, from.ids[i], (struct cal_range){from.min[i], from.max[i]},
                      from.batches[i], from.count[i]);
    }
    sheet->rows.columns = into;
}

/* Takes over the summary of a tensor that has no item yet. */
static void append_item(struct cal_sheet *sheet, const struct cal_row *row)
{
    sheet->rows.items[sheet->rows.n++] = *row;
    place_of(sheet, row->id)->item = (uint32_t)sheet->rows.n;
    sheet->item_bytes += cal_row_bytes(row);
}

static int add_item(struct cal_sheet *sheet, const struct cal_row *row, struct cal_error *err)
{
    uint32_t place = place_of(sheet, row->id)->item;
    if (place)
        return cal_row_merge(&sheet->rows.items[place - 1], row, err);
    struct cal_row copy = *row;
    cal_summary_init(&copy.summary);
    int rc = cal_summary_merge(&copy.summary, &row->summary, err);
    if (!rc)
        append_item(sheet, &copy);
    return rc;
}

static int add_rows(struct cal_sheet *sheet, const struct cal_rows *rows, bool takes,
                    struct cal_error *err)
{
    enum way way = PLACED;
    int rc = reserve_for(sheet, rows, &way, err);
    if (!rc)
        add_columns(sheet, rows->columns, way);
    for (size_t i = 0; i < rows->n && !rc; i++) {
        struct cal_row *row = &rows->items[i];
        if (cal_row_fits_columns(row)) {
            add_entry(&sheet->rows.columns, sheet, row->id, row->summary.range,
                      row->summary.batches, row->summary.count);
        } else if (takes && !place_of(sheet, row->id)->item) {
            append_item(sheet, row);
            cal_summary_init(&row->summary);
        } else {
            rc = add_item(sheet, row, err);
        }
    }
    return rc;
}

int cal_sheet_add(struct cal_sheet *sheet, const struct cal_rows *rows, struct cal_error *err)
{
    return add_rows(sheet, rows, false, err);
}

int cal_sheet_take(struct cal_sheet *sheet, struct cal_rows *rows, struct cal_error *err)
{
    return add_rows(sheet, rows, true, err);
}

int cal_sheet_absorb(struct cal_sheet *sheet, struct cal_sheet *other, struct cal_error *err)
{
    enum way way = PLACED;
    int rc = reserve_for(sheet, &other->rows, &way, err);
    if (rc)
        return rc;
    sheet->steps = cal_span_hull(sheet->steps, other->steps);
    add_columns(sheet, other->rows.columns, way);
    forget_columns(other);
    for (; other->rows.n > 0; other->rows.n--) {
        struct cal_row *row = &other->rows.items[other->rows.n - 1];
        if (!place_of(sheet, row->id)->item)
            append_item(sheet, row);
        else if (!(rc = add_item(sheet, row, err)))
            cal_summary_fini(&row->summary);
        else
            return rc;
        place_of(other, row->id)->item = 0;
    }
    return 0;
}

int cal_sheet_flatten(struct cal_sheet *sheet, struct cal_error *err)
{
    const struct cal_columns *columns = &sheet->rows.columns;
    int rc = reserve_places(sheet, columns->ids, columns->n)
                 ? cal_rows_reserve(&sheet->rows, 0, sheet->rows.n + columns->n, err)
                 : CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < columns->n && !rc; i++) {
        struct cal_row row = cal_columns_row(columns, i);
        rc = add_item(sheet, &row, err);
    }
    if (!rc)
        forget_columns(sheet);
    return rc;
}
