/* buckets.h: a run's statistics in the store.
 * A commit only adds pieces, so its cost follows the size of its batches and not of the run. The
 * pieces of a bucket are folded into one once they outweigh it, which keeps the run's size
 * bounded. Merging is exact, so no answer depends on when that happens. */
#ifndef CAL_BUCKETS_H
#define CAL_BUCKETS_H

#include "server/runs/piece.h"

/* Orders the pieces by bucket, as `cal_bucket_compare` does. */
void cal_pieces_sort(struct cal_head *head);

/* Of sorted pieces: where the bucket of piece `first` ends, and the steps that it holds. */
size_t cal_pieces_bucket(const struct cal_head *head, size_t first, struct cal_span *steps);

/* Merges the pieces from `first` up to `end` into `sheet`. */
int cal_pieces_load(const struct cal_stored_run *run, size_t first, size_t end,
                    struct cal_sheet *sheet, struct cal_error *err);

int cal_pieces_add(struct cal_stored_run *run, const struct cal_sheet *sheet, bool earlier,
                   struct cal_error *err);
int cal_pieces_fold(struct cal_stored_run *run, struct cal_error *err);

/* Marks every piece as an earlier attempt's, and drops those without steps. If the attempt that
 * ends had no steps, it superseded all that there were, and those go too. */
int cal_pieces_retire(struct cal_stored_run *run, struct cal_error *err);

/* Drops the earlier attempts' pieces that reach `step`. One that began before it goes too, since
 * its superseded values cannot be taken out again; but its weights of earlier steps stay. */
int cal_pieces_cut(struct cal_stored_run *run, int64_t step, struct cal_error *err);

#endif
