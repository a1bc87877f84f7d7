#include "solver/passes/parts/op_rules.h"

#include "solver/base/array.h"
#include "solver/base/words.h"
#include "solver/passes/parts/slices.h"

static const char *missing_kernel(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const char *names = s->plans[op].rule->unit_attributes;
    for (struct cal_text name = cal_next_word(&names); name.size; name = cal_next_word(&names)) {
        for (uint32_t i = 0; i < node->n_attributes; i++) {
            const struct cal_attribute *given = &node->attributes[i];
            if (cal_text_equal(given->name, name) && (given->n != 1 || given->numbers[0] != 1))
                return CAL_SAY(s, "the target's kernel needs %.*s to be 1", CAL_TEXT_ARG(name));
        }
    }
    return NULL;
}

static struct cal_plan plan_for(struct cal_solver *s, struct cal_text kind)
{
    const struct cal_rule *rule = cal_target_rule(s->target, kind);
    if (rule)
        return (struct cal_plan){rule, .barred = rule->placement >= CAL_PLACE_BESIDE
                                                     ? "the target runs it in float"
                                                     : NULL};
    struct cal_text near = cal_target_spelling(s->target, kind);
    return (struct cal_plan){
        .barred = near.size ? CAL_SAY(s, "the target has no rule for it; is it a misspelt %.*s?",
                                      CAL_TEXT_ARG(near))
                            : "the target has no rule for it"};
}

/* A misspelt op in a table would leave the rule of its base in force, with no sign of it. */
int cal_check_spellings(const struct cal_solver *s, struct cal_error *err)
{
    const struct cal_target own = {.rules = s->target->rules, .n_rules = s->target->n_rules};
    for (uint32_t k = 0; k < s->graph->kinds.n; k++) {
        struct cal_text kind = cal_names_text(&s->graph->kinds, k);
        if (cal_target_rule(&own, kind) || !cal_target_rule(s->target->base, kind))
            continue;
        struct cal_text near = cal_target_spelling(&own, kind);
        if (near.size && cal_names_find(&s->graph->kinds, near) == CAL_NO_ID)
            return CAL_FAIL(err, CAL_EINVALID,
                            "target: it has a rule for \"%.*s\", and the graph spells that op %s",
                            CAL_TEXT_ARG(near), kind.bytes);
    }
    return 0;
}

void cal_find_rules(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    struct cal_plan *by_kind = CAL_NEW(&s->arena, struct cal_plan, graph->kinds.n);
    if (!by_kind)
        return;
    for (uint32_t kind = 0; kind < graph->kinds.n; kind++) {
        by_kind[kind] = plan_for(s, cal_names_text(&graph->kinds, kind));
        by_kind[kind].traits = cal_traits_of(cal_names_text(&graph->kinds, kind));
    }
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        s->plans[op] = by_kind[graph->ops[op].kind];
        if (!s->plans[op].barred)
            s->plans[op].barred = missing_kernel(s, op);
    }
}

enum cal_operand cal_stated_role(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op, input = use - s->graph->ops[op].first_use;
    const struct cal_rule *rule = s->plans[op].rule;
    return rule ? rule->inputs[CAL_MIN(input, CAL_RULE_OPERANDS - 1)] : CAL_OPERAND_OTHER;
}

enum cal_operand cal_use_role(const struct cal_solver *s, uint32_t use)
{
    struct cal_use operand = s->graph->uses[use];
    const struct cal_rule *rule = s->plans[operand.op].rule;
    if (!rule || operand.tensor == CAL_NO_ID || !s->facts[operand.tensor].expressed)
        return CAL_OPERAND_OTHER;
    uint32_t input = use - s->graph->ops[operand.op].first_use;
    enum cal_operand role = cal_stated_role(s, use);
    if (role == CAL_OPERAND_WEIGHT && s->plans[operand.op].traits->recurrent)
        return input <= 2 && cal_has_recurrent_weights(s, operand.op) ? role : CAL_OPERAND_OTHER;
    if (role == CAL_OPERAND_WEIGHT && !s->facts[operand.tensor].constant)
        return rule->inputs[0] == CAL_OPERAND_OTHER ? CAL_OPERAND_OTHER : CAL_OPERAND_DATA;
    if (role == CAL_OPERAND_SLOPE)
        return s->facts[operand.tensor].constant ? CAL_OPERAND_WEIGHT : CAL_OPERAND_DATA;
    if (role == CAL_OPERAND_DIVISOR)
        return CAL_OPERAND_DATA;
    return role == CAL_OPERAND_BIAS && input != 2 ? CAL_OPERAND_OTHER : role;
}

uint32_t cal_op_weight(const struct cal_solver *s, uint32_t op)
{
    uint32_t in = cal_graph_input(s->graph, op, 0), t = cal_graph_input(s->graph, op, 1);
    return s->plans[op].traits->product && in != CAL_NO_ID && t != CAL_NO_ID &&
                   s->facts[t].constant && s->facts[t].expressed
               ? t
               : CAL_NO_ID;
}

