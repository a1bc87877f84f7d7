/* needs.h: the statistics that a graph and a target call for. No data is needed to tell. */
#ifndef CAL_NEEDS_H
#define CAL_NEEDS_H

#include "solver/plan/solution.h"

struct cal_need {
    bool activation;            /* it is to be observed with a histogram */
    bool weight;                /* it is a constant, to be observed once */
    bool histogram;             /* of a weight */
    struct cal_slicing slicing; /* of a weight, without its sizes */
    struct cal_axes pair_axes;
    bool moments;
    int moments_axis; /* -1 for the last */

    bool gain, gain_by_channel;
    int gain_axis;
    /* Only what comes back through its quantized readers counts, as the others read it exact. */
    bool gain_through_readers;
    bool centred; /* it is an output of logits, whose common offset means nothing */
};

/* Fills in a need for each of the graph's tensors, and for each use whether it is quantized.
 * With `any_target`, the statistics also serve
 * solves for other targets and under other overrides. Fails with CAL_EINVALID for a bad override.
 */
int cal_find_needs(const struct cal_problem *problem, bool any_target, struct cal_need *out,
                   bool *quantized, struct cal_error *err);

#endif
