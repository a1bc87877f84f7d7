#include "solver/passes/rounds/placement.h"

#include "solver/base/array.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"

/* How the ops that read a tensor take it. */
struct demand {
    bool quantized, in_float;
    bool dynamic; /* some take it in float and round it themselves, for which it needs a type */
};

static struct demand demand_for(const struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    if (cal_is_demanded(&s->facts[t]))
        return (struct demand){.quantized = true};
    struct demand demand = {.in_float = tensor->output || cal_rewrite_reads_float(&s->facts[t])};
    CAL_EACH_READER (s, t, use) {
        const struct cal_plan *plan = &s->plans[s->graph->uses[use].op];
        if (cal_use_anchor(s, use)->live && plan->rule && plan->rule->dynamic)
            demand.dynamic = demand.in_float = true;
        else if (cal_use_anchor(s, use)->live)
            demand.quantized = true;
        else if (plan->state != CAL_OP_IDLE &&
                 !(plan->rule && plan->rule->placement == CAL_PLACE_BESIDE))
            demand.in_float = true;
    }
    return demand;
}

static const char *float_neighbour(struct cal_solver *s, const char *part, uint32_t t)
{
    return CAL_SAY(s, "its %s \"%s\" stays in float", part, cal_graph_name(s->graph, t));
}

/* Each reader of a shared weight gets a copy of the codes, and more than these would save little.
 */
enum { MOST_COPIES = 4 };

static const char *why_no_own_matrix(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    if (facts->rank != 2 && facts->rank != CAL_UNKNOWN)
        return "the target's kernel needs a weight with two axes";
    uint32_t n =
        CAL_MAX(s->graph->tensors[t].n_readers, s->graph->tensors[facts->source].n_readers);
    return n > MOST_COPIES ? "too many ops share its weight for each to have its own codes" : NULL;
}

/* An op goes to float, with its weight and bias, when a tensor that it needs quantized does. */
static const char *obstacle(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    bool any = false;
    for (uint32_t i = 0; i < node->n_inputs; i++) {
        enum cal_operand role = cal_use_role(s, node->first_use + i);
        uint32_t t = cal_graph_input(s->graph, op, i);
        if (role == CAL_OPERAND_OTHER)
            continue;
        any = true;
        if (s->facts[t].barred)
            return float_neighbour(s, "operand", t);
        if (role == CAL_OPERAND_WEIGHT && s->plans[op].rule->own_matrix &&
            !cal_is_demanded(&s->facts[t]) && why_no_own_matrix(s, t))
            return why_no_own_matrix(s, t);
        if (role == CAL_OPERAND_BIAS && !s->facts[t].constant)
            return "its bias is not a constant";
        enum cal_operand stated = cal_stated_role(s, node->first_use + i);
        if (stated == CAL_OPERAND_SLOPE && !s->facts[t].constant)
            return "its slope is not a constant";
        if (stated == CAL_OPERAND_WEIGHT && s->plans[op].rule->dynamic && !s->facts[t].constant)
            return "its weight is not a constant";
        if (stated == CAL_OPERAND_DIVISOR &&
            (!s->facts[t].constant || s->facts[t].range.min < s->facts[t].range.max))
            return "its divisor could round to 0";
    }
    if (!any)
        return "the target quantizes none of its operands";
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        uint32_t t = cal_op_result(s, op, i);
        if (t != CAL_NO_ID && s->facts[t].barred &&
            s->plans[op].rule->result != CAL_RESULT_OPTIONAL)
            return float_neighbour(s, "result", t);
    }
    return NULL;
}

static bool is_idle(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    CAL_EACH_USE (s, op, use) {
        uint32_t t = s->graph->uses[use].tensor;
        if (s->plans[op].rule ? cal_use_role(s, use) != CAL_OPERAND_OTHER
                              : t != CAL_NO_ID && s->facts[t].expressed)
            return false;
    }
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != CAL_NO_ID && s->facts[node->outputs[i]].expressed &&
            (node->n_inputs || !s->facts[node->outputs[i]].constant))
            return false;
    return true;
}

/* Whether some data operand comes quantized, and all others do or are constants. */
static bool is_supplied(const struct cal_solver *s, uint32_t op)
{
    bool any = false;
    CAL_EACH_USE (s, op, use) {
        if (cal_use_role(s, use) != CAL_OPERAND_DATA)
            continue;
        const struct cal_facts *facts = &s->facts[s->graph->uses[use].tensor];
        if (!facts->supplied && !facts->constant)
            return false;
        any |= facts->supplied;
    }
    return any;
}

/* For an integer-only target, only an override can have left a tensor in float. */
static bool is_excused(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    bool excused = s->plans[op].overridden || s->plans[op].excused;
    for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++) {
        uint32_t t = i < node->n_inputs ? cal_graph_input(s->graph, op, i)
                                        : node->outputs[i - node->n_inputs];
        excused |= t != CAL_NO_ID && s->facts[t].barred;
    }
    return excused;
}

static void refuse_float(struct cal_solver *s, uint32_t op)
{
    cal_refuse(s, s->graph->ops[op].outputs[0],
               CAL_SAY(s,
                       "%s cannot be quantized, as %s. The target is integer-only: give it a rule "
                       "for the op, or leave the op in float by an override",
                       cal_op_label(s, op), cal_float_reason(&s->plans[op])));
}

