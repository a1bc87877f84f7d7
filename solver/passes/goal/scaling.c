#include "solver/passes/goal/scaling.h"

#include <stdlib.h>

#include "solver/methods/noise.h"
#include "solver/passes/parts/drafts.h"
#include "solver/types/type.h"

enum { SWEEPS = 8, ZERO_POINTS = 16 };

/* No channel is magnified by more, so that its weights and the constants before it stay sane. */
#define GREATEST_ZOOM 256.0

enum shape { UNIFORM, SCALED, SHIFTED, N_SHAPES };

struct ranked {
    double noise;
    uint32_t channel;
};

/* Steps are in units of the plain type's scale. */
struct work {
    const struct cal_scaling *problem;
    enum shape shape;
    size_t n;
    double unit, down, up; /* that scale, and the codes below and above the zero point */
    double *low, *high;    /* what each channel is to hold */
    double *steps;
    bool *in_float;
    struct ranked *ranking;
};

static double sixth_moment(struct cal_weight_row row, double width)
{
    return 15 * pow(row.mean_square, 3) + pow(row.peak, 6) / width;
}

void cal_scaling_add_rows(const struct cal_weight_row *own, size_t n, double width, double noise,
                          double *rows)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += sixth_moment(own[i], width);
    for (size_t i = 0; sum > 0 && i < n; i++)
        rows[i] += noise * sixth_moment(own[i], width) / sum;
}

/* Where more room would cost as much in rounding as it saves in clipping. */
static double margin(double tail, double rarity, double reach, double codes)
{
    double worth = 12 * tail * rarity * codes * codes / (1.3 * reach);
    return worth > 1 ? tail * log(worth) : 0;
}

static int by_noise(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->noise != b->noise)
        return a->noise > b->noise ? -1 : 1;
    return a->channel < b->channel ? -1 : 1;
}

/* How far a channel was seen to reach from its mean, in the direction of `sign`. */
static double extent(const struct cal_channel_stats *c, int sign)
{
    return fmax(sign > 0 ? c->high - c->mean : c->mean - c->low, 0);
}

/* The extent that a `share` of the channels exceed, each times the root of its gain if `weighted`.
 */
static double usual_extent(struct work *w, int sign, double share, bool weighted)
{
    for (size_t i = 0; i < w->n; i++) {
        const struct cal_channel_stats *c = &w->problem->profile->channels[i];
        w->ranking[i] =
            (struct ranked){extent(c, sign) * (weighted ? sqrt(c->gain) : 1), (uint32_t)i};
    }
    qsort(w->ranking, w->n, sizeof *w->ranking, by_noise);
    return w->ranking[(size_t)(share * (double)w->n)].noise;
}

/* A channel that was quiet in calibration is often as loud as the others on new inputs, above all
 * after a rectifier. So each gets at least the room of a loud one of the same importance. */
static void find_ends(struct work *w, int sign, double *ends)
{
    const struct cal_profile *profile = w->problem->profile;
    bool bound = profile->rectified && sign < 0;
    bool fires = profile->one_sided && sign > 0;
    double most = usual_extent(w, sign, fires ? 0 : 0.2, false);
    /* The fewer values were seen, the more channels have not fired yet. */
    double weighted =
        (fires ? 2 + 200 * profile->rarity : 2) * usual_extent(w, sign, fires ? 0.25 : 0.1, true);
    for (size_t i = 0; i < w->n; i++) {
        const struct cal_channel_stats *c = &profile->channels[i];
        double seen = extent(c, sign), tail = sign > 0 ? c->high_tail : c->low_tail;
        double reach = bound ? seen : fmax(seen, fmin(most, weighted / sqrt(c->gain + 1e-300)));
        tail *= seen > 0 ? reach / seen : 1;
        reach += margin(tail, profile->rarity, reach + extent(c, -sign) + 1e-30, w->down + w->up);
        ends[i] = (c->mean + sign * reach) / w->unit;
    }
}

static double least_step(const struct work *w, size_t i)
{
    const struct cal_channel_stats *c = &w->problem->profile->channels[i];
    double step = w->shape == SHIFTED
                      ? (w->high[i] - w->low[i]) / (w->down + w->up)
                      : fmax(w->high[i] / fmax(w->up, 0.25), -w->low[i] / fmax(w->down, 0.25));
    /* A channel that never varied may do so in use, as widely as any other. */
    return fmax(step, c->low == c->high ? 1 : 1 / GREATEST_ZOOM);
}

