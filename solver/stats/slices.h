/* slices.h: a range for each channel of a tensor, or for each block of each channel. */
#ifndef CAL_SLICES_H
#define CAL_SLICES_H

#include "solver/stats/range.h"

enum { CAL_MAX_SLICES = 1 << 22 };

struct cal_slices {
    struct cal_slicing slicing;
    struct cal_range unsliced; /* of values that were merged in without slices */
    float *min, *max;          /* [channel][block]; an unseen slice is CAL_RANGE_EMPTY */
};

static inline size_t cal_slicing_count(struct cal_slicing slicing)
{
    return (size_t)slicing.n_channels * slicing.n_blocks;
}

/* Returns 0 if both can describe one tensor: they are equal, or one has no slices. Otherwise
 * CAL_EINVALID, with both channel counts, axes or blocks in the message. */
int cal_slicing_match(struct cal_slicing earlier, struct cal_slicing later, struct cal_error *err);

/* Makes slices that are all unseen, for `free`. Fails with CAL_ELIMIT past CAL_MAX_SLICES. */
int cal_slices_new(struct cal_slicing slicing, struct cal_slices **out, struct cal_error *err);

/* Widens each slice to hold that of `other`, which is sliced alike. */
void cal_slices_merge(struct cal_slices *slices, const struct cal_slices *other);

/* Whether each slice has a range or is unseen, and all together span `range`. */
int cal_slices_verify(const struct cal_slices *slices, struct cal_range range,
                      struct cal_error *err);

#endif
