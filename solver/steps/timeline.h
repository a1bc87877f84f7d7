/* timeline.h: the sheets that wait to be sent or stored. Zero it to start.
 * Once they take much room they are merged into buckets, so memory stays bounded however many
 * steps go by. Merging early changes nothing, since the store ends on the same buckets. */
#ifndef CAL_TIMELINE_H
#define CAL_TIMELINE_H

#include "solver/steps/bucket.h"
#include "solver/steps/sheet.h"

struct cal_timeline {
    struct cal_sheet *sheets;
    size_t n, capacity;
    size_t n_spare;  /* empty sheets after those, which have kept their room */
    int64_t highest; /* step, which the buckets are laid out from; the owner may raise it */
    struct cal_extent extent; /* of the sheets, if there are any */
    size_t bytes;             /* of the sheets */
    size_t least_bytes;       /* what they took when last merged */
};

/* Frees the sheets, and leaves an empty timeline with the same highest step. */
void cal_timeline_fini(struct cal_timeline *timeline);

/* Empties it and keeps its room, since fresh memory costs more than the merging does. */
void cal_timeline_clear(struct cal_timeline *timeline);

/* Adds copies of rows. It can only fail halfway on summaries that are not bare. */
int cal_timeline_add(struct cal_timeline *timeline, struct cal_span steps,
                     const struct cal_rows *rows, struct cal_error *err);

/* Leaves one sheet for each bucket, the oldest first. If it fails, some have been merged and
 * nothing is lost. */
int cal_timeline_coarsen(struct cal_timeline *timeline, struct cal_error *err);

#endif