bool cal_has_recurrent_weights(const struct cal_solver *s, uint32_t op)
{
    bool has = s->plans[op].traits->recurrent && cal_graph_input(s->graph, op, 0) != CAL_NO_ID;
    for (uint32_t i = 1; has && i <= 2; i++) {
        uint32_t t = cal_graph_input(s->graph, op, i);
        has = t != CAL_NO_ID && s->facts[t].constant && s->facts[t].expressed &&
              s->facts[t].expressed != CAL_FLOAT_F64 && s->facts[t].rank == 3 &&
              cal_tensor_elements(s, t) >= 1;
    }
    return has;
}

uint32_t cal_op_table_of(const struct cal_solver *s, uint32_t op)
{
    uint32_t t = s->plans[op].traits->looks_up ? cal_graph_input(s->graph, op, 0) : CAL_NO_ID;
    return t != CAL_NO_ID && s->facts[t].table ? t : CAL_NO_ID;
}

struct cal_axes cal_pair_axes(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t t = cal_op_weight(s, op);
    struct cal_axes axes = {0};
    if (cal_has_recurrent_weights(s, op) && !s->plans[op].barred)
        axes.items[axes.n++] = 2;
    int rank = t == CAL_NO_ID ? CAL_UNKNOWN : s->facts[t].rank;
    enum cal_product product = s->plans[op].traits->product;
    if (rank < 1 || rank > (int)CAL_COUNT(axes.items) || product == CAL_PRODUCT_TRANSPOSED)
        return axes;
    if (product == CAL_PRODUCT_MATRIX) {
        bool flipped = rank == 1 || cal_op_number(node, "transB", 0) != 0;
        axes.items[axes.n++] = (uint8_t)(rank - 2 + flipped);
    } else if (cal_tensor_size(s, t, 1) != 1 || /* a depthwise kernel widens before it adds */
               (double)cal_tensor_size(s, t, 0) != cal_op_number(node, "group", 1)) {
        for (int axis = 2; axis <= rank; axis++)
            axes.items[axes.n++] = (uint8_t)(axis < rank ? axis : 1);
    }
    return axes;
}

uint32_t cal_op_bias(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    bool has_bias = node->n_inputs > 2 && cal_use_role(s, node->first_use + 2) == CAL_OPERAND_BIAS;
    return has_bias ? node->first_use + 2 : CAL_NO_ID;
}

int cal_channel_axis(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op;
    struct cal_channel_rule channels = s->plans[op].rule->channels;
    int rank = s->facts[s->graph->uses[use].tensor].rank;
    if ((channels.rank && rank != CAL_UNKNOWN && rank != channels.rank) ||
        cal_stated_role(s, use) == CAL_OPERAND_SLOPE)
        return CAL_UNKNOWN;
    bool flipped =
        channels.flipped_by && cal_op_number(&s->graph->ops[op], channels.flipped_by, 0) != 0;
    return flipped ? 1 - channels.axis : channels.axis;
}

uint32_t cal_op_result(const struct cal_solver *s, uint32_t op, uint32_t i)
{
    const struct cal_rule *rule = s->plans[op].rule;
    uint32_t t = s->graph->ops[op].outputs[i];
    return rule && t != CAL_NO_ID && s->facts[t].expressed && (i == 0 || rule->all_results)
               ? t
               : CAL_NO_ID;
}

bool cal_op_ties(const struct cal_solver *s, uint32_t op)
{
    if (s->plans[op].state != CAL_OP_QUANTIZED)
        return false;
    uint32_t first = cal_graph_input(s->graph, op, 0);
    return s->plans[op].rule->tied || (first != CAL_NO_ID && s->facts[first].fused);
}

/* NaN for a bound that is not a known constant. */
static float clip_bound(const struct cal_solver *s, uint32_t op, uint32_t input, const char *name,
                        float otherwise)
{
    uint32_t t = cal_graph_input(s->graph, op, input);
    if (t == CAL_NO_ID)
        return (float)cal_op_number(&s->graph->ops[op], name, otherwise);
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    if (tensor->values && tensor->n_values == 1)
        return tensor->values[0];
    struct cal_range range = s->facts[t].range;
    return s->facts[t].constant && range.min == range.max ? range.min : NAN;
}

struct cal_range cal_op_bounds(const struct cal_solver *s, uint32_t op)
{
    const struct cal_rule *rule = s->plans[op].rule;
    if (rule && rule->effect == CAL_EFFECT_RECTIFIES)
        return (struct cal_range){0, INFINITY};
    if (!rule || rule->effect != CAL_EFFECT_CLIPS)
        return CAL_RANGE_EMPTY;
    float min = clip_bound(s, op, 1, "min", -INFINITY), max = clip_bound(s, op, 2, "max", INFINITY);
    bool known = min <= max && min < INFINITY && max > -INFINITY;
    return known ? (struct cal_range){min, max} : CAL_RANGE_EMPTY;
}

struct cal_range cal_fused_bounds(const struct cal_solver *s, uint32_t tensor)
{
    CAL_EACH_READER (s, tensor, use)
        if (s->facts[tensor].fused)
            return cal_op_bounds(s, s->graph->uses[use].op);
    return (struct cal_range){-INFINITY, INFINITY};
}
