#include "solver/passes/goal/remedies.h"

#include "solver/passes/goal/costs.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/rewrites.h"
#include "solver/passes/goal/scaling.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/rounds/clusters.h"

/* A rewrite that saves less of its site's noise is within the error of the prediction. */
#define LEAST_SAVING 0.15

/* A cluster is rounded for as long as one of its holders is quantized. Those are the ops that read
 * or give it, do more than move it, and are not quantized only for their neighbours' sake. */
struct cal_cluster_ports {
    double noise;
    uint32_t n_holders, n_marked, mark;
    bool dictated;                     /* an override keeps it quantized */
    bool from_integers, to_float;      /* a quantized op gives it; a float op reads it rounded */
    bool loses_producer, loses_reader; /* among the marked ops */
};

static uint32_t cluster_at(const struct cal_solver *s, uint32_t op, uint32_t port)
{
    const struct cal_op *node = &s->graph->ops[op];
    if (port < node->n_inputs) {
        uint32_t use = node->first_use + port;
        bool data = cal_use_anchor(s, use)->live && cal_use_role(s, use) == CAL_OPERAND_DATA;
        return data ? s->anchors[cal_use_home(s, use)].cluster : CAL_NO_ID;
    }
    uint32_t t = cal_op_result(s, op, port - node->n_inputs);
    bool given = t != CAL_NO_ID && s->plans[op].rule->result == CAL_RESULT_QUANTIZED;
    return given ? s->anchors[t].cluster : CAL_NO_ID;
}

#define EACH_PORT(s, op, port)                                                                     \
    for (uint32_t port = 0; (port) < (s)->graph->ops[op].n_inputs + (s)->graph->ops[op].n_outputs; \
         (port)++)

static bool is_computing(const struct cal_solver *s, uint32_t op)
{
    return op != CAL_NO_ID && s->plans[op].state == CAL_OP_QUANTIZED && !cal_op_ties(s, op);
}

static bool holds(const struct cal_solver *s, uint32_t op)
{
    return is_computing(s, op) && s->plans[op].rule->placement == CAL_PLACE_ALWAYS;
}

static void survey(const struct cal_solver *s, struct cal_cluster_ports *clusters)
{
    memset(clusters, 0, s->n_anchors * sizeof *clusters);
    for (uint32_t a = 0; a < s->n_anchors; a++) {
        if (s->anchors[a].cluster == CAL_NO_ID || !s->anchors[a].choice)
            continue;
        struct cal_cluster_ports *cluster = &clusters[s->anchors[a].cluster];
        uint32_t t = cal_anchor_tensor(s, a);
        cluster->noise += s->anchors[a].noise;
        cluster->dictated |= cal_must_be_quantized(s, a);
        cluster->from_integers |=
            s->facts[t].typed && is_computing(s, s->graph->tensors[t].producer);
        CAL_EACH_READER (s, t, use)
            cluster->to_float |= a == t && s->facts[t].typed &&
                                 s->plans[s->graph->uses[use].op].state == CAL_OP_FLOAT;
        cluster->to_float |= s->facts[t].typed && s->graph->tensors[t].output;
    }
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        EACH_PORT(s, op, port)
    if (holds(s, op) && cluster_at(s, op, port) != CAL_NO_ID)
        clusters[cluster_at(s, op, port)].n_holders++;
}

typedef void op_visit(struct cal_solver *s, struct cal_remedies *r, uint32_t op, void *context);

/* The quantized ops that a remedy changes. One may come more than once. */
static void each_op(struct cal_solver *s, struct cal_remedies *r, const struct cal_remedy *remedy,
                    op_visit *visit, void *context)
{
    if (remedy->kind >= CAL_FLOAT_OP) {
        visit(s, r, remedy->at, context);
        return;
    }
    uint32_t first = s->anchors[remedy->at].cluster, n = s->graph->n_tensors;
    CAL_EACH_MEMBER (s, first, a) {
        uint32_t op = a < n ? s->graph->tensors[a].producer : s->graph->uses[a - n].op;
        if (is_computing(s, op) && (a >= n || s->plans[op].rule->result == CAL_RESULT_QUANTIZED))
            visit(s, r, op, context);
        if (a < n)
            CAL_EACH_READER (s, a, use)
                if (is_computing(s, s->graph->uses[use].op) && cal_use_anchor(s, use)->live &&
                    cal_use_home(s, use) == a)
                    visit(s, r, s->graph->uses[use].op, context);
    }
}

