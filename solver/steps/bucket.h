/* bucket.h: which steps are kept together.
 * A bucket is an aligned power of two of steps: the widest that lies at least four of its own
 * widths behind the highest step. So buckets only ever merge as a run goes on, the layout depends
 * on the highest step alone, and each doubling of a run's length adds about four buckets. */
#ifndef CAL_BUCKET_H
#define CAL_BUCKET_H

#include "solver/steps/span.h"

/* The steps that have come, in a form that does not depend on their order. */
struct cal_extent {
    struct cal_span steps;
    int64_t second; /* the highest below the last; -1 for none */
};

#define CAL_EXTENT_EMPTY ((struct cal_extent){CAL_SPAN_EMPTY, -1})

void cal_extent_add(struct cal_extent *extent, struct cal_span steps);

/* The step to lay buckets out from. Merging cannot be undone, so a step far ahead of all others
 * counts only once a second one bears it out. */
int64_t cal_extent_highest(struct cal_extent extent);

/* The bucket that holds `span`. A span that crosses buckets gets the least aligned power of two
 * around it, and the empty span is a bucket of its own. */
struct cal_span cal_bucket_of(struct cal_span span, int64_t highest);

/* Orders buckets for qsort: the one without steps, then from the newest to the oldest. */
int cal_bucket_compare(struct cal_span a, struct cal_span b);

#endif
