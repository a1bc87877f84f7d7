#include "solver/stats/histogram.h"

#include <stdlib.h>

#include "solver/stats/count.h"

struct cal_histogram *cal_histogram_new(void)
{
    struct cal_histogram *histogram = malloc(sizeof *histogram);
    if (histogram)
        *histogram = (struct cal_histogram){.unbinned = CAL_RANGE_EMPTY};
    return histogram;
}

void cal_histogram_free(struct cal_histogram *histogram)
{
    if (!histogram)
        return;
    free(histogram->positive.counts);
    free(histogram->negative.counts);
    free(histogram);
}

/* Gives `bins` itself if it has a place for each of `other`, and otherwise a wider copy. */
static bool widen(const struct cal_bins *bins, const struct cal_bins *other, struct cal_bins *wide)
{
    uint32_t first = other->first, end = other->first + other->n;
    if (bins->n && bins->first < first)
        first = bins->first;
    if (bins->n && bins->first + bins->n > end)
        end = bins->first + bins->n;
    *wide = *bins;
    if (!other->n || end - first == bins->n)
        return true;
    *wide = (struct cal_bins){first, end - first, calloc(end - first, sizeof *wide->counts)};
    if (wide->counts && bins->n)
        memcpy(wide->counts + (bins->first - first), bins->counts, bins->n * sizeof *bins->counts);
    return wide->counts != NULL;
}

/* Frees the counts of `bins` unless `kept` shares them. */
static void drop(const struct cal_bins *bins, const struct cal_bins *kept)
{
    if (bins->counts != kept->counts)
        free(bins->counts);
}

static void add_bins(struct cal_bins *bins, const struct cal_bins *other)
{
    for (size_t i = 0, at = other->first - bins->first, n = other->n; i < n; i++)
        bins->counts[at + i] = cal_count_sum(bins->counts[at + i], other->counts[i]);
}

bool cal_histogram_merge(struct cal_histogram *histogram, const struct cal_histogram *other)
{
    struct cal_bins positive, negative;
    if (!widen(&histogram->positive, &other->positive, &positive))
        return false;
    if (!widen(&histogram->negative, &other->negative, &negative)) {
        drop(&positive, &histogram->positive);
        return false;
    }
    add_bins(&positive, &other->positive);
    add_bins(&negative, &other->negative);
    drop(&histogram->positive, &positive);
    drop(&histogram->negative, &negative);
    *histogram =
        (struct cal_histogram){cal_count_sum(histogram->zeros, other->zeros), positive, negative,
                               cal_range_hull(histogram->unbinned, other->unbinned)};
    return true;
}
