/* pieces.h: a run's statistics in the store.
 * A commit only adds pieces, so its cost follows the size of its batches and not of the run. The
 * pieces of a bucket are folded into one once they outweigh it, which keeps the run's size
 * bounded. Merging is exact, so no answer depends on when that happens. */
#ifndef CAL_PIECES_H
#define CAL_PIECES_H

#include "server/runs/catalog.h"
#include "server/runs/head.h"

/* A run as one transaction sees it. */
struct cal_stored_run {
    struct cal_store *store;
    struct cal_text name;
    struct cal_head head;
    struct cal_catalog catalog;
};

/* Orders the pieces by bucket, as `cal_bucket_compare` does. */
void cal_pieces_sort(struct cal_head *head);

/* Of sorted pieces: where the bucket of piece `first` ends, and the steps that it holds. */
size_t cal_pieces_bucket(const struct cal_head *head, size_t first, struct cal_span *steps);

/* Merges a piece's rows and steps into `sheet`. */
int cal_piece_load(const struct cal_stored_run *run, const struct cal_piece *piece,
                   struct cal_sheet *sheet, struct cal_error *err);

/* The same, but it may leave out the tensors other than `only`. */
int cal_piece_load_only(const struct cal_stored_run *run, const struct cal_piece *piece,
                        uint32_t only, struct cal_sheet *sheet, struct cal_error *err);

int cal_pieces_add(struct cal_stored_run *run, struct cal_span steps, const struct cal_rows *rows,
                   bool earlier, struct cal_error *err);
int cal_pieces_fold(struct cal_stored_run *run, struct cal_error *err);

/* Marks every piece as an earlier attempt's, and drops those without steps. If the attempt that
 * ends had no steps, it superseded all that there were, and those go too. */
int cal_pieces_retire(struct cal_stored_run *run, struct cal_error *err);

/* Drops the earlier attempts' pieces that reach `step`. One that began before it goes too, since
 * its superseded values cannot be taken out again; but its weights of earlier steps stay. */
int cal_pieces_cut(struct cal_stored_run *run, int64_t step, struct cal_error *err);

#endif
