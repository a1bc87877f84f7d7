#include "solver/steps/timeline.h"

#include <stdlib.h>

#include "solver/base/array.h"

enum { ROOMY_BYTES = 8 << 20, MANY_SHEETS = 1024 };

static void free_spares(struct cal_timeline *timeline)
{
    while (timeline->n_spare > 0)
        cal_sheet_fini(&timeline->sheets[timeline->n + --timeline->n_spare]);
}

void cal_timeline_clear(struct cal_timeline *timeline)
{
    for (; timeline->n > 0; timeline->n_spare++)
        cal_sheet_clear(&timeline->sheets[--timeline->n]);
    timeline->bytes = timeline->least_bytes = 0;
}

void cal_timeline_fini(struct cal_timeline *timeline)
{
    free_spares(timeline);
    for (size_t i = 0; i < timeline->n; i++)
        cal_sheet_fini(&timeline->sheets[i]);
    free(timeline->sheets);
    *timeline = (struct cal_timeline){.highest = timeline->highest};
}

static int compare_sheets(const void *a, const void *b, void *highest)
{
    const struct cal_sheet *x = b, *y = a;
    return cal_bucket_compare(cal_bucket_of(x->steps, *(int64_t *)highest),
                              cal_bucket_of(y->steps, *(int64_t *)highest));
}

int cal_timeline_coarsen(struct cal_timeline *timeline, struct cal_error *err)
{
    free_spares(timeline);
    struct cal_sheet *sheets = timeline->sheets;
    if (timeline->n > 1)
        qsort_r(sheets, timeline->n, sizeof *sheets, compare_sheets, &timeline->highest);
    int rc = 0;
    size_t kept = 0;
    for (size_t i = 0; i < timeline->n; i++) {
        bool joins = !rc && kept > 0 &&
                     compare_sheets(&sheets[kept - 1], &sheets[i], &timeline->highest) == 0;
        if (joins)
            rc = cal_sheet_absorb(&sheets[kept - 1], &sheets[i], err);
        if (joins && !rc)
            cal_sheet_fini(&sheets[i]);
        else
            sheets[kept++] = sheets[i];
    }
    timeline->n = kept;
    timeline->bytes = 0;
    for (size_t i = 0; i < kept; i++)
        timeline->bytes += cal_sheet_bytes(&sheets[i]);
    timeline->least_bytes = timeline->bytes;
    return rc;
}

/* A sheet that holds `steps` and lies in the same bucket, or NULL. */
static struct cal_sheet *find(struct cal_timeline *timeline, struct cal_span steps)
{
    if (steps.last > timeline->extent.steps.last)
        return NULL;
    for (size_t i = timeline->n; i-- > 0;) {
        struct cal_sheet *sheet = &timeline->sheets[i];
        if (cal_span_holds(sheet->steps, steps) &&
            cal_span_holds(cal_bucket_of(steps, timeline->highest), sheet->steps))
            return sheet;
    }
    return NULL;
}

static bool is_crowded(const struct cal_timeline *timeline)
{
    return timeline->n >= MANY_SHEETS ||
           timeline->bytes > timeline->least_bytes + timeline->least_bytes / 2 + ROOMY_BYTES;
}

int cal_timeline_add(struct cal_timeline *timeline, struct cal_span steps,
                     const struct cal_rows *rows, struct cal_error *err)
{
    int rc = is_crowded(timeline) ? cal_timeline_coarsen(timeline, err) : 0;
    if (rc || cal_rows_is_empty(rows))
        return rc;
    if (timeline->n == 0)
        timeline->extent = CAL_EXTENT_EMPTY;
    struct cal_sheet *sheet = find(timeline, steps);
    bool is_new = !sheet;
    if (is_new && timeline->n_spare == 0) {
        if (!CAL_RESERVE(timeline->sheets, timeline->capacity, timeline->n + 1))
            return CAL_FAIL_NOMEM(err);
        timeline->sheets[timeline->n + timeline->n_spare++] = (struct cal_sheet){0};
    }
    if (is_new) {
        sheet = &timeline->sheets[timeline->n];
        sheet->steps = steps;
    }
    size_t before = is_new ? 0 : cal_sheet_bytes(sheet);
    rc = cal_sheet_add(sheet, rows, err);
    if (cal_rows_is_empty(&sheet->rows))
        return rc;
    timeline->n += is_new;
    timeline->n_spare -= is_new;
    timeline->bytes += cal_sheet_bytes(sheet) - before;
    cal_extent_add(&timeline->extent, steps);
    if (timeline->extent.second >= 0)
        timeline->highest = CAL_MAX(timeline->highest, cal_extent_highest(timeline->extent));
    return rc;
}
