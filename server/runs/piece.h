/* piece.h: the records that hold one piece of a run's statistics.
 * A large piece is cut into records in the order of its tensors' ids. So a few tensors cost a
 * record or two of each piece, however many the run has. */
#ifndef CAL_PIECE_H
#define CAL_PIECE_H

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

/* Loads the catalog that goes with the head: all of it, or an excerpt of those that are `wanted`.
 */
int cal_catalog_load_for(struct cal_stored_run *run, const struct cal_names *wanted,
                         struct cal_error *err);

/* Puts a graph or a solution, or removes it if `value` is NULL, and keeps the head's count of them.
 */
int cal_stored_run_keep(struct cal_stored_run *run, enum cal_record_kind kind, int64_t index,
                        const struct cal_buffer *value, struct cal_error *err);

/* Whether they take at most so many bytes of memory. */
bool cal_rows_fit(const struct cal_rows *rows, size_t most_bytes);

/* Stores rows of a sheet at the run's next indices, and describes them in `piece`, which has only
 * its steps and ids so far. */
int cal_piece_store(struct cal_stored_run *run, const struct cal_rows *rows,
                    struct cal_piece *piece, struct cal_error *err);

/* Takes the rows of some of the catalog's tensors, a record at a time. */
struct cal_rows_taker {
    /* May get rows of other tensors too, and may take summaries over. */
    int (*take)(void *context, struct cal_rows *rows, struct cal_error *err);
    void *context;
    int64_t slot;       /* of the attempt whose forms the rows must have */
    const bool *wanted; /* by id; NULL for all */
    size_t n_wanted;
};

int cal_piece_read(const struct cal_stored_run *run, const struct cal_piece *piece,
                   const struct cal_rows_taker *taker, struct cal_error *err);

/* Merges a piece's steps into `sheet`, and its rows of the tensors that the catalog holds. */
int cal_piece_load(const struct cal_stored_run *run, int64_t slot, const struct cal_piece *piece,
                   struct cal_sheet *sheet, struct cal_error *err);

/* Removes its records. */
int cal_piece_remove(struct cal_stored_run *run, const struct cal_piece *piece,
                     struct cal_error *err);

/* About how many bytes it reads at most to load `n_tensors` of a piece. */
int64_t cal_piece_bytes(const struct cal_piece *piece, size_t n_tensors);

#endif
