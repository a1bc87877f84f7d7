/* search.c: the scale and zero point of least squared error, for `mse` and `auto`.
 *
 * Codes lie at whole steps from 0, so a scale fixes where they are, and the zero point only shares
 * them between the signs. The error is convex in that share, which bisection finds. It is not
 * convex in the scale: codes slide over the peaks of the density. So scales are scanned downwards
 * from that of min/max until clipping alone costs more than the best so far, and the best few
 * valleys are then refined. */
#include <float.h>

#include "solver/methods/lanes.h"
#include "solver/methods/pool.h"

enum {
    /* Codes on each side of 0 whose error is integrated exactly, without and with lumps. Further
     * out the density is level across a step, and a value costs step^2 / 12. */
    SMOOTH_CODES = 16,
    LUMPY_CODES = 256,
    /* Scales in an octave of the scan, as powers of two. */
    SMOOTH_SCAN_BITS = 5,
    LUMPY_SCAN_BITS = 8,
    LEVEL_STEPS = 128, /* with fewer, a density's slope across a step counts */
    VALLEYS = 3,
    HALVINGS = 6
};

#define LEVEL_TOLERANCE 0.002 /* of the cost: under 0.01 dB */

/* How much a search distrusts clipping. */
struct caution {
    double weight;        /* of error from saturation, beside 1 for error from rounding */
    double least_gain_db; /* over min/max, without which that stands */
    double kept[CAL_SIGNS];
};

struct search {
    const struct cal_pool *pool;
    const struct cal_grid *grid;
    struct caution caution;
    double n_steps;          /* from the least code to the greatest */
    double fixed[CAL_SIGNS]; /* the steps on each side of 0, if the grid is symmetric */
    double coarsest;         /* the scale of min/max */
    double last_share;       /* the steps under 0 in the latest trial */
    bool level; /* the density is so even at the first codes, which then need no care */
};

struct trial {
    double step, steps[CAL_SIGNS];
    double cost;
    double clipping; /* a part of the cost that no finer scale can lower */
};

/* The summed distance by which magnitudes pass `x`. */
static inline double excess(const struct cal_tail *tail, double x)
{
    struct cal_pool_sums beyond = cal_tail_beyond(tail, x);
    return beyond.sum - x * beyond.count;
}

static inline double clip_error(const struct cal_tail *tail, double x)
{
    return cal_pool_error(cal_tail_beyond(tail, x), x);
}

/* What caution adds for the values that lie over half a step past the last of `steps`. */
static double surcharge(const struct search *search, int sign, double step, double steps)
{
    double extra = search->caution.weight - 1;
    return extra > 0 ? extra * clip_error(&search->pool->tails[sign], (steps + 0.5) * step) : 0;
}

/* What one more step saves a side that has `steps`. */
static double saving(const struct search *search, int sign, double step, double steps)
{
    return 2 * step * excess(&search->pool->tails[sign], (steps + 0.5) * step) +
           surcharge(search, sign, step, steps) - surcharge(search, sign, step, steps + 1);
}

/* With only the code 0, the error is the sum of squares. Each further code takes its saving off. */
static double side_error(const struct cal_tail *tail, double step, double steps, bool level)
{
    double exact_codes = level ? 0 : cal_clamp(tail->lump / step + 2, SMOOTH_CODES, LUMPY_CODES);
    int exact = (int)CAL_MIN(CAL_MIN(steps, exact_codes), tail->far / step + 1);
    double saved = 0;
    for (int code = 0; code < exact; code++)
        saved += excess(tail, (code + 0.5) * step);
    double error = tail->all.squares - 2 * step * saved;
    struct cal_pool_sums outer = cal_tail_beyond(tail, exact * step);
    struct cal_pool_sums clipped = cal_tail_beyond(tail, steps * step);
    double smooth = outer.count - clipped.count;
    if (smooth > 0 && tail->far <= steps * step) {
        double pile = cal_tail_pile(tail);
        double off = tail->far - step * rint(tail->far / step);
        smooth -= pile;
        error += pile * off * off;
    }
    return error - cal_pool_error(outer, exact * step) + cal_pool_error(clipped, steps * step) +
           smooth * step * step / 12;
}

