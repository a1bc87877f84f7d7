#include "solver/passes/goal/goal.h"

#include <stdlib.h>

#include "solver/passes/goal/costs.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/remedies.h"
#include "solver/passes/goal/rewrites.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"

/* After so many rounds, each takes all the remedies that the goal needs at once. */
enum { CAREFUL_ROUNDS = 48, MOST_ROUNDS = 64 };

#define DEFAULT_GOAL_DB 20

/* The share of the model's time that may go to accuracy past the goal. */
#define SPARE 0.12

/* Past the goal, 1% more time must remove this many percent of the noise. */
#define PRICE 2

/* Once the noise is under this, 45 dB, the price is higher. Were nothing bought from there on, a
 * hair's difference in the statistics would decide on remedies that are all but free. */
#define AMPLE 3e-5
#define AMPLE_PRICE 20

/* No remedy is taken for less than this share of the noise over the number of layers. */
#define LEAST_SHARE 0.05

double cal_goal_db(const struct cal_target *target)
{
    if (!isnan(target->goal_db))
        return target->goal_db;
    return target->activations.n && cal_storage_bits(target->activations.items->storage) == 8
               ? DEFAULT_GOAL_DB
               : -INFINITY;
}

bool cal_may_refine(const struct cal_solver *s)
{
    /* Estimated gains are too rough to spend on, and a named method asks for its own ranges. The
     * time of a tiny model is that of calling its ops, which is not predicted. */
    return s->measured && s->problem->method.kind == CAL_METHOD_AUTO && s->target->costs->timed &&
           cal_model_time(s, false) > 4 * CAL_NOTABLE_TIME;
}

static int by_worth(const void *left, const void *right)
{
    const struct cal_remedy *a = left, *b = right;
    if (a->worth != b->worth)
        return a->worth > b->worth ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->at != b->at)
        return a->at < b->at ? -1 : 1;
    return (a->rewrite > b->rewrite) - (a->rewrite < b->rewrite);
}

struct search {
    double allowed;    /* noise */
    double least_time; /* of the model in any round */
    double n_layers;
    int round;
};

static const char *reason_for(struct cal_solver *s, const struct search *search,
                              const struct cal_remedy *remedy)
{
    double db = cal_tenths(-10 * log10(remedy->noise) - s->problem->correction_db);
    if (remedy->time < 0)
        return "its integer kernel would be slower";
    if (s->noise > search->allowed)
        return CAL_SAY(
            s, "rounding here would alone leave the outputs %.1f dB, and the goal for all is %g",
            db, cal_goal_db(s->target));
    return CAL_SAY(s,
                   "rounding here would cause %.2g%% of the outputs' noise, and saves little time",
                   fmin(100 * remedy->noise / s->noise, 99));
}

/* Gives false if it takes none. */
static bool take_best(struct cal_solver *s, struct search *search, struct cal_remedies *remedies)
{
    double gap = s->noise - search->allowed, time = cal_model_time(s, true), removable = 0;
    search->least_time = fmin(search->least_time, time);
    double most_time = (1 + SPARE) * search->least_time;
    for (size_t i = 0; i < remedies->n; i++)
        removable += remedies->items[i].noise;
    /* Where overrides make nearly all the noise, nothing is gained by giving up the rest. */
    bool needed = gap > 0 && (removable > gap || removable > 0.1 * s->noise);
    double price = s->noise > AMPLE ? PRICE * s->noise : AMPLE_PRICE * AMPLE;
    for (struct cal_remedy *r = remedies->items; r < remedies->items + remedies->n; r++) {
        r->worth = r->time < 0 ? INFINITY
                               : (needed ? fmin(r->noise, gap) : r->noise) /
                                     fmax(r->time, CAL_LEAST_TIME / 10);
        bool pays = s->refines && r->kind != CAL_WIDEN_WEIGHT && r->worth >= price / time &&
                    r->noise >= LEAST_SHARE * s->noise / search->n_layers &&
                    (r->time == 0 || time + r->time <= most_time);
        r->worth = needed || pays || r->time < 0 ? r->worth : 0;
    }
    qsort(remedies->items, remedies->n, sizeof *remedies->items, by_worth);
    bool any = false;
    for (const struct cal_remedy *r = remedies->items; r < remedies->items + remedies->n; r++) {
        if (r->worth == 0 || (needed && gap <= 0) ||
            (search->round < CAREFUL_ROUNDS && r->worth < remedies->items->worth / 2))
            break;
        if ((!needed && r->time > 0 && time + r->time > most_time) ||
            !cal_take_remedy(s, remedies, r, reason_for(s, search, r)))
            continue;
        any = true;
        gap -= r->noise;
        time += r->time;
    }
    return any;
}

/* Kernels that are each fast enough can still lose to float together, through their casts. */
static bool give_up_if_slower(struct cal_solver *s)
{
    if (!s->target->costs->timed || s->target->integer_only ||
        cal_model_time(s, true) < cal_model_time(s, false) + CAL_NOTABLE_TIME)
        return false;
    /* Whoever demands a type wants the integer kernel, at any price. */
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        if (cal_is_demanded(&s->facts[t]))
            return false;
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        if (s->plans[op].state == CAL_OP_QUANTIZED)
            s->plans[op].barred = "the model would be slower than in float";
    return true;
}

bool cal_meet_goal(struct cal_solver *s, void (*settle)(struct cal_solver *))
{
    const struct cal_problem *problem = s->problem;
    struct cal_remedies remedies = {0};
    struct search search = {.allowed =
                                pow(10, -(cal_goal_db(s->target) + problem->correction_db) / 10),
                            .least_time = INFINITY};
    cal_predict_weights(s);
    cal_predict_noise(s);
    cal_find_sites(s);
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        search.n_layers += s->plans[op].stores_codes;
    for (; search.round < MOST_ROUNDS && !s->arena.failed; search.round++) {
        cal_list_remedies(s, &remedies);
        if (!remedies.n || !take_best(s, &search, &remedies))
            break;
        settle(s);
        if (!s->arena.failed)
            cal_predict_noise(s);
    }
    return give_up_if_slower(s) || search.round > 0;
}
