/* rows.h: observations of tensors by id, perhaps several of one tensor. Zero it to start.
 * Most are only a range and its counts. Those lie in columns, which take a third of the memory,
 * go on the wire as they are, and merge in vector loops. */
#ifndef CAL_ROWS_H
#define CAL_ROWS_H

#include "solver/base/error.h"
#include "solver/stats/summary.h"
#include "solver/steps/span.h"

struct cal_row {
    uint32_t id;
    bool weight;
    int64_t step; /* of a weight; -1 without one */
    struct cal_summary summary;
};

/* Activations merge. Of two weights the higher step wins, and equal steps merge. The kinds that
 * last merge at any step. */
int cal_row_merge(struct cal_row *row, const struct cal_row *other, struct cal_error *err);

/* About how much memory a row takes, which is also the most that its packed form does. */
size_t cal_row_bytes(const struct cal_row *row);

/* Activations whose summary is bare, with a finite range and no other values. */
struct cal_columns {
    uint64_t *batches, *count;
    float *min, *max;
    uint32_t *ids;
    size_t n, capacity;
};

enum { CAL_COLUMN_ENTRY_BYTES = 28 };

bool cal_row_fits_columns(const struct cal_row *row);
struct cal_row cal_columns_row(const struct cal_columns *columns, size_t index);

/* For columns that were filled from outside: turns -0 into 0, and gives the first entry that has
 * no finite range or no batches, or `columns->n` if all are sound. */
size_t cal_columns_verify(struct cal_columns *columns);

/* Needs room for it. */
static inline void cal_columns_append(struct cal_columns *columns, uint32_t id,
                                      struct cal_range range, uint64_t batches, uint64_t count)
{
    size_t at = columns->n++;
    columns->ids[at] = id;
    columns->min[at] = range.min;
    columns->max[at] = range.max;
    columns->batches[at] = batches;
    columns->count[at] = count;
}

/* Appends all of `more`, and needs room for them. */
void cal_columns_extend(struct cal_columns *columns, const struct cal_columns *more);

struct cal_rows {
    struct cal_columns columns;
    struct cal_row *items; /* the others, whose summaries it owns */
    size_t n, capacity;
};

/* Makes room for so many entries of the columns and so many items in all. */
int cal_rows_reserve(struct cal_rows *rows, size_t n_columns, size_t n_items,
                     struct cal_error *err);

/* From the lowest id to the highest. */
struct cal_span cal_rows_ids(const struct cal_rows *rows);

/* Empties it and keeps its room. */
void cal_rows_clear(struct cal_rows *rows);
void cal_rows_fini(struct cal_rows *rows);

static inline bool cal_rows_is_empty(const struct cal_rows *rows)
{
    return rows->columns.n == 0 && rows->n == 0;
}

#endif
