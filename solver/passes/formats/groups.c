#include "solver/passes/formats/groups.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/base/words.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"

bool cal_takes_format(const struct cal_solver *s, uint32_t op)
{
    const struct cal_plan *plan = &s->plans[op];
    if (!plan->geometry.n_in || plan->traits->product != CAL_PRODUCT_MATRIX || plan->barred)
        return false;
    return !s->facts[cal_graph_input(s->graph, op, 1)].barred &&
           !s->facts[cal_stored_weight(s, op)].barred &&
           !(s->target->inputs && s->facts[cal_graph_input(s->graph, op, 0)].barred);
}

/* Codes are fitted to one layer's inputs, and a server looks embeddings up in float. */
static void bar_shared_weights(struct cal_solver *s)
{
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        if (!cal_takes_format(s, op))
            continue;
        uint32_t read = cal_graph_input(s->graph, op, 1), stored = cal_stored_weight(s, op);
        if (s->graph->tensors[read].n_readers > 1 || s->graph->tensors[stored].n_readers > 1)
            cal_bar_tensor(s, stored, "several ops read it");
    }
}

/* A server cannot load fused layers of which only some are in float. An override that is stored
 * with the graph passes, as its author knows what merely shares an input, such as a router. */
static void refuse_parted(struct cal_solver *s, uint32_t op)
{
    const struct cal_facts *weight = &s->facts[cal_stored_weight(s, op)];
    if (!cal_is_left_in_float(weight) || !weight->forced->type->with_solve)
        return;
    CAL_EACH_READER (s, cal_graph_input(s->graph, op, 0), use) {
        uint32_t other = s->graph->uses[use].op;
        if (cal_takes_format(s, other)) {
            cal_refuse(s, cal_stored_weight(s, op),
                       CAL_SAY(s,
                               "the server fuses it with \"%s\"; leave both in float, or neither",
                               cal_graph_name(s->graph, cal_stored_weight(s, other))));
            return;
        }
    }
}

static uint32_t root_of(uint32_t *parents, uint32_t t)
{
    while (parents[t] != t)
        t = parents[t] = parents[parents[t]];
    return t;
}

static void join(uint32_t *parents, uint32_t a, uint32_t b)
{
    a = root_of(parents, a);
    b = root_of(parents, b);
    parents[CAL_MAX(a, b)] = CAL_MIN(a, b);
}

static bool suits(const struct cal_solver *s, uint32_t op, const struct cal_format *format)
{
    const struct cal_storage *wished = cal_wish_of(&s->facts[cal_stored_weight(s, op)]).storage;
    return cal_format_fits(format, s->plans[op].geometry.n_in) &&
           (!wished || cal_storage_alike(*wished, format->storage));
}

static void list_options(const struct cal_solver *s, const struct cal_groups *groups,
                         const char *names, struct cal_group *group)
{
    for (struct cal_text name = cal_next_word(&names); name.size; name = cal_next_word(&names)) {
        const struct cal_format *format = NULL;
        bool fits = !cal_format_find(name, &format, NULL);
        CAL_EACH_LAYER(groups, group, op)
        fits = fits && suits(s, op, format);
        if (fits)
            group->options[group->n_options++] = format;
        group->fell_back |= !group->n_options;
    }
}

/* Gives false if it stays in float. */
static bool find_options(struct cal_solver *s, const struct cal_groups *groups,
                         struct cal_group *group)
{
    const struct cal_target *target = s->target;
    bool forced = false;
    group->expressed = s->facts[cal_stored_weight(s, group->first)].expressed;
    CAL_EACH_LAYER(groups, group, op)
    {
        const struct cal_geometry *g = &s->plans[op].geometry;
        group->rows += (double)g->n_out;
        group->size += (double)g->n_out * (double)g->n_in;
        forced |= cal_wish_of(&s->facts[cal_stored_weight(s, op)]).storage != NULL;
    }
    if (!target->bits_per_weight)
        list_options(s, groups, target->formats, group);
    if (target->bits_per_weight || (forced && !group->n_options))
        list_options(s, groups, target->mixes, group);
    if (group->n_options)
        return true;
    const char *why = CAL_SAY(s, "no format of the target %sfits rows of %" PRId64 " values",
                              forced ? "has the storage of its override and " : "",
                              s->plans[group->first].geometry.n_in);
    CAL_EACH_LAYER(groups, group, op)
    (forced ? cal_refuse : cal_bar_tensor)(s, cal_stored_weight(s, op), why);
    return false;
}

struct cal_groups cal_form_groups(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    struct cal_groups groups = {CAL_NEW(&s->arena, struct cal_group, graph->n_ops), 0,
                                CAL_NEW(&s->arena, uint32_t, graph->n_ops)};
    uint32_t *parents = CAL_NEW(&s->arena, uint32_t, graph->n_tensors);
    uint32_t *firsts = CAL_NEW(&s->arena, uint32_t, graph->n_tensors);
    if (s->arena.failed)
        return groups;
    bar_shared_weights(s);
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        parents[t] = t;
        firsts[t] = CAL_NO_ID;
    }
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        if (s->target->fuses && s->plans[op].geometry.n_in)
            refuse_parted(s, op);
        if (!cal_takes_format(s, op))
            continue;
        uint32_t weight = cal_stored_weight(s, op);
        if (s->target->fuses)
            join(parents, weight, cal_graph_input(graph, op, 0));
        if (s->facts[weight].forced && s->facts[weight].forced->leader != CAL_NO_ID)
            join(parents, weight, s->facts[weight].forced->leader);
    }
    for (uint32_t op = graph->n_ops; op-- > 0;) {
        if (!cal_takes_format(s, op))
            continue;
        uint32_t *first = &firsts[root_of(parents, cal_stored_weight(s, op))];
        groups.next[op] = *first;
        *first = op;
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        struct cal_group group = {.first = firsts[t]};
        if (group.first != CAL_NO_ID && find_options(s, &groups, &group))
            groups.items[groups.n++] = group;
    }
    return groups;
}