static void supply(struct cal_solver *s, uint32_t op)
{
    struct cal_plan *plan = &s->plans[op];
    if (plan->state == CAL_OP_VIEW)
        return;
    plan->state = is_idle(s, op) ? CAL_OP_IDLE : CAL_OP_FLOAT;
    if (!plan->barred && plan->state == CAL_OP_FLOAT)
        plan->barred = obstacle(s, op);
    bool supplies = plan->state == CAL_OP_FLOAT && !plan->barred &&
                    plan->rule->result == CAL_RESULT_QUANTIZED &&
                    (plan->rule->placement == CAL_PLACE_ALWAYS || is_supplied(s, op));
    for (uint32_t i = 0; i < s->graph->ops[op].n_outputs; i++)
        if (cal_op_result(s, op, i) != CAL_NO_ID)
            s->facts[cal_op_result(s, op, i)].supplied = supplies;
}

static bool is_worthwhile(const struct cal_solver *s, uint32_t op)
{
    const struct cal_rule *rule = s->plans[op].rule;
    if (rule->placement == CAL_PLACE_ALWAYS)
        return true;
    struct demand all = {0};
    for (uint32_t i = 0; i < s->graph->ops[op].n_outputs; i++) {
        uint32_t t = cal_op_result(s, op, i);
        struct demand demand = t == CAL_NO_ID ? all : demand_for(s, t);
        all.quantized |= demand.quantized;
        all.in_float |= demand.in_float;
    }
    uint32_t first = cal_graph_input(s->graph, op, 0);
    bool lossless = rule->placement == CAL_PLACE_EARLY &&
                    (rule->tied || (first != CAL_NO_ID && s->facts[first].fused));
    /* The rounding stays where the data is, if a job could not observe the operand. */
    bool blind = first != CAL_NO_ID && !s->facts[first].origin &&
                 s->facts[s->graph->ops[op].outputs[0]].origin;
    return all.quantized && (is_supplied(s, op) || (lossless && !blind && !all.in_float));
}

static void place_op(struct cal_solver *s, uint32_t op)
{
    struct cal_plan *plan = &s->plans[op];
    if (plan->state != CAL_OP_FLOAT || plan->barred || !is_worthwhile(s, op))
        return;
    plan->state = CAL_OP_QUANTIZED;
    CAL_EACH_USE (s, op, use)
        cal_use_anchor(s, use)->live = cal_use_role(s, use) != CAL_OPERAND_OTHER;
}

static bool comes_quantized(const struct cal_solver *s, uint32_t t)
{
    uint32_t op = s->graph->tensors[t].producer;
    if (op == CAL_NO_ID || s->plans[op].state != CAL_OP_QUANTIZED)
        return false;
    const struct cal_rule *rule = s->plans[op].rule;
    return rule->result == CAL_RESULT_QUANTIZED &&
           (rule->all_results || s->graph->ops[op].outputs[0] == t);
}

/* The ops between a tensor and the nearest one before it that has other readers, or no producer. */
static uint32_t branch_length(const struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensors = s->graph->tensors;
    uint32_t n = 0;
    for (; t != CAL_NO_ID && tensors[t].n_readers == 1 && tensors[t].producer != CAL_NO_ID; n++)
        t = cal_graph_input(s->graph, tensors[t].producer, 0);
    return n;
}

static bool ends_branch(const struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = t == CAL_NO_ID ? NULL : &s->graph->tensors[t];
    return tensor && tensor->n_readers == 1 && !tensor->output && tensor->producer != CAL_NO_ID &&
           s->plans[tensor->producer].state == CAL_OP_QUANTIZED &&
           s->plans[tensor->producer].traits->product == CAL_PRODUCT_CONVOLUTION;
}

/* Of two convolutions that an op beside them joins, that of the shorter branch is the skip. With
 * its result quantized, the other's kernel can take the op in and give integers. */
static bool is_projected_skip(const struct cal_solver *s, uint32_t t)
{
    if (!ends_branch(s, t))
        return false;
    uint32_t op = s->graph->uses[s->graph->readers[s->graph->tensors[t].first_reader]].op;
    const struct cal_plan *plan = &s->plans[op];
    if (!plan->rule || plan->rule->placement != CAL_PLACE_BESIDE || plan->overridden ||
        s->graph->ops[op].n_inputs != 2)
        return false;
    uint32_t first = cal_graph_input(s->graph, op, 0), second = cal_graph_input(s->graph, op, 1);
    /* A job that observed the layer's input and not its result still gets its solution. */
    uint32_t input = cal_graph_input(s->graph, s->graph->tensors[t].producer, 0);
    bool blind = !s->facts[t].origin && input != CAL_NO_ID && s->facts[input].origin;
    return !blind && ends_branch(s, first) && ends_branch(s, second) &&
           t == (branch_length(s, first) < branch_length(s, second) ? first : second);
}

/* A tensor that any op wants in float stays so if it can. Its anchor then only holds the type
 * that its other readers share. Constants are solved use by use. */
static void place_tensor(struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    struct cal_facts *facts = &s->facts[t];
    facts->typed = false;
    if (!facts->expressed || facts->barred)
        return;
    struct demand demand = demand_for(s, t);
    demand.quantized |= is_projected_skip(s, t);
    bool alone = tensor->producer == CAL_NO_ID && !tensor->n_readers;
    if (facts->constant && !facts->pin && !comes_quantized(s, t))
        return;
    facts->typed = alone || cal_is_demanded(facts) || comes_quantized(s, t) ||
                   (demand.quantized && !demand.in_float);
    s->anchors[t].live = facts->typed || demand.quantized || demand.dynamic;
}

void cal_place_ops(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t i = 0; i < graph->n_ops; i++)
        supply(s, graph->order[i]);
    for (uint32_t i = graph->n_ops; i-- > 0;)
        place_op(s, graph->order[i]);
    for (uint32_t op = 0; s->target->integer_only && op < graph->n_ops; op++)
        if (s->plans[op].state == CAL_OP_FLOAT && !is_excused(s, op))
            refuse_float(s, op);
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        place_tensor(s, t);
}
