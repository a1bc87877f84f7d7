/* entropy.c: the threshold at which quantizing loses the least information.
 *
 * The idea is that of TensorRT's calibrator. P is a histogram of 2,048 equal bins up to the
 * greatest magnitude, with all beyond the threshold added to the last bin within it. Q lacks those,
 * and spreads the values of each code evenly over its occupied bins. The threshold with the least
 * Kullback-Leibler divergence of Q from P wins.
 *
 * Exact zeros are left out, and each sign has its own bins. Q is not scaled up to the sum of P,
 * which would make clipping everything into one bin look perfect. */
#include <stdlib.h>

#include "solver/methods/pool.h"

enum { N_BINS = 2048, LEAST_BINS = N_BINS / 16 };

/* Stands for the count of an empty bin of Q, so that clipping across a gap has a finite cost. */
#define EMPTY_COUNT 1e-4

/* Sums over the bins before each index. The divergence is the sum of p log p less that of
 * p log q. */
struct sums {
    double count[N_BINS + 1], p_log_p[N_BINS + 1];
    int occupied[N_BINS + 1];
    int n; /* bins up to the greatest magnitude */
};

static double x_log_x(double x)
{
    return x > 0 ? x * log(x) : 0;
}

/* The values in bin `i`. Sets `*run` to the number of bins from there on that hold as many. */
static double count_in(const struct cal_tail *tail, double width, int i, int *run)
{
    double from = i * width, to = (i + 1) * width;
    size_t row = cal_tail_row(tail, from);
    if (tail->low[row] <= from && to < tail->high[row]) {
        *run = CAL_MAX((int)ceil(tail->high[row] / width) - 1 - i, 1);
        return tail->per_width[row] * width;
    }
    *run = 1;
    double beyond = i ? cal_tail_beyond(tail, from).count : tail->all.count;
    return CAL_MAX(beyond - cal_tail_beyond(tail, to).count, 0);
}

static void resample(const struct cal_tail *tail, double width, struct sums *sums)
{
    sums->n = (int)fmin(ceil(tail->far / width), N_BINS);
    double count = sums->count[0] = 0, p_log_p = sums->p_log_p[0] = 0;
    int occupied = sums->occupied[0] = 0;
    for (int i = 0, run = 0; i < sums->n;) {
        double p = count_in(tail, width, i, &run), term = x_log_x(p);
        for (int end = CAL_MIN(i + run, sums->n); i < end; i++) {
            sums->count[i + 1] = count += p;
            sums->p_log_p[i + 1] = p_log_p += term;
            sums->occupied[i + 1] = occupied += p > 0;
        }
    }
}

/* For a threshold of `n` bins, and codes that are `step` bins apart, which is 1 or more. */
static double divergence(const struct sums *sums, int n, double step)
{
    n = CAL_MIN(n, sums->n);
    if (n == 0)
        return 0;
    double total = sums->p_log_p[n], q = 0;
    for (int code = 0, from = 0; from < n; code++) {
        int to = (int)CAL_MIN((code + 0.5) * step + 0.5, n);
        double count = sums->count[to] - sums->count[from];
        q = count > 0 ? count / (sums->occupied[to] - sums->occupied[from]) : EMPTY_COUNT;
        total -= count * log(q);
        from = to;
    }
    double clipped = sums->count[sums->n] - sums->count[n];
    double last = sums->count[n] - sums->count[n - 1];
    return total + x_log_x(last + clipped) - x_log_x(last) - clipped * log(q);
}

struct search {
    const struct cal_pool *pool;
    const struct cal_grid *grid;
    struct sums sums[CAL_SIGNS];
    double width; /* of a bin */
    double least; /* divergence so far */
    int best;     /* its threshold, in bins */
};

/* Gives false if no lower threshold can win. */
static bool try_threshold(struct search *search, int n)
{
    const struct cal_pool *pool = search->pool;
    double limit = n * search->width, loss = 0, clipped = 0;
    struct cal_range range = cal_range_hull(cal_pool_clipped(pool, limit, limit), pool->kept);
    double step = cal_grid_fit(search->grid, range).scale / search->width;
    for (int sign = 0; sign < CAL_SIGNS; sign++) {
        loss += divergence(&search->sums[sign], n, fmax(step, 1));
        clipped += cal_tail_beyond(&pool->tails[sign], limit).count;
    }
    /* A tie, which rounding may tip, goes to the earlier and so mostly wider range. */
    double doubt = 1e-9 * (pool->tails[0].all.count + pool->tails[1].all.count);
    if (loss + doubt < search->least) {
        search->least = loss;
        search->best = n;
    }
    /* Finer codes than bins gain nothing, and each clipped value adds 1 or more. */
    return step > 1 && clipped < search->least;
}

bool cal_clip_entropy(const struct cal_pool *pool, const struct cal_grid *grid,
                      struct cal_range *out)
{
    double peak = fmaxf(-pool->binned.min, pool->binned.max);
    /* With a code for each bin, the whole range loses nothing. */
    *out = cal_pool_clipped(pool, peak, peak);
    if (cal_grid_fit(grid, cal_range_hull(*out, pool->kept)).scale <= peak / N_BINS)
        return true;
    struct search *search = malloc(sizeof *search);
    if (!search)
        return false;
    search->pool = pool;
    search->grid = grid;
    search->width = peak / N_BINS;
    search->least = INFINITY;
    search->best = N_BINS;
    for (int sign = 0; sign < CAL_SIGNS; sign++)
        resample(&pool->tails[sign], search->width, &search->sums[sign]);
    /* Steps of a sixth, then smaller ones around the best, down to the width of a summary's bin. */
    for (int n = N_BINS; n >= LEAST_BINS && try_threshold(search, n);)
        n -= n / 6;
    for (int part = 12; part <= 48; part *= 2) {
        int n = search->best;
        try_threshold(search, CAL_MIN(n + n / part, N_BINS));
        if (search->best == n)
            try_threshold(search, CAL_MAX(n - n / part, LEAST_BINS));
    }
    *out = cal_pool_clipped(pool, search->best * search->width, search->best * search->width);
    free(search);
    return true;
}