static void price(const struct search *search, struct trial *trial)
{
    trial->cost = trial->clipping = 0;
    for (int sign = 0; sign < CAL_SIGNS; sign++) {
        const struct cal_tail *tail = &search->pool->tails[sign];
        double step = trial->step, steps = trial->steps[sign];
        double extra = surcharge(search, sign, step, steps);
        trial->cost += side_error(tail, step, steps, search->level) + extra;
        /* A finer scale may share its codes otherwise, and gain up to a step on one side. */
        trial->clipping += clip_error(tail, (steps + !search->grid->symmetric) * step);
    }
}

/* Sets the best zero point for the trial's step. Gives false if none holds what is kept. */
static bool share_steps(struct search *search, struct trial *trial)
{
    const double *kept = search->caution.kept;
    double step = trial->step, total = search->n_steps;
    double least = ceil(kept[CAL_NEGATIVE] / step), above = ceil(kept[CAL_POSITIVE] / step);
    if (search->grid->symmetric) {
        memcpy(trial->steps, search->fixed, sizeof trial->steps);
        return CAL_MAX(least, above) <= CAL_MIN(search->fixed[0], search->fixed[1]);
    }
    if (least + above > total)
        return false;
    double most =
        cal_clamp(ceil(search->pool->tails[CAL_NEGATIVE].far / step), least, total - above);
    /* Trials are near each other, so the last share and its neighbour mostly settle it. */
    double guess = search->last_share;
    for (int probe = 0; least < most; probe++) {
        double below = probe < 3 ? cal_clamp(guess, least, most - 1) : floor((least + most) / 2);
        bool wants_more = saving(search, CAL_NEGATIVE, step, below) >
                          saving(search, CAL_POSITIVE, step, total - below - 1);
        least = wants_more ? below + 1 : least;
        most = wants_more ? most : below;
        guess = below;
    }
    search->last_share = least;
    trial->steps[CAL_NEGATIVE] = least;
    trial->steps[CAL_POSITIVE] = total - least;
    return true;
}

CAL_WIDE static struct trial try_step(struct search *search, double step)
{
    const struct cal_grid *grid = search->grid;
    bool rounds = cal_grid_is_coarse(grid) || step < FLT_MIN;
    struct trial trial = {
        .step = rounds ? cal_grid_scale(grid, step) : step, .cost = INFINITY, .clipping = INFINITY};
    if (trial.step <= search->coarsest && share_steps(search, &trial))
        price(search, &trial);
    return trial;
}

static struct trial better(struct trial a, struct trial b)
{
    return b.cost < a.cost ? b : a;
}

/* Keeps `valleys` sorted by cost. */
static void note_valley(struct trial valleys[VALLEYS], struct trial trial)
{
    for (int i = 0; i < VALLEYS; i++) {
        if (trial.cost < valleys[i].cost) {
            struct trial worse = valleys[i];
            valleys[i] = trial;
            trial = worse;
        }
    }
}

/* Scans the steps `span / n`, for each n with `bits` bits after its first. Whole numbers are among
 * them, so a pile of values at `span` is tried on a code. */
static void scan(struct search *search, double span, int bits, struct trial valleys[VALLEYS])
{
    struct trial last = try_step(search, search->coarsest);
    double n = span / search->coarsest, least = last.cost;
    bool falling = true;
    for (;;) {
        double unit = ldexp(1, ilogb(n) - bits);
        n = (floor(n / unit) + 1) * unit;
        struct trial next = try_step(search, span / n);
        least = fmin(least, next.cost);
        if (falling && next.cost > last.cost)
            note_valley(valleys, last);
        falling = next.cost == last.cost ? falling : next.cost < last.cost;
        last = next;
        /* The second test ends the scan where the expressed type has no finer scale. */
        if (next.clipping >= least || next.step > 2 * span / n)
            break;
    }
    if (falling)
        note_valley(valleys, last);
}

/* Without lumps the cost falls no faster than the square of the step, so a valley that is too far
 * above `bar` is left as it is. */
static struct trial refine(struct search *search, struct trial best, double reach, double bar)
{
    for (int i = 0; i < HALVINGS && best.cost * (1 - 2.5 * reach) < bar; i++) {
        double step = best.step;
        reach /= 2;
        best = better(best, try_step(search, step * (1 - reach)));
        if (best.step == step)
            best = better(best, try_step(search, step * (1 + reach)));
    }
    return best;
}

