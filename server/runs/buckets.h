/* buckets.h: an attempt's statistics in the store.
 * A commit only adds pieces, so its cost follows the size of its batches and not of the run. The
 * pieces of a bucket are folded into one once they outweigh it, which keeps the attempt's size
 * bounded. Merging is exact, so no answer depends on when that happens.
 *
 * No fold may take long, however many tensors the run has. So rows that are too many for a piece
 * are halved at a round id, again and again, and a piece is folded only with those of its stripe:
 * the least aligned power of two of ids that holds it. Small pieces all count as of one stripe. */
#ifndef CAL_BUCKETS_H
#define CAL_BUCKETS_H

#include "server/runs/piece.h"

/* Orders the pieces by bucket, as `cal_bucket_compare` does. */
void cal_buckets_sort(struct cal_attempt *attempt);

/* Of sorted pieces: where the bucket of piece `first` ends, and the steps that it holds. */
size_t cal_buckets_next(const struct cal_attempt *attempt, size_t first, struct cal_span *steps);

/* Merges the pieces from `first` up to `end` into `sheet`. */
int cal_buckets_load(const struct cal_stored_run *run, const struct cal_attempt *attempt,
                     size_t first, size_t end, struct cal_sheet *sheet, struct cal_error *err);

/* Stores a sheet as a piece of the attempt. */
int cal_buckets_add(struct cal_stored_run *run, struct cal_attempt *attempt,
                    const struct cal_sheet *sheet, struct cal_error *err);

/* Stores the attempt's waiting sheets, and folds what is worth it. */
int cal_buckets_save(struct cal_stored_run *run, struct cal_attempt *attempt,
                     struct cal_error *err);

#endif
