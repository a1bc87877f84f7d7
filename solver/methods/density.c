#include "solver/methods/density.h"

static bool is_on_edge(float value)
{
    return cal_bin_edge(cal_bin_of(value)) == fabsf(value);
}

static bool has_neighbours(const struct cal_bins *bins)
{
    for (uint32_t i = bins->n; i > 1; i--)
        if (bins->counts[i - 1] && bins->counts[i - 2])
            return true;
    return false;
}

/* The greatest value itself, or all that the last bin holds beyond its neighbour's density. */
static double count_at_far(const struct cal_density *side)
{
    const struct cal_bins *bins = side->bins;
    uint32_t last = bins->first + bins->n - 1;
    if (cal_bin_of((float)side->far) != last)
        return 0;
    double edge = cal_bin_edge(last), count = (double)bins->counts[bins->n - 1];
    if (side->far == fmax(edge, side->near))
        return count;
    /* Values that fill only a few bins rise and fall steeply without any pile. */
    if (last == 0 || side->near > side->far * 0.875)
        return 1;
    double before = bins->n > 1 ? (double)bins->counts[bins->n - 2] : 0;
    double expected = before * (side->far - edge) / (edge - cal_bin_edge(last - 1));
    return count > 3 * expected + 8 ? count - expected : 1;
}

void cal_density_init(struct cal_density sides[CAL_SIGNS], const struct cal_histogram *histogram,
                      struct cal_range range)
{
    /* The ends are the only values known exactly, so they speak for the rest. */
    bool round = is_on_edge(range.min) && is_on_edge(range.max) &&
                 !has_neighbours(&histogram->negative) && !has_neighbours(&histogram->positive);
    sides[CAL_NEGATIVE] = (struct cal_density){&histogram->negative, fmaxf(-range.max, 0),
                                               fmaxf(-range.min, 0), 0, round};
    sides[CAL_POSITIVE] = (struct cal_density){&histogram->positive, fmaxf(range.min, 0),
                                               fmaxf(range.max, 0), 0, round};
    for (int sign = 0; sign < CAL_SIGNS; sign++)
        if (sides[sign].bins->n)
            sides[sign].at_far = count_at_far(&sides[sign]);
}
