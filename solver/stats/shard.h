/* shard.h: a verified observation of a tensor, or of a part, and where it falls among the slices.
 */
#ifndef CAL_SHARD_H
#define CAL_SHARD_H

#include "solver/stats/public.h"

struct cal_shard {
    uint64_t n;                 /* elements observed */
    uint64_t whole, uneven;     /* as in a summary */
    struct cal_slicing slicing; /* all zero if there are no slices */
    size_t first_channel;       /* the shard's offset on the axis */
    size_t block_offset;        /* and on the block axis */
};

/* Fails with CAL_EINVALID if the tensor or the options are malformed or do not fit each other,
 * and with CAL_ELIMIT if there are too many elements or slices. */
int cal_shard_find(const struct cal_tensor *tensor, const struct cal_observe_options *options,
                   struct cal_shard *out, struct cal_error *err);

/* Counts a negative axis from the last. Fails with CAL_EINVALID, and `name`, if there is none. */
int cal_axis_find(const char *name, int axis, int rank, uint32_t *out, struct cal_error *err);

#endif
