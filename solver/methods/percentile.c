#include "solver/methods/pool.h"

/* The least magnitude that at most `spare` values of the `n` tails pass. */
static double find_limit(const struct cal_tail *tails, int n, double spare)
{
    /* Floats that are not negative sort as their bits do. */
    int32_t least = 0, most = cal_float_order((float)fmax(tails[0].far, tails[n - 1].far));
    float limit;
    while (least < most) {
        int32_t middle = least + (most - least) / 2;
        memcpy(&limit, &middle, sizeof limit);
        double count = 0;
        for (int i = 0; i < n; i++)
            count += cal_tail_beyond(&tails[i], limit).count;
        if (count > spare)
            least = middle + 1;
        else
            most = middle;
    }
    memcpy(&limit, &least, sizeof limit);
    return limit;
}

struct cal_range cal_clip_percentile(const struct cal_pool *pool, const struct cal_grid *grid,
                                     double percentile)
{
    const struct cal_tail *tails = pool->tails;
    double count = pool->zeros + tails[CAL_NEGATIVE].all.count + tails[CAL_POSITIVE].all.count;
    /* The factor lets 99.99 spare one value of 10,000, though the double is a little over. */
    double spare = count * (100 - percentile) / 100 * (1 + 1e-9), below, above;
    if (grid->symmetric) {
        below = above = find_limit(tails, CAL_SIGNS, floor(spare));
    } else {
        below = find_limit(&tails[CAL_NEGATIVE], 1, floor(spare / 2));
        above = find_limit(&tails[CAL_POSITIVE], 1, floor(spare / 2));
    }
    /* Nearly all values are zeros, which say nothing about the scale. */
    return below == 0 && above == 0 ? pool->hull : cal_pool_clipped(pool, below, above);
}