/* What a cluster saves, and costs in casts, once the marked ops are in float. */
static struct cal_remedy effect_on(const struct cal_solver *s, uint32_t first,
                                   const struct cal_cluster_ports *c)
{
    double cast = cal_cast_time(s, cal_anchor_tensor(s, first));
    const struct cal_rewrite *rewrite = cal_rewrite_of(&s->facts[cal_anchor_tensor(s, first)]);
    if (c->n_marked && c->n_marked == c->n_holders && !c->dictated)
        return (struct cal_remedy){.noise = c->noise,
                                   .time = -cast * (!c->from_integers + c->to_float) -
                                           (rewrite ? rewrite->time : 0)};
    return (struct cal_remedy){.time = cast *
                                       (c->loses_producer + (c->loses_reader && c->from_integers &&
                                                             !c->loses_producer && !c->to_float))};
}

/* Adds an op to the marked ones, and what that changes to the remedy. */
static void mark_float(struct cal_solver *s, struct cal_remedies *r, uint32_t op, void *context)
{
    struct cal_remedy *remedy = context;
    if (r->marks[op] == r->mark)
        return;
    r->marks[op] = r->mark;
    remedy->time += cal_op_time(s, op, false) - cal_op_time(s, op, true);
    EACH_PORT(s, op, port)
    {
        uint32_t first = cluster_at(s, op, port);
        if (first == CAL_NO_ID)
            continue;
        struct cal_cluster_ports *c = &r->clusters[first];
        if (c->mark != r->mark)
            c->n_marked = c->loses_producer = c->loses_reader = false;
        c->mark = r->mark;
        struct cal_remedy before = effect_on(s, first, c);
        c->n_marked += holds(s, op);
        *(port < s->graph->ops[op].n_inputs ? &c->loses_reader : &c->loses_producer) = true;
        struct cal_remedy after = effect_on(s, first, c);
        remedy->noise += after.noise - before.noise;
        remedy->time += after.time - before.time;
    }
}

static void add_kernel_time(struct cal_solver *s, struct cal_remedies *r, uint32_t op,
                            void *context)
{
    if (r->marks[op] != r->mark)
        ((struct cal_remedy *)context)->time += cal_op_time(s, op, true);
    r->marks[op] = r->mark;
}

static void add(const struct cal_solver *s, struct cal_remedies *r, struct cal_remedy remedy)
{
    if (remedy.time > -CAL_NOTABLE_TIME || !s->target->costs->timed)
        remedy.time = fmax(remedy.time, remedy.kind == CAL_REWRITE ? 0 : CAL_LEAST_TIME);
    if (remedy.noise > 0 || remedy.time < 0)
        r->items[r->n++] = remedy;
}

static bool has_wider(struct cal_candidates candidates, int bits)
{
    return candidates.n && cal_storage_bits(candidates.items[candidates.n - 1].storage) > bits;
}

static void list_for_cluster(struct cal_solver *s, struct cal_remedies *r, uint32_t first)
{
    const struct cal_cluster_ports *cluster = &r->clusters[first];
    const struct cal_choice *choice = s->anchors[first].choice;
    int bits = cal_storage_bits(choice->type.storage);
    bool widens = has_wider(s->target->activations, bits) && choice->scheme != CAL_EXPLICIT_SCALE &&
                  s->facts[cal_anchor_tensor(s, first)].noisy_bits < bits;
    if (cluster->dictated || (!widens && s->target->integer_only))
        return;
    struct cal_remedy remedy = {widens ? CAL_WIDEN : CAL_FLOAT_VALUES, .at = first};
    r->mark++;
    each_op(s, r, &remedy, widens ? add_kernel_time : mark_float, &remedy);
    remedy.noise = fmax(remedy.noise, cluster->noise);
    add(s, r, remedy);
}

static void list_for_site(struct cal_solver *s, struct cal_remedies *r, const struct cal_site *site)
{
    double noise = cal_site_noise(s, site, site->chosen),
           time = site->chosen ? site->chosen->time : 0;
    for (const struct cal_rewrite *option = site->options; option < site->options + site->n_options;
         option++) {
        double saved = noise - cal_site_noise(s, site, option);
        if (saved > LEAST_SAVING * noise)
            add(s, r,
                (struct cal_remedy){CAL_REWRITE, site->tensor, option, saved, option->time - time,
                                    0});
    }
}

static uint32_t weight_of(const struct cal_solver *s, uint32_t op)
{
    return cal_graph_input(s->graph, op, !s->plans[op].traits->looks_up);
}

