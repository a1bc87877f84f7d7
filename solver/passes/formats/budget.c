/* budget.c: the layers' noises add, so this is a knapsack with a choice in each group. Each group
 * starts in its smallest format, and climbs the lower convex hull of its options. All those steps
 * are taken in order of noise removed for each bit, which is within one step of the best. */
#include "solver/passes/formats/budget.h"

#include <stdlib.h>

struct step {
    double worth;
    size_t place, group, from, to;
};

static double bits_of(const struct cal_group *group, size_t option)
{
    return group->size *
           cal_format_bits(group->options[option], group->size / group->rows, group->expressed);
}

static double noise_of(const struct cal_group *group, size_t option)
{
    return cal_format_noise(group->options[option]);
}

static double total_of(const struct cal_groups *groups, bool of_bits)
{
    double sum = 0;
    for (const struct cal_group *g = groups->items; g < groups->items + groups->n; g++)
        sum += of_bits && g->size > 0 ? bits_of(g, g->chosen) : g->size;
    return sum;
}

double cal_mean_bits(const struct cal_groups *groups)
{
    double size = total_of(groups, false);
    return size > 0 ? total_of(groups, true) / size : 0;
}

static size_t smallest_option(const struct cal_group *group)
{
    size_t best = 0;
    for (size_t i = 1; i < group->n_options; i++) {
        double extra = bits_of(group, i) - bits_of(group, best);
        if (extra < 0 || (extra == 0 && noise_of(group, i) < noise_of(group, best)))
            best = i;
    }
    return best;
}

/* It leads nowhere from the last. */
static struct step best_step(const struct cal_group *group, size_t from)
{
    struct step step = {.from = from, .to = from};
    for (size_t i = 0; i < group->n_options; i++) {
        double extra = bits_of(group, i) - bits_of(group, from);
        double worth = extra > 0 ? (noise_of(group, from) - noise_of(group, i)) / extra : 0;
        if (worth > step.worth)
            step = (struct step){worth, .from = from, .to = i};
    }
    step.worth *= group->gain;
    return step;
}

static int by_worth(const void *left, const void *right)
{
    const struct step *a = left, *b = right;
    if (a->worth != b->worth)
        return a->worth > b->worth ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

int cal_spend_budget(struct cal_solver *s, struct cal_groups *groups, struct cal_error *err)
{
    struct step *steps = CAL_NEW(&s->arena, struct step, CAL_MAX_CANDIDATES * groups->n);
    if (!steps)
        return CAL_FAIL_NOMEM(err);
    size_t n = 0;
    for (size_t g = 0; g < groups->n; g++) {
        struct cal_group *group = &groups->items[g];
        group->chosen = smallest_option(group);
        for (struct step step = best_step(group, group->chosen); step.to != step.from;
             step = best_step(group, step.to)) {
            step.place = n;
            step.group = g;
            steps[n++] = step;
        }
    }
    double budget = s->target->bits_per_weight;
    double left = budget * (1 + 1e-12) * total_of(groups, false) - total_of(groups, true);
    if (left < 0)
        return CAL_FAIL(err, CAL_EINVALID,
                        "bits_per_weight is %g, and the smallest formats that fit take %g", budget,
                        ceil(cal_mean_bits(groups) * 1e4) / 1e4);
    qsort(steps, n, sizeof *steps, by_worth);
    for (const struct step *step = steps; step < steps + n; step++) {
        struct cal_group *group = &groups->items[step->group];
        double extra = bits_of(group, step->to) - bits_of(group, group->chosen);
        if (extra > 0 && extra <= left) {
            group->chosen = step->to;
            left -= extra;
        }
    }
    return 0;
}
