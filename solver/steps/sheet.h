/* sheet.h: a summary for each tensor that was observed in one stretch of steps. */
#ifndef CAL_SHEET_H
#define CAL_SHEET_H

#include "solver/base/error.h"
#include "solver/steps/span.h"
#include "solver/summary/public.h"

struct cal_row {
    uint32_t id;
    bool weight;
    int64_t step; /* of a weight; -1 without one */
    struct cal_summary summary;
};

/* Activations merge. Of two weights the higher step wins, and equal steps merge. */
int cal_row_merge(struct cal_row *row, const struct cal_row *other, struct cal_error *err);

/* About how much memory a row takes, which is also the most that its packed form does. */
size_t cal_row_bytes(const struct cal_row *row);

/* Rows as they came, perhaps several for one tensor. The list owns their summaries. */
struct cal_rows {
    struct cal_row *items;
    size_t n, capacity;
};

/* Empties the list and keeps its room. */
void cal_rows_clear(struct cal_rows *rows);
void cal_rows_fini(struct cal_rows *rows);

struct cal_sheet {
    struct cal_span steps;
    struct cal_row *rows; /* one for each tensor, in no order */
    size_t n, capacity;
    uint32_t *places; /* by id: 1 + the row's index, or 0 */
    size_t n_places;
    size_t bytes; /* of the rows when they were first added */
};

void cal_sheet_fini(struct cal_sheet *sheet);

/* Makes room, so that adding up to `n_rows` rows without slices or histograms, with ids below
 * `n_ids`, cannot fail. */
int cal_sheet_reserve(struct cal_sheet *sheet, size_t n_rows, size_t n_ids, struct cal_error *err);

/* Merges copies of rows in. If it fails, the rows before the failed one have been added. */
int cal_sheet_add(struct cal_sheet *sheet, const struct cal_row *rows, size_t n,
                  struct cal_error *err);

/* Moves rows and steps of `other` in. If it fails, each row is in just one of the two. */
int cal_sheet_absorb(struct cal_sheet *sheet, struct cal_sheet *other, struct cal_error *err);

#endif
