/* histogram.h: counts of finite values by the top bits of their float32 form.
 * A bin is a sign, an exponent and 5 mantissa bits, so it is at most 1/32 of its values wide.
 * The grid is the same for every tensor: nothing is ever rebinned, and merging is addition. */
#ifndef CAL_HISTOGRAM_H
#define CAL_HISTOGRAM_H

#include <string.h>

#include "solver/kernels/kernels.h"
#include "solver/stats/range.h"

/* Neighbouring bins of one sign, by rising magnitude. The first and last count are not 0. */
struct cal_bins {
    uint32_t first, n;
    uint64_t *counts; /* from malloc; NULL while n is 0 */
};

struct cal_histogram {
    uint64_t zeros; /* exact zeros, which are in no bin */
    struct cal_bins positive, negative;
    struct cal_range unbinned; /* of values that were merged in without a histogram */
};

/* The least magnitude in `bin`; the next bin's is its upper end. */
static inline float cal_bin_edge(uint32_t bin)
{
    uint32_t bits = bin << CAL_BIN_SHIFT;
    float edge;
    memcpy(&edge, &bits, sizeof edge);
    return edge;
}

/* An empty histogram, or NULL without memory. */
struct cal_histogram *cal_histogram_new(void);
void cal_histogram_free(struct cal_histogram *histogram);

/* Adds all of `other`. Returns false without memory, and then changes nothing. */
bool cal_histogram_merge(struct cal_histogram *histogram, const struct cal_histogram *other);

/* Whether the summary's bins agree with its range and its count. */
int cal_histogram_verify(const struct cal_summary *summary, struct cal_error *err);

#endif
