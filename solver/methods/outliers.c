#include "solver/methods/outliers.h"

enum {
    GAP_BINS = 64,   /* a factor of 4 with no value in it sets outliers apart */
    ONE_IN = 100,    /* more values than this share are a part of the signal; one never is */
    LEAST_REST = 16, /* fewer values leave gaps by chance */
};

static uint64_t count_at(const struct cal_bins *bins, uint32_t end, uint32_t bin)
{
    return bin >= bins->first && bin < end ? bins->counts[bin - bins->first] : 0;
}

/* Past the last bin that is not clipped. */
static uint32_t end_of(const struct cal_bins *bins, float far)
{
    return far > 0 ? CAL_MIN(bins->first + bins->n, cal_bin_of(far) + 1) : 0;
}

float cal_outliers_limit(const struct cal_sample *sample)
{
    const struct cal_histogram *histogram = cal_sample_histogram(sample);
    float limit = INFINITY;
    if (!histogram || sample->summary->count <= histogram->zeros + LEAST_REST)
        return limit;
    const struct cal_bins *below = &histogram->negative, *above = &histogram->positive;
    uint32_t below_end = end_of(below, -sample->range.min);
    uint32_t above_end = end_of(above, sample->range.max);
    uint64_t most = CAL_MAX((sample->summary->count - histogram->zeros) / ONE_IN, 1), passed = 0;
    uint32_t gap = 0;
    for (uint32_t bin = CAL_MAX(below_end, above_end); bin-- > 0 && passed <= most;) {
        uint64_t count = count_at(below, below_end, bin) + count_at(above, above_end, bin);
        if (count && passed && gap >= GAP_BINS)
            limit = cal_bin_edge(bin + 1);
        gap = count ? 0 : gap + 1;
        passed += CAL_MIN(count, most + 1);
    }
    return limit;
}
