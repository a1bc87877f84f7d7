#include "solver/steps/sheet.h"

#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/summary/histogram.h"
#include "solver/summary/slices.h"

int cal_row_merge(struct cal_row *row, const struct cal_row *other, struct cal_error *err)
{
    if (!other->weight || other->step == row->step)
        return cal_summary_merge(&row->summary, &other->summary, err);
    if (other->step < row->step)
        return 0;
    struct cal_summary newer;
    cal_summary_init(&newer);
    int rc = cal_summary_merge(&newer, &other->summary, err);
    if (rc)
        return rc;
    cal_summary_fini(&row->summary);
    row->summary = newer;
    row->step = other->step;
    return 0;
}

size_t cal_row_bytes(const struct cal_row *row)
{
    const struct cal_slices *slices = row->summary.slices;
    const struct cal_histogram *histogram = row->summary.histogram;
    size_t bytes = sizeof *row;
    if (slices)
        bytes += 4 * sizeof *slices + 2 * sizeof(float) * cal_slicing_count(slices->slicing);
    if (histogram)
        bytes += 4 * sizeof *histogram +
                 sizeof(uint64_t) * ((size_t)histogram->positive.n + histogram->negative.n);
    return bytes;
}

static bool owns_memory(const struct cal_row *row)
{
    return row->summary.slices || row->summary.histogram;
}

static void free_summaries(struct cal_row *rows, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (owns_memory(&rows[i]))
            cal_summary_fini(&rows[i].summary);
}

void cal_rows_clear(struct cal_rows *rows)
{
    free_summaries(rows->items, rows->n);
    rows->n = 0;
}

void cal_rows_fini(struct cal_rows *rows)
{
    cal_rows_clear(rows);
    free(rows->items);
    *rows = (struct cal_rows){0};
}

void cal_sheet_fini(struct cal_sheet *sheet)
{
    free_summaries(sheet->rows, sheet->n);
    free(sheet->rows);
    free(sheet->places);
    *sheet = (struct cal_sheet){.steps = CAL_SPAN_EMPTY};
}

int cal_sheet_reserve(struct cal_sheet *sheet, size_t n_rows, size_t n_ids, struct cal_error *err)
{
    size_t had = sheet->n_places;
    if (!CAL_RESERVE(sheet->places, sheet->n_places, n_ids))
        return CAL_FAIL_NOMEM(err);
    if (sheet->n_places > had)
        memset(sheet->places + had, 0, (sheet->n_places - had) * sizeof *sheet->places);
    size_t most_rows = CAL_MIN(sheet->n + n_rows, sheet->n_places);
    return CAL_RESERVE(sheet->rows, sheet->capacity, most_rows) ? 0 : CAL_FAIL_NOMEM(err);
}

static int reserve_for(struct cal_sheet *sheet, const struct cal_row *rows, size_t n,
                       struct cal_error *err)
{
    uint32_t highest_id = 0;
    for (size_t i = 0; i < n; i++)
        highest_id = CAL_MAX(highest_id, rows[i].id);
    return cal_sheet_reserve(sheet, n, (size_t)highest_id + 1, err);
}

/* Takes over the summary of a tensor that has no row yet. */
static void append(struct cal_sheet *sheet, const struct cal_row *row)
{
    sheet->rows[sheet->n++] = *row;
    sheet->places[row->id] = (uint32_t)sheet->n;
    sheet->bytes += cal_row_bytes(row);
}

static int append_copy(struct cal_sheet *sheet, const struct cal_row *row, struct cal_error *err)
{
    if (!owns_memory(row)) {
        append(sheet, row);
        return 0;
    }
    struct cal_row copy = *row;
    cal_summary_init(&copy.summary);
    int rc = cal_summary_merge(&copy.summary, &row->summary, err);
    if (!rc)
        append(sheet, &copy);
    return rc;
}

int cal_sheet_add(struct cal_sheet *sheet, const struct cal_row *rows, size_t n,
                  struct cal_error *err)
{
    int rc = reserve_for(sheet, rows, n, err);
    for (size_t i = 0; i < n && !rc; i++) {
        uint32_t place = sheet->places[rows[i].id];
        rc = place ? cal_row_merge(&sheet->rows[place - 1], &rows[i], err)
                   : append_copy(sheet, &rows[i], err);
    }
    return rc;
}

int cal_sheet_absorb(struct cal_sheet *sheet, struct cal_sheet *other, struct cal_error *err)
{
    int rc = cal_sheet_reserve(sheet, other->n, other->n_places, err);
    if (rc)
        return rc;
    sheet->steps = cal_span_hull(sheet->steps, other->steps);
    for (; other->n > 0; other->n--) {
        struct cal_row *row = &other->rows[other->n - 1];
        uint32_t place = sheet->places[row->id];
        if (place) {
            rc = cal_row_merge(&sheet->rows[place - 1], row, err);
            if (rc)
                return rc;
            free_summaries(row, 1);
        } else {
            append(sheet, row);
        }
        other->places[row->id] = 0;
    }
    return 0;
}
