/* pool.h: the values of all samples together, arranged to tell at once what lies beyond a point.
 * Counts are added as integers, so the order of the samples leaves no trace. */
#ifndef CAL_POOL_H
#define CAL_POOL_H

#include "solver/methods/density.h"
#include "solver/methods/grid.h"

/* The number of some magnitudes, their sum and the sum of their squares. */
struct cal_pool_sums {
    double count, sum, squares;
};

/* The magnitudes of one sign. */
struct cal_tail {
    uint32_t first, n; /* bins */
    /* Columns in one allocation, from `low` on: each bin's stretch, and the sums of it and all
     * greater magnitudes. Those have one more row, for the pile at `far`. */
    double *low, *high, *count, *per_width; /* 0 for a point */
    double *count_from, *sum_from, *squares_from;
    double far;  /* the greatest, or 0 */
    double lump; /* the greatest in a point or bin with a good share of the values, or 0 */
    struct cal_pool_sums all;
};

struct cal_pool {
    struct cal_range hull;   /* of all samples */
    struct cal_range kept;   /* what no method may clip; may be empty */
    struct cal_range binned; /* of the values in histograms; may be empty */
    /* The rest is zero until `cal_pool_fill`. */
    struct cal_tail tails[CAL_SIGNS];
    double zeros;
};

/* Finds the ranges, which takes no memory. */
void cal_pool_init(struct cal_pool *pool, const struct cal_sample *samples, size_t n);
void cal_pool_fini(struct cal_pool *pool);

/* Whether a histogram has a value that is not kept, nor between 0 and one that is. */
bool cal_pool_can_clip(const struct cal_pool *pool);

/* Adds up the histograms of the same samples. Gives false without memory. */
bool cal_pool_fill(struct cal_pool *pool, const struct cal_sample *samples, size_t n);

/* The hull, clipped to the magnitudes `below` under 0 and `above` over it. */
struct cal_range cal_pool_clipped(const struct cal_pool *pool, double below, double above);

/* The row of the bin that holds `x`, or else of the nearest. The tail has one or more. */
static inline size_t cal_tail_row(const struct cal_tail *tail, double x)
{
    uint32_t bin = CAL_MAX(cal_bin_of((float)x), tail->first);
    return CAL_MIN(bin - tail->first, tail->n - 1);
}

/* The magnitudes greater than `x`, which is not negative. */
static inline struct cal_pool_sums cal_tail_beyond(const struct cal_tail *tail, double x)
{
    if (x >= tail->far)
        return (struct cal_pool_sums){0, 0, 0};
    size_t i = cal_tail_row(tail, x);
    double high = tail->high[i], from = cal_clamp(x, tail->low[i], high);
    double part = x < tail->low[i] ? tail->count[i] : (high - from) * tail->per_width[i];
    return (struct cal_pool_sums){tail->count_from[i + 1] + part,
                                  tail->sum_from[i + 1] + part * (from + high) * 0.5,
                                  tail->squares_from[i + 1] + part * cal_mean_square(from, high)};
}

/* How many magnitudes are exactly `far`. */
static inline double cal_tail_pile(const struct cal_tail *tail)
{
    return tail->count_from[tail->n];
}

/* The squared error from moving magnitudes to `x`. */
static inline double cal_pool_error(struct cal_pool_sums sums, double x)
{
    return sums.squares - x * (2 * sums.sum - x * sums.count);
}

/* The methods that clip. Each reads a filled pool and gives a range for `cal_grid_fit`, which the
 * caller widens to hold the pool's `kept`. */
struct cal_range cal_clip_mse(const struct cal_pool *pool, const struct cal_grid *grid);
struct cal_range cal_clip_auto(const struct cal_pool *pool, const struct cal_grid *grid);
struct cal_range cal_clip_percentile(const struct cal_pool *pool, const struct cal_grid *grid,
                                     double percentile);

/* Gives false without memory. */
bool cal_clip_entropy(const struct cal_pool *pool, const struct cal_grid *grid,
                      struct cal_range *out);

#endif