/* The root of the weighted mean square of the least steps, or their greatest if all share one. */
static double coarseness(const struct work *w)
{
    double sum = 0;
    for (size_t i = 0; i < w->n; i++) {
        double step = w->in_float[i] ? 0 : least_step(w, i);
        sum = w->shape == UNIFORM ? fmax(sum, step)
                                  : sum + w->problem->profile->channels[i].gain * step * step;
    }
    return sum;
}

static void choose_zero_point(struct work *w)
{
    double codes = w->down + w->up, best = w->down, least = coarseness(w);
    for (int k = 0; k <= ZERO_POINTS; k++) {
        /* Finer towards the lower end, where a GELU has its few negative codes. */
        w->down = rint(codes * pow((double)k / ZERO_POINTS, 2));
        w->up = codes - w->down;
        double cost = coarseness(w);
        best = cost < least ? w->down : best;
        least = fmin(least, cost);
    }
    w->down = best;
    w->up = codes - best;
}

static double power_of(const struct work *w, size_t i, bool centred)
{
    const struct cal_channel_stats *c = &w->problem->profile->channels[i];
    return c->variance + (centred ? 0 : c->mean * c->mean);
}

/* The two sums of the weights' noise, each over its value without a rewrite. */
struct sums {
    double rows, power;
    double plain_rows, plain_power;
};

static struct sums sum_up(const struct work *w)
{
    struct sums sums = {0, 0, 1e-300, 1e-300};
    bool centred = w->problem->centred || w->shape == SHIFTED;
    for (size_t i = 0; i < w->n; i++) {
        double square = w->steps[i] * w->steps[i];
        sums.plain_rows += w->problem->rows[i];
        sums.plain_power += power_of(w, i, w->problem->centred);
        sums.rows += w->in_float[i] ? 0 : w->problem->rows[i] * square * square * square;
        sums.power += w->in_float[i] ? 0 : power_of(w, i, centred) / square;
    }
    return sums;
}

static double weight_factor(struct sums sums)
{
    return cbrt(sums.rows / sums.plain_rows) * sums.power / sums.plain_power;
}

static void sweep(struct work *w)
{
    struct sums sums = sum_up(w);
    double noise = w->problem->weight_noise * weight_factor(sums);
    bool centred = w->problem->centred || w->shape == SHIFTED;
    for (size_t i = 0; noise > 0 && i < w->n; i++) {
        /* a u^4 + b u^8 = c */
        double a = w->problem->profile->channels[i].gain * w->unit * w->unit / 12;
        double b = noise * w->problem->rows[i] / sums.rows,
               c = noise * power_of(w, i, centred) / sums.power;
        double fourth = 2 * c / (a + sqrt(a * a + 4 * b * c) + 1e-300);
        w->steps[i] = fmax(sqrt(sqrt(fourth)), least_step(w, i));
    }
}

static void find_steps(struct work *w, bool symmetric)
{
    if (!symmetric && w->shape != SHIFTED)
        choose_zero_point(w);
    double shared = w->shape == UNIFORM ? coarseness(w) : 0;
    for (size_t i = 0; i < w->n; i++)
        w->steps[i] = w->shape == UNIFORM ? shared : least_step(w, i);
    for (int i = 0; w->shape != UNIFORM && i < SWEEPS; i++)
        sweep(w);
}

static struct cal_lattice lattice_of(const struct work *w, size_t i)
{
    double step = w->steps[i] * w->unit;
    double origin = w->shape == SHIFTED
                        ? ((w->low[i] + w->high[i]) * w->unit - (w->up - w->down) * step) / 2
                        : 0;
    return (struct cal_lattice){step, origin, origin - w->down * step, origin + w->up * step};
}

static double channel_noise(const struct work *w, size_t i)
{
    const struct cal_profile *profile = w->problem->profile;
    return cal_channel_noise(&profile->channels[i], profile->rarity, lattice_of(w, i));
}

/* By what taking each channel out would save. With one step for all, that is its reach. */
static void rank_channels(struct work *w)
{
    struct sums sums = sum_up(w);
    double noise = w->problem->weight_noise * weight_factor(sums);
    bool centred = w->problem->centred || w->shape == SHIFTED;
    for (size_t i = 0; i < w->n; i++) {
        double square = w->steps[i] * w->steps[i];
        double share = noise > 0 ? w->problem->rows[i] * square * square * square / sums.rows / 3 +
                                       power_of(w, i, centred) / square / sums.power
                                 : 0;
        double saved = w->shape == UNIFORM ? fmax(w->high[i], -w->low[i])
                                           : channel_noise(w, i) + noise * share;
        w->ranking[i] = (struct ranked){w->in_float[i] ? INFINITY : saved, (uint32_t)i};
    }
    qsort(w->ranking, w->n, sizeof *w->ranking, by_noise);
}

