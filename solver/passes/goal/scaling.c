#include "solver/passes/goal/scaling.h"

#include "solver/methods/lanes.h"
#include "solver/methods/noise.h"
#include "solver/passes/parts/drafts.h"
#include "solver/types/type.h"

enum { SWEEPS = 8, ZERO_POINTS = 16, COLUMNS = 10 };

/* No channel is magnified by more, so that its weights and the constants before it stay sane. */
#define GREATEST_ZOOM 256.0

enum shape { UNIFORM, SCALED, SHIFTED, N_SHAPES };

struct ranked {
    double noise;
    uint32_t channel;
};

/* Steps are in units of the plain type's scale. What the inner loops read of the channels is in
 * columns, so that they vectorize. */
struct work {
    const struct cal_scaling *problem;
    enum shape shape;
    size_t n;
    double unit, down, up; /* that scale, and the codes below and above the zero point */
    double *low, *high;    /* what each channel is to hold */
    double *gains, *powers;
    double *finest; /* the least step that is allowed, whatever the channel holds */
    double *least;  /* the least step that holds it too */
    double *steps;
    double *noises;                 /* of the latest rewrite that was kept */
    double *rounded;                /* 1, or 0 for a channel in float */
    double *terms;                  /* room for those of a sum */
    double plain_rows, plain_power; /* the sums of the weights' noise without a rewrite */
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

static bool is_louder(struct ranked a, struct ranked b)
{
    return a.noise != b.noise ? a.noise > b.noise : a.channel < b.channel;
}

static void sift(struct ranked *heap, size_t n, size_t at, struct ranked item)
{
    for (size_t child; (child = 2 * at + 1) < n; heap[at] = heap[child], at = child) {
        child += child + 1 < n && is_louder(heap[child], heap[child + 1]);
        if (!is_louder(item, heap[child]))
            break;
    }
    heap[at] = item;
}

/* Leaves the `k` loudest at the front, as a heap that starts with the quietest of them. Sorting
 * all would be a tenth of the solve. */
static void keep_loudest(struct work *w, size_t k)
{
    for (size_t i = k / 2; i-- > 0;)
        sift(w->ranking, k, i, w->ranking[i]);
    for (size_t i = k; i < w->n; i++)
        if (is_louder(w->ranking[i], w->ranking[0]))
            sift(w->ranking, k, 0, w->ranking[i]);
}

/* How far a channel was seen to reach from its mean, in the direction of `sign`. */
static double extent(const struct cal_channel_stats *c, int sign)
{
    return CAL_MAX(sign > 0 ? c->high - c->mean : c->mean - c->low, 0);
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
    keep_loudest(w, (size_t)(share * (double)w->n) + 1);
    return w->ranking->noise;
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

CAL_WIDE static void find_least_steps(const struct work *w)
{
    const double per_code = 1 / (w->down + w->up);
    const double per_up = 1 / fmax(w->up, 0.25), per_down = 1 / fmax(w->down, 0.25);
    const bool shifted = w->shape == SHIFTED;
#pragma omp simd
    for (size_t i = 0; i < w->n; i++) {
        double low = w->low[i], high = w->high[i];
        double step = shifted ? (high - low) * per_code : CAL_MAX(high * per_up, -low * per_down);
        w->least[i] = CAL_MAX(step, w->finest[i]);
    }
}

/* The weighted sum of the squares of the least steps, or their greatest if all share one. */
CAL_WIDE static double coarseness(const struct work *w)
{
    find_least_steps(w);
    const bool uniform = w->shape == UNIFORM;
#pragma omp simd
    for (size_t i = 0; i < w->n; i++)
        w->terms[i] = w->rounded[i] * w->least[i] * (uniform ? 1 : w->gains[i] * w->least[i]);
    return uniform ? cal_greatest_positive(w->terms, w->n) : cal_sum(w->terms, w->n);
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

/* The two sums of the weights' noise. */
struct sums {
    double rows, power;
};

CAL_WIDE static struct sums sum_up(const struct work *w)
{
    struct sums sums;
#pragma omp simd
    for (size_t i = 0; i < w->n; i++) {
        double square = w->steps[i] * w->steps[i];
        w->terms[i] = w->rounded[i] * w->problem->rows[i] * square * square * square;
    }
    sums.rows = cal_sum(w->terms, w->n);
#pragma omp simd
    for (size_t i = 0; i < w->n; i++)
        w->terms[i] = w->rounded[i] * w->powers[i] / (w->steps[i] * w->steps[i]);
    sums.power = cal_sum(w->terms, w->n);
    return sums;
}

static double weight_factor(const struct work *w, struct sums sums)
{
    return cbrt(sums.rows / w->plain_rows) * sums.power / w->plain_power;
}

CAL_WIDE static void sweep(const struct work *w)
{
    struct sums sums = sum_up(w);
    const double noise = w->problem->weight_noise * weight_factor(w, sums);
    const double per_gain = w->unit * w->unit / 12;
    const double per_row = noise / sums.rows, per_power = noise / sums.power;
    const size_t n = noise > 0 ? w->n : 0;
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        /* a u^4 + b u^8 = c */
        double a = w->gains[i] * per_gain, b = w->problem->rows[i] * per_row,
               c = w->powers[i] * per_power;
        double step = sqrt(sqrt(2 * c / (a + sqrt(a * a + 4 * b * c) + 1e-300)));
        w->steps[i] = CAL_MAX(step, w->least[i]);
    }
}

static void find_steps(struct work *w, bool symmetric)
{
    if (!symmetric && w->shape != SHIFTED)
        choose_zero_point(w);
    double shared = coarseness(w);
    for (size_t i = 0; i < w->n; i++)
        w->steps[i] = w->shape == UNIFORM ? shared : w->least[i];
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

/* Leaves `k` channels in float, by what that saves. With one step for all, that is their reach. */
static void split_channels(struct work *w, size_t k)
{
    struct sums sums = sum_up(w);
    double noise = w->problem->weight_noise * weight_factor(w, sums);
    for (size_t i = 0; i < w->n; i++) {
        double square = w->steps[i] * w->steps[i];
        double share = noise > 0 ? w->problem->rows[i] * square * square * square / sums.rows / 3 +
                                       w->powers[i] / square / sums.power
                                 : 0;
        double saved =
            w->shape == UNIFORM ? CAL_MAX(w->high[i], -w->low[i]) : w->noises[i] + noise * share;
        w->ranking[i] = (struct ranked){w->rounded[i] ? saved : INFINITY, (uint32_t)i};
    }
    keep_loudest(w, k);
    for (size_t i = 0; i < k; i++)
        w->rounded[w->ranking[i].channel] = 0;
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
                                .weight_factor = weight_factor(w, sum_up(w))};
    if (!zero_point || s->arena.failed)
        return false;
    struct cal_noise own = {0, 0};
    for (size_t i = 0; i < w->n; i++) {
        struct cal_lattice lattice = lattice_of(w, i);
        const struct cal_channel_stats *c = &w->problem->profile->channels[i];
        if (out->scales)
            out->scales[i] = w->rounded[i] ? (float)w->steps[i] : 1;
        if (out->shifts)
            out->shifts[i] = w->rounded[i] ? (float)lattice.origin : 0;
        if (!w->rounded[i]) {
            out->float_channels[out->n_float++] = (uint32_t)i;
            continue;
        }
        w->noises[i] = cal_channel_noise(c, w->problem->profile->rarity, lattice);
        out->input_noise += w->noises[i];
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

static void find_powers(struct work *w, bool centred)
{
    for (size_t i = 0; i < w->n; i++) {
        const struct cal_channel_stats *c = &w->problem->profile->channels[i];
        w->powers[i] = c->variance + (centred ? 0 : c->mean * c->mean);
    }
}

/* `room` has COLUMNS numbers for each channel. */
static void start(struct work *w, double *room)
{
    double **columns[COLUMNS] = {&w->low,   &w->high,  &w->gains,  &w->powers,  &w->finest,
                                 &w->least, &w->steps, &w->noises, &w->rounded, &w->terms};
    for (size_t i = 0; i < COLUMNS; i++)
        *columns[i] = room + i * w->n;
    for (size_t i = 0; i < w->n; i++) {
        const struct cal_channel_stats *c = &w->problem->profile->channels[i];
        w->gains[i] = c->gain;
        /* A channel that never varied may do so in use, as widely as any other. */
        w->finest[i] = c->low == c->high ? 1 : 1 / GREATEST_ZOOM;
    }
    find_ends(w, -1, w->low);
    find_ends(w, 1, w->high);
    find_powers(w, w->problem->centred);
    w->plain_rows = cal_sum(w->problem->rows, w->n) + 1e-300;
    w->plain_power = cal_sum(w->powers, w->n) + 1e-300;
}

/* Adds the rewrites of one shape, with ever more channels in float, and gives their number. */
static size_t list_splits(struct cal_solver *s, struct work *w, struct cal_rewrite *out)
{
    static const uint32_t splits[] = {0, 4, 16, 48};
    const struct cal_type *type = &w->problem->choice->type;
    w->down = (double)type->zero_points[0] - cal_storage_least(type->storage);
    w->up = cal_storage_greatest(type->storage) - (double)type->zero_points[0];
    find_powers(w, w->problem->centred || w->shape == SHIFTED);
    for (size_t i = 0; i < w->n; i++)
        w->rounded[i] = 1;
    size_t count = 0, n = w->problem->may_split ? CAL_COUNT(splits) : 1;
    for (size_t k = 0; k < n && 4 * splits[k] <= w->n && !s->arena.failed; k++) {
        if (k)
            split_channels(w, splits[k]);
        find_steps(w, is_symmetric(s->target, type->storage));
        if (w->shape != UNIFORM || k)
            count += keep(s, w, splits[k], &out[count]);
    }
    return count;
}

size_t cal_list_scalings(struct cal_solver *s, const struct cal_scaling *problem,
                         struct cal_rewrite out[CAL_MAX_SCALINGS])
{
    const struct cal_type *type = &problem->choice->type;
    size_t n = problem->profile->n, count = 0;
    struct cal_arena scratch = {0};
    struct work w = {problem, .n = n, .unit = type->scales[0],
                     .up = cal_storage_greatest(type->storage) - cal_storage_least(type->storage),
                     .ranking = CAL_NEW(&scratch, struct ranked, n)};
    double *room = CAL_NEW(&scratch, double, COLUMNS *n);
    s->arena.failed |= scratch.failed;
    if (!s->arena.failed)
        start(&w, room);
    for (; !s->arena.failed && w.shape < (problem->may_shift ? N_SHAPES : SHIFTED); w.shape++)
        count += list_splits(s, &w, out + count);
    cal_arena_fini(&scratch);
    return count;
}
