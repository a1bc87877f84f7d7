/* site.h: a verified observation, and where its values fall among the tensor's slices. */
#ifndef CAL_SITE_H
#define CAL_SITE_H

#include "solver/stats/public.h"

struct cal_site {
    uint64_t n;                 /* elements observed */
    uint64_t whole, uneven;     /* as in a summary */
    struct cal_slicing slicing; /* all zero if there are no slices */
    size_t first_channel;       /* the shard's offset on the axis */
    size_t block_offset;        /* and on the block axis */
};

/* Fails with CAL_EINVALID if the tensor or the options are malformed or do not fit each other,
 * and with CAL_ELIMIT if there are too many elements or slices. */
int cal_site_find(const struct cal_tensor *tensor, const struct cal_observe_options *options,
                  struct cal_site *out, struct cal_error *err);

/* Counts a negative axis from the last. Fails with CAL_EINVALID, and `name`, if there is none. */
int cal_axis_find(const char *name, int axis, int rank, uint32_t *out, struct cal_error *err);

#endif