/* Gives false without memory. */
static bool keep(struct cal_solver *s, const struct work *w, uint32_t n_float,
                 struct cal_rewrite *out)
{
    const struct cal_type *plain = &w->problem->choice->type;
    struct cal_draft *draft = cal_draft_new(s, plain->storage, plain->expressed, CAL_PER_LAYER, 1);
    int64_t *zero_point = draft ? cal_draft_zero_points(s, draft) : NULL;
    *out = (struct cal_rewrite){w->shape >= SCALED ? CAL_NEW(&s->arena, float, w->n) : NULL,
                                w->shape == SHIFTED ? CAL_NEW(&s->arena, float, w->n) : NULL,
                                CAL_NEW(&s->arena, uint32_t, n_float),
                                .weight_factor = weight_factor(sum_up(w))};
    if (!zero_point || s->arena.failed)
        return false;
    struct cal_noise own = {0, 0};
    for (size_t i = 0; i < w->n; i++) {
        struct cal_lattice lattice = lattice_of(w, i);
        const struct cal_channel_stats *c = &w->problem->profile->channels[i];
        if (out->scales)
            out->scales[i] = w->in_float[i] ? 1 : (float)w->steps[i];
        if (out->shifts)
            out->shifts[i] = w->in_float[i] ? 0 : (float)lattice.origin;
        if (w->in_float[i]) {
            out->float_channels[out->n_float++] = (uint32_t)i;
            continue;
        }
        out->input_noise += channel_noise(w, i);
        own.signal +=
            (c->variance + pow(c->mean - lattice.origin, 2)) / (lattice.step * lattice.step);
        own.noise += 1.0 / 12;
    }
    struct cal_grid grid = {.expressed = plain->expressed};
    draft->scales[0] = w->shape == UNIFORM ? cal_grid_scale(&grid, w->steps[0] * w->unit) : w->unit;
    *zero_point = (int64_t)(cal_storage_least(plain->storage) + w->down);
    draft->choice.range = cal_type_reach(&draft->choice.type);
    draft->choice.accumulator_bits = w->problem->choice->accumulator_bits;
    out->choice = &draft->choice;
    out->snr_db = cal_noise_db(own);
    return true;
}

static bool is_symmetric(const struct cal_target *target, struct cal_storage storage)
{
    for (size_t i = 0; i < target->activations.n; i++)
        if (cal_storage_equal(target->activations.items[i].storage, storage))
            return target->activations.items[i].symmetric;
    return true;
}

size_t cal_list_scalings(struct cal_solver *s, const struct cal_scaling *problem,
                         struct cal_rewrite out[CAL_MAX_SCALINGS])
{
    static const uint32_t splits[] = {0, 4, 16, 48};
    const struct cal_type *type = &problem->choice->type;
    size_t n = problem->profile->n, count = 0;
    struct work w = {problem,
                     .n = n,
                     .unit = type->scales[0],
                     .low = CAL_NEW(&s->arena, double, n),
                     .high = CAL_NEW(&s->arena, double, n),
                     .steps = CAL_NEW(&s->arena, double, n),
                     .in_float = CAL_NEW(&s->arena, bool, n),
                     .ranking = CAL_NEW(&s->arena, struct ranked, n)};
    w.up = cal_storage_greatest(type->storage) - cal_storage_least(type->storage);
    if (s->arena.failed)
        return 0;
    find_ends(&w, -1, w.low);
    find_ends(&w, 1, w.high);
    for (w.shape = UNIFORM; !s->arena.failed && w.shape < (problem->may_shift ? N_SHAPES : SHIFTED);
         w.shape++) {
        w.down = (double)type->zero_points[0] - cal_storage_least(type->storage);
        w.up = cal_storage_greatest(type->storage) - (double)type->zero_points[0];
        memset(w.in_float, 0, n);
        for (size_t k = 0; k < (problem->may_split ? CAL_COUNT(splits) : 1) && 4 * splits[k] <= n;
             k++) {
            if (k)
                rank_channels(&w);
            for (uint32_t i = 0; i < splits[k]; i++)
                w.in_float[w.ranking[i].channel] = true;
            find_steps(&w, is_symmetric(s->target, type->storage));
            if (w.shape != UNIFORM || k)
                count += keep(s, &w, splits[k], &out[count]);
        }
    }
    return count;
}
