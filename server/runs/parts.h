/* parts.h: the records that hold one piece of a run's statistics.
 * A large piece is cut into parts in the order of its tensors' ids. So a few tensors cost a part or
 * two of each piece, however many the run has. */
#ifndef CAL_PARTS_H
#define CAL_PARTS_H

#include "server/runs/catalog.h"
#include "server/runs/head.h"

/* A run as one transaction sees it. */
struct cal_stored_run {
    struct cal_store *store;
    struct cal_text name;
    struct cal_head head;
    struct cal_catalog catalog;
    bool skips_histograms; /* when it loads */
};

/* Stores a sheet of the catalog's tensors at the run's next indices, and describes it in `piece`.
 */
int cal_parts_store(struct cal_stored_run *run, const struct cal_sheet *sheet,
                    struct cal_piece *piece, struct cal_error *err);

/* Takes the rows of some of the catalog's tensors, a part at a time. */
struct cal_rows_taker {
    /* May get rows of other tensors too, and may take summaries over. */
    int (*take)(void *context, struct cal_rows *rows, struct cal_error *err);
    void *context;
    const bool *wanted; /* by id; NULL for all */
    size_t n_wanted;
};

int cal_parts_read(const struct cal_stored_run *run, const struct cal_piece *piece,
                   const struct cal_rows_taker *taker, struct cal_error *err);

/* Merges a piece's steps into `sheet`, and its rows of the tensors that the catalog holds. */
int cal_parts_load(const struct cal_stored_run *run, const struct cal_piece *piece,
                   struct cal_sheet *sheet, struct cal_error *err);

/* About how many bytes it reads at most to load `n_tensors` of a piece. */
int64_t cal_parts_bytes(const struct cal_piece *piece, size_t n_tensors);

#endif
