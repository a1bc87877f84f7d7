/* scan.h: one pass over a traversal, cut into the panels that kernels take. */
#ifndef CAL_SCAN_H
#define CAL_SCAN_H

#include "solver/kernels/kernels.h"
#include "solver/stats/traversal.h"

struct cal_scan {
    const struct cal_kernels *kernels;
    enum cal_dtype dtype;
    bool sliced;
    float *min, *max;            /* the slices to widen; one place each if there are none */
    struct cal_bin_table *table; /* or NULL */
    struct cal_tally tally;
};

/* Adds the elements of `traversal`, and uses it up. Runs in the default float mode. */
void cal_scan_view(struct cal_scan *scan, struct cal_traversal *traversal);

#endif
