/* scan.h: one pass over a tensor, in the panels that kernels take. */
#ifndef CAL_SCAN_H
#define CAL_SCAN_H

#include "solver/kernels/kernels.h"
#include "solver/stats/range.h"
#include "solver/stats/traversal.h"

/* The arrays that a scan adds to, with a place for each slice, or one if there are none. */
struct cal_scan_arrays {
    float *min, *max;         /* NULL for powers alone */
    struct cal_powers powers; /* all NULL for ranges alone */
};

struct cal_scan {
    const struct cal_kernels *kernels;
    struct cal_scan_arrays arrays;
    struct cal_bin_table *table; /* or NULL */
    bool of_pairs;               /* each element counts as its sum with another */
    ptrdiff_t partner;           /* in bytes, from an element to that other */
    struct cal_tally tally;      /* not kept with powers */
    /* These two are the scan's own. */
    enum cal_dtype dtype;
    bool sliced;
};

/* Field by field, since GCC clears a struct of this size with an instruction that is slow to start.
 */
static inline void cal_scan_init(struct cal_scan *scan, const struct cal_kernels *kernels,
                                 struct cal_scan_arrays arrays)
{
    scan->kernels = kernels;
    scan->arrays = arrays;
    scan->table = NULL;
    scan->of_pairs = false;
    scan->partner = 0;
    scan->tally = (struct cal_tally){.range = CAL_RANGE_EMPTY};
}

/* Adds the elements of a tensor, but those along a broadcast axis only once. Runs in the default
 * float mode. */
void cal_scan_tensor(struct cal_scan *scan, const struct cal_tensor *tensor,
                     const struct cal_shard *shard);

#endif
