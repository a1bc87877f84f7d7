#include "solver/passes/rounds/tie_chains.h"

#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/clusters.h"

enum { NAMED_LINKS = 6 }; /* of a longer chain, the rest are counted */

static void reach(struct cal_walk *walk, uint32_t anchor, uint32_t from, uint32_t via)
{
    if (walk->anchor_stamps[anchor] == walk->stamp)
        return;
    walk->anchor_stamps[anchor] = walk->stamp;
    walk->from[anchor] = from;
    walk->via[anchor] = via;
    walk->order[walk->n++] = anchor;
}

static void cross_op(struct cal_solver *s, uint32_t op, uint32_t from)
{
    struct cal_walk *walk = &s->walk;
    if (op == CAL_NO_ID || walk->op_stamps[op] == walk->stamp || !cal_op_ties(s, op))
        return;
    walk->op_stamps[op] = walk->stamp;
    const struct cal_op *node = &s->graph->ops[op];
    CAL_EACH_USE (s, op, use)
        if (cal_use_role(s, use) == CAL_OPERAND_DATA)
            reach(walk, cal_use_home(s, use), from, op);
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (cal_tied_result(s, op, i) != CAL_NO_ID)
            reach(walk, node->outputs[i], from, op);
}

static void leave_tensor(struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    if (cal_is_tied_result(s, t))
        cross_op(s, tensor->producer, t);
    CAL_EACH_READER (s, t, use) {
        if (cal_use_role(s, use) == CAL_OPERAND_DATA && cal_use_home(s, use) == t)
            cross_op(s, s->graph->uses[use].op, t);
    }
    const struct cal_forced *forced = s->facts[t].forced;
    if (!forced)
        return;
    if (forced->leader != CAL_NO_ID)
        reach(&s->walk, forced->leader, t, CAL_NO_ID);
    for (uint32_t f = forced->first_follower; f != CAL_NO_ID; f = s->facts[f].forced->next_follower)
        reach(&s->walk, f, t, CAL_NO_ID);
}

bool cal_walk_ties(struct cal_solver *s, uint32_t start)
{
    struct cal_walk *walk = &s->walk;
    if (!walk->stamp++) {
        walk->order = CAL_NEW(&s->arena, uint32_t, s->n_anchors);
        walk->from = CAL_NEW(&s->arena, uint32_t, s->n_anchors);
        walk->via = CAL_NEW(&s->arena, uint32_t, s->n_anchors);
        walk->anchor_stamps = CAL_NEW(&s->arena, uint32_t, s->n_anchors);
        walk->op_stamps = CAL_NEW(&s->arena, uint32_t, s->graph->n_ops);
    }
    if (s->arena.failed)
        return false;
    walk->n = 0;
    reach(walk, start, CAL_NO_ID, CAL_NO_ID);
    for (uint32_t i = 0; i < walk->n; i++) {
        uint32_t a = walk->order[i], n = s->graph->n_tensors;
        if (a < n)
            leave_tensor(s, a);
        else
            cross_op(s, s->graph->uses[a - n].op, a);
    }
    return true;
}

const char *cal_tie_chain(struct cal_solver *s, uint32_t a, uint32_t b)
{
    const char *chain = "";
    size_t n = 0;
    if (!cal_walk_ties(s, b))
        return chain;
    for (; a != b; a = s->walk.from[a]) {
        uint32_t op = s->walk.via[a];
        if (n++ < NAMED_LINKS)
            chain = CAL_SAY(s, "%s%s%s", chain, n > 1 ? ", " : "",
                            op == CAL_NO_ID ? "an override" : cal_op_label(s, op));
    }
    return n > NAMED_LINKS ? CAL_SAY(s, "%s and %zu more ops", chain, n - NAMED_LINKS) : chain;
}

uint32_t cal_find_extreme(const struct cal_solver *s, uint32_t first, bool greatest)
{
    uint32_t best = CAL_NO_ID;
    double best_end = 0;
    bool best_forced = false;
    CAL_EACH_MEMBER (s, first, a) {
        const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, a)];
        double end = greatest ? facts->range.max : -facts->range.min;
        bool forced = cal_has_forced_range(s, a);
        if (cal_range_is_empty(facts->range) || (cal_is_redundant(s, a) && !forced))
            continue;
        /* Of two with one end, a result only repeats what came before it. */
        bool better =
            end > best_end || (end == best_end && best != CAL_NO_ID && cal_is_tied_result(s, best));
        if (best == CAL_NO_ID || forced > best_forced || (forced == best_forced && better)) {
            best = a;
            best_end = end;
            best_forced = forced;
        }
    }
    return best;
}
