/* slices.h: statistics for each channel of a tensor, or for each block of each channel. */
#ifndef CAL_SLICES_H
#define CAL_SLICES_H

#include "solver/stats/range.h"
#include "solver/stats/sums.h"

/* A slice with sums takes eight times the room. */
enum { CAL_MAX_SLICES = 1 << 22, CAL_MAX_SUMMED_SLICES = 1 << 20 };

enum cal_holds { CAL_HOLDS_RANGES = 1, CAL_HOLDS_SUMS = 2 };

/* The arrays are indexed [channel][block]. Those that a kind does not hold are NULL. */
struct cal_slices {
    struct cal_slicing slicing;
    struct cal_range unsliced; /* of values that were merged in without this kind */
    float *min, *max;          /* an unseen slice is CAL_RANGE_EMPTY */
    uint64_t *count;           /* of what the sums are over */
    struct cal_sums sum, square;
};

/* A slicing that is wanted of a tensor, whose sizes are still 0. A negative axis asks for none. */
static inline struct cal_slicing cal_slicing_along(int axis, int block_axis, int64_t block_size)
{
    return (struct cal_slicing){.axis = axis < 0 ? CAL_AXIS_NONE : (uint32_t)axis,
                                .block_axis = block_size ? (uint32_t)block_axis : 0,
                                .block_size = (uint32_t)block_size};
}

static inline size_t cal_slicing_count(struct cal_slicing slicing)
{
    return (size_t)slicing.n_channels * slicing.n_blocks;
}

/* Returns 0 if both can describe one tensor: they are equal, or one has no slices. Otherwise
 * CAL_EINVALID, with both channel counts, axes or blocks in the message. */
int cal_slicing_match(struct cal_slicing earlier, struct cal_slicing later, struct cal_error *err);

/* Makes slices that are all unseen, for `free`. Fails with CAL_ELIMIT if they are too many. */
int cal_slices_make(struct cal_slicing slicing, unsigned holds, struct cal_slices **out,
                    struct cal_error *err);

static inline int cal_slices_new(struct cal_slicing slicing, struct cal_slices **out,
                                 struct cal_error *err)
{
    return cal_slices_make(slicing, CAL_HOLDS_RANGES, out, err);
}

size_t cal_slices_bytes(const struct cal_slices *slices);

/* Adds each slice of `other`, which is sliced alike and holds the same. */
void cal_slices_merge(struct cal_slices *slices, const struct cal_slices *other);

/* Widens each slice to hold a range. */
void cal_slices_widen(struct cal_slices *slices, const float *min, const float *max);

/* Whether each slice has a range or is unseen. Gives the hull of all, the unsliced values too. */
int cal_slices_verify(const struct cal_slices *slices, struct cal_range *hull,
                      struct cal_error *err);

#endif
