/* density.h: a tensor's values, and where in a histogram's bins they are taken to lie.
 * They are uniform within a bin, and the bins at the ends are narrowed to the exact range. Two
 * kinds of repeated value are put at a point instead, since a code can hold them exactly: the pile
 * that a clamp or a mask leaves at an end, and round numbers such as small integers. */
#ifndef CAL_DENSITY_H
#define CAL_DENSITY_H

#include "solver/base/array.h"
#include "solver/stats/histogram.h"

/* The values of one tensor. */
struct cal_sample {
    /* Never empty. Values of the summary beyond it count as its ends: a Relu has clipped them. */
    struct cal_range range;
    /* Or NULL. Values that are in no histogram are never clipped. Their noise is predicted as if
     * they were uniform over each slice, or over `range` if there are no slices. */
    const struct cal_summary *summary;
    bool whole; /* no method may clip `range` */
};

/* NULL if the sample has none, or no finite values. */
static inline const struct cal_histogram *cal_sample_histogram(const struct cal_sample *sample)
{
    const struct cal_summary *summary = sample->summary;
    return summary && !cal_range_is_empty(summary->range) ? summary->histogram : NULL;
}

enum { CAL_NEGATIVE, CAL_POSITIVE, CAL_SIGNS };

/* The values of one sign, as magnitudes. */
struct cal_density {
    const struct cal_bins *bins;
    double near, far; /* the least and the greatest that they can be */
    double at_far;    /* how many of the last bin are exactly `far` */
    bool round;       /* each lies on the lower edge of its bin */
};

/* `count` values, uniform from `low` to `high`, which may be equal. */
struct cal_stretch {
    double low, high, count;
};

/* `range` holds every value of the histogram, which is borrowed. */
void cal_density_init(struct cal_density sides[CAL_SIGNS], const struct cal_histogram *histogram,
                      struct cal_range range);

static inline double cal_clamp(double x, double least, double most)
{
    return CAL_MIN(CAL_MAX(x, least), most);
}

static inline uint32_t cal_bin_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & INT32_MAX) >> CAL_BIN_SHIFT;
}

/* The values of `bins->counts[i]`, without those at `far`. */
static inline struct cal_stretch cal_density_stretch(const struct cal_density *side, uint32_t i)
{
    uint32_t bin = side->bins->first + i;
    double count = (double)(int64_t)side->bins->counts[i];
    return (struct cal_stretch){cal_clamp(cal_bin_edge(bin), side->near, side->far),
                                cal_clamp(cal_bin_edge(bin + !side->round), side->near, side->far),
                                i + 1 < side->bins->n ? count : count - side->at_far};
}

static inline double cal_mean_square(double low, double high)
{
    return (low * low + low * high + high * high) * (1.0 / 3);
}

#endif