static void list_for_op(struct cal_solver *s, struct cal_remedies *r, uint32_t op)
{
    const struct cal_plan *plan = &s->plans[op];
    struct cal_remedy in_float = {CAL_FLOAT_OP, .at = op};
    bool may_float = holds(s, op) && !s->target->integer_only;
    CAL_EACH_USE (s, op, use)
        may_float &= s->graph->uses[use].tensor == CAL_NO_ID ||
                     !cal_is_demanded(&s->facts[s->graph->uses[use].tensor]);
    r->mark++;
    if (may_float) {
        mark_float(s, r, op, &in_float);
        add(s, r, in_float);
    }
    if (!plan->stores_codes || s->facts[weight_of(s, op)].forced)
        return;
    double weights = cal_tensor_elements(s, weight_of(s, op));
    struct cal_remedy wider = {CAL_WIDEN_WEIGHT, op, .noise = cal_weight_noise(s, op)};
    if (has_wider(s->target->weights, plan->weight_bits)) {
        wider.time = cal_bytes_time(weights / 2);
    } else if (may_float || (plan->state != CAL_OP_QUANTIZED && !s->target->integer_only)) {
        wider.time = cal_bytes_time(3 * weights) + in_float.time;
        wider.noise += in_float.noise;
    } else {
        return;
    }
    wider.time = fmax(wider.time, 0);
    add(s, r, wider);
}

void cal_list_remedies(struct cal_solver *s, struct cal_remedies *r)
{
    const struct cal_graph *graph = s->graph;
    if (!r->items) {
        size_t room = s->n_anchors + 2 * (size_t)graph->n_ops;
        for (uint32_t t = 0; t < graph->n_tensors; t++)
            room += s->facts[t].site ? CAL_MAX_SCALINGS : 0;
        r->items = CAL_NEW(&s->arena, struct cal_remedy, room);
        r->clusters = CAL_NEW(&s->arena, struct cal_cluster_ports, s->n_anchors);
        r->marks = CAL_NEW(&s->arena, uint32_t, graph->n_ops);
        r->taken = CAL_NEW(&s->arena, bool, graph->n_ops);
    }
    r->n = 0;
    if (s->arena.failed)
        return;
    memset(r->taken, 0, graph->n_ops);
    survey(s, r->clusters);
    for (uint32_t a = 0; a < s->n_anchors; a++)
        if (s->anchors[a].cluster == a && s->anchors[a].choice)
            list_for_cluster(s, r, a);
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (s->facts[t].site && s->facts[t].site->tensor == t && s->anchors[t].choice)
            list_for_site(s, r, s->facts[t].site);
    for (uint32_t op = 0; op < graph->n_ops; op++)
        list_for_op(s, r, op);
}

static void check_free(struct cal_solver *s, struct cal_remedies *r, uint32_t op, void *is_free)
{
    (void)s;
    *(bool *)is_free &= !r->taken[op];
}

static void mark_taken(struct cal_solver *s, struct cal_remedies *r, uint32_t op, void *unused)
{
    (void)s, (void)unused;
    r->taken[op] = true;
}

static void widen_weight(struct cal_solver *s, uint32_t op, const char *why)
{
    struct cal_plan *plan = &s->plans[op];
    uint32_t t = weight_of(s, op);
    struct cal_candidates weights = s->target->weights;
    if (has_wider(weights, plan->weight_bits)) {
        int bits = cal_storage_bits(weights.items[weights.n - 1].storage);
        s->facts[t].noisy_bits = (uint8_t)(bits - 1);
        plan->weight_noise = ldexp(plan->weight_noise, 2 * (plan->weight_bits - bits));
        plan->weight_bits = bits;
        return;
    }
    cal_bar_tensor(s, t, why);
    CAL_EACH_READER (s, t, use)
        s->plans[s->graph->uses[use].op].stores_codes = false;
}

bool cal_take_remedy(struct cal_solver *s, struct cal_remedies *r, const struct cal_remedy *remedy,
                     const char *why)
{
    bool is_free = true;
    each_op(s, r, remedy, check_free, &is_free);
    if (!is_free)
        return false;
    each_op(s, r, remedy, mark_taken, NULL);
    uint32_t at = remedy->at, n = s->graph->n_tensors;
    if (remedy->kind == CAL_REWRITE)
        s->facts[at].site->chosen = remedy->rewrite;
    else if (remedy->kind == CAL_FLOAT_OP)
        cal_bar_op(s, at, why);
    else if (remedy->kind == CAL_WIDEN_WEIGHT)
        widen_weight(s, at, why);
    for (uint32_t a = at;
         (remedy->kind == CAL_WIDEN || remedy->kind == CAL_FLOAT_VALUES) && a != CAL_NO_ID;
         a = s->anchors[a].next) {
        struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, a)];
        if (facts->site && remedy->kind == CAL_WIDEN)
            *facts->site = (struct cal_site){.tensor = facts->site->tensor, .weight = CAL_NO_ID};
        if (remedy->kind == CAL_WIDEN)
            facts->noisy_bits = (uint8_t)cal_storage_bits(s->anchors[a].choice->type.storage);
        else if (a < n)
            cal_bar_tensor(s, a, why);
        else
            cal_bar_op(s, s->graph->uses[a - n].op, why);
    }
    return true;
}
