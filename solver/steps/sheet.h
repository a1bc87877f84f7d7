/* sheet.h: the merged observations of one stretch of steps. */
#ifndef CAL_SHEET_H
#define CAL_SHEET_H

#include "solver/steps/rows.h"

/* Where a tensor stands among rows. Each is 1 + the index, or 0 for nowhere. */
struct cal_place {
    uint32_t column, item;
};

struct cal_sheet {
    struct cal_span steps;
    struct cal_rows rows; /* a tensor is at most once in the columns, and once among the items */
    /* By id, in pages, so that a few tensors of a large run take little memory and time. */
    struct cal_place **pages;
    size_t n_pages, n_places; /* a page is NULL until it is needed; the places are of the others */
    bool columns_placed;      /* until they are, their ids ascend */
    size_t item_bytes;        /* when they were first added */
};

void cal_sheet_fini(struct cal_sheet *sheet);

/* Empties it and keeps its room. */
void cal_sheet_clear(struct cal_sheet *sheet);

/* About how much memory it takes. */
size_t cal_sheet_bytes(const struct cal_sheet *sheet);

/* Merges copies of rows in. It can only fail halfway on summaries that are not bare. */
int cal_sheet_add(struct cal_sheet *sheet, const struct cal_rows *rows, struct cal_error *err);

/* The same, but it may take over their summaries, and leave them empty. */
int cal_sheet_take(struct cal_sheet *sheet, struct cal_rows *rows, struct cal_error *err);

/* Moves rows and steps of `other` in. If it fails, each row is in just one of the two. */
int cal_sheet_absorb(struct cal_sheet *sheet, struct cal_sheet *other, struct cal_error *err);

/* Moves the columns to the items, so that each tensor has just one row. Add no more after it. */
int cal_sheet_flatten(struct cal_sheet *sheet, struct cal_error *err);

#endif