/* Of the trials that cost `bar` or more, any may be given. */
static struct trial find_best(struct search *search, double bar)
{
    const struct cal_pool *pool = search->pool;
    struct trial valleys[VALLEYS];
    for (int i = 0; i < VALLEYS; i++)
        valleys[i] = (struct trial){.cost = INFINITY};
    if (search->grid->power_of_two) {
        scan(search, search->coarsest, 0, valleys);
        return valleys[0];
    }
    /* A lump at code k passes k codes in an octave, and each passage needs several trials. */
    double lump_code = fmax(pool->tails[0].lump, pool->tails[1].lump) / search->coarsest;
    int bits = (int)cal_clamp(ilogb(lump_code + 1) + 3, SMOOTH_SCAN_BITS, LUMPY_SCAN_BITS);
    scan(search, fmaxf(-pool->binned.min, pool->binned.max), bits, valleys);
    struct trial best = valleys[0];
    for (int i = 0; i < VALLEYS && isfinite(valleys[i].cost); i++)
        best = better(best, refine(search, valleys[i], ldexp(1, -bits),
                                   lump_code > 0 ? INFINITY : fmin(bar, best.cost)));
    return best;
}

/* Also finds whether the density is level: if so at this step, then at any finer one. */
static void price_minmax(struct search *search, struct trial *minmax)
{
    const struct cal_tail *tails = search->pool->tails;
    struct trial exact = *minmax;
    price(search, &exact);
    search->level = true;
    price(search, minmax);
    search->level = search->n_steps >= LEVEL_STEPS && tails[0].lump == 0 && tails[1].lump == 0 &&
                    fabs(minmax->cost - exact.cost) < LEVEL_TOLERANCE * exact.cost;
    if (!search->level)
        *minmax = exact;
}

static struct cal_range search_range(const struct cal_pool *pool, const struct cal_grid *grid,
                                     struct caution caution)
{
    struct cal_qparams whole = cal_grid_fit(grid, pool->hull);
    double below = (double)whole.zero_point - cal_storage_least(grid->storage);
    double above = cal_storage_greatest(grid->storage) - (double)whole.zero_point;
    caution.kept[CAL_NEGATIVE] = fmax(caution.kept[CAL_NEGATIVE], -pool->kept.min);
    caution.kept[CAL_POSITIVE] = fmax(caution.kept[CAL_POSITIVE], pool->kept.max);
    struct search search = {pool,           grid,        caution, below + above,
                            {below, above}, whole.scale, below,   false};
    if (below < 0 || above < 0)
        return pool->hull;
    struct trial minmax = {.step = whole.scale, .steps = {below, above}};
    price_minmax(&search, &minmax);
    double bar = minmax.cost / pow(10, caution.least_gain_db / 10);
    struct trial best = find_best(&search, bar);
    /* Costs are differences of sums of squares, and have the rounding error of those. */
    double doubt = 1e-13 * (pool->tails[0].all.squares + pool->tails[1].all.squares);
    if (best.cost + doubt >= bar)
        return pool->hull;
    if (grid->symmetric) {
        double reach = best.step * fmax(fmin(below, above), 1);
        return cal_pool_clipped(pool, reach, reach);
    }
    /* An end may pass the hull, since both together must give the scale. */
    double low = 0 - best.step * best.steps[CAL_NEGATIVE];
    double high = best.step * best.steps[CAL_POSITIVE];
    return (struct cal_range){(float)fmax(low, -FLT_MAX), (float)fmin(high, FLT_MAX)};
}

struct cal_range cal_clip_mse(const struct cal_pool *pool, const struct cal_grid *grid)
{
    /* Min/max holds 8-bit pixels exactly. Bins cannot show that, and promise 0.03 dB more. */
    return search_range(pool, grid, (struct caution){.weight = 1, .least_gain_db = 0.04});
}

/* The least magnitude down to which clipping leaves its victims a ratio of 15 dB. A tail that
 * thins out fast allows much. Values that stand apart from the rest stop it near themselves. */
static double least_harmless_clip(const struct cal_tail *tail)
{
    double clip = tail->far;
    for (uint32_t i = tail->n; i-- > 0;) {
        double edge = cal_bin_edge(tail->first + i);
        struct cal_pool_sums victims = cal_tail_beyond(tail, edge);
        if (32 * cal_pool_error(victims, edge) > victims.squares)
            break;
        clip = edge;
    }
    return clip;
}

struct cal_range cal_clip_auto(const struct cal_pool *pool, const struct cal_grid *grid)
{
    struct caution caution = {.weight = 8, .least_gain_db = 0.25};
    for (int sign = 0; sign < CAL_SIGNS; sign++)
        caution.kept[sign] = least_harmless_clip(&pool->tails[sign]);
    return search_range(pool, grid, caution);
}
