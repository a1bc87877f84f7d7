/* window.h: one summary for each tensor of a run, merged over a choice of its steps. */
#ifndef CAL_WINDOW_H
#define CAL_WINDOW_H

#include "solver/base/names.h"
#include "solver/steps/span.h"
#include "solver/summary/public.h"

struct cal_observed {
    struct cal_summary summary; /* with no batches if the window holds nothing of this tensor */
    struct cal_span steps;      /* that the summary covers */
    bool weight;
    bool widened; /* it reaches back past the window, which held too little */
};

struct cal_window {
    const struct cal_names *names; /* borrowed */
    struct cal_observed *tensors;  /* by id in `names` */
    struct cal_span steps;         /* of the buckets that were used, widening aside */
};

#endif
