#include "solver/passes/rounds/widths.h"

#include "solver/base/array.h"
#include "solver/passes/facts/fixed_results.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/clusters.h"

/* The bits of an anchor's type; 0 in float, or if the target has no kernels of that width. */
static int bits_of(const struct cal_solver *s, uint32_t anchor)
{
    const struct cal_choice *choice = s->anchors[anchor].choice;
    for (size_t i = 0; choice && i < s->target->activations.n; i++)
        if (cal_storage_bits(s->target->activations.items[i].storage) ==
            cal_storage_bits(choice->type.storage))
            return cal_storage_bits(choice->type.storage);
    return 0;
}

/* A tie by an override counts too: it cannot be detached, so a width would spread along it. */
static bool has_forced_storage(const struct cal_facts *facts)
{
    const struct cal_forced *forced = facts->forced;
    if (forced && (forced->leader != CAL_NO_ID || forced->first_follower != CAL_NO_ID))
        return true;
    return cal_wish_of(facts).storage ||
           (facts->pin && facts->pin->salience == CAL_SALIENCE_FORCED);
}

/* The op's operands and then its results, as anchors; CAL_NO_ID for one that is no activation. */
static uint32_t port(const struct cal_solver *s, uint32_t op, uint32_t i)
{
    const struct cal_op *node = &s->graph->ops[op];
    if (i < node->n_inputs)
        return cal_use_role(s, node->first_use + i) == CAL_OPERAND_DATA
                   ? s->graph->n_tensors + node->first_use + i
                   : CAL_NO_ID;
    uint32_t t = cal_op_result(s, op, i - node->n_inputs);
    return t != CAL_NO_ID && s->facts[t].typed ? t : CAL_NO_ID;
}

/* Whether an override sets the width, and no requantizing stands between it and the op. */
static bool is_rigid(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t t = cal_anchor_tensor(s, anchor);
    if (anchor != t)
        return s->facts[t].constant && has_forced_storage(&s->facts[t]);
    while (t != CAL_NO_ID && !has_forced_storage(&s->facts[t]))
        t = cal_fused_into(s, t);
    return t != CAL_NO_ID;
}

static void widen_result(struct cal_solver *s, uint32_t op, uint32_t t)
{
    if (s->facts[t].pin) {
        s->facts[t].pin = NULL;
        cal_pin_result(s, op);
    }
    while (cal_fused_into(s, t) != CAL_NO_ID)
        t = cal_fused_into(s, t);
    CAL_EACH_READER (s, t, use)
        cal_use_anchor(s, use)->detached = true;
}

/* An anchor is given a width only once, so the rounds end. Gives false if it cannot take this one.
 */
static bool set_width(struct cal_solver *s, uint32_t op, uint32_t a, int bits)
{
    struct cal_anchor *anchor = &s->anchors[a];
    if (anchor->bits || is_rigid(s, a) || !s->target->requantizes)
        return false;
    anchor->bits = (uint8_t)bits;
    if (a < s->graph->n_tensors)
        widen_result(s, op, a);
    else
        anchor->detached = true;
    return s->unsettled = true;
}

static void match_op(struct cal_solver *s, uint32_t op)
{
    uint32_t n = s->graph->ops[op].n_inputs + s->graph->ops[op].n_outputs;
    int widest = 0, forced = 0;
    for (uint32_t i = 0; i < n; i++) {
        uint32_t a = port(s, op, i);
        int bits = a == CAL_NO_ID ? 0 : bits_of(s, a);
        widest = CAL_MAX(widest, bits);
        if (bits > forced && is_rigid(s, a))
            forced = bits;
    }
    int wanted = forced ? forced : widest;
    for (uint32_t i = 0; i < n; i++) {
        uint32_t a = port(s, op, i);
        int bits = a == CAL_NO_ID ? 0 : bits_of(s, a);
        if (bits && bits != wanted && !set_width(s, op, a, wanted))
            cal_bar_op(s, op,
                       CAL_SAY(s, "its kernel takes one width, %d bits here, and \"%s\" has %d",
                               wanted, cal_graph_name(s->graph, cal_anchor_tensor(s, a)), bits));
    }
}

/* Why the op has no kernel for the type of this operand, or NULL. */
static const char *why_no_kernel(struct cal_solver *s, uint32_t op, uint32_t anchor)
{
    const struct cal_type *type = &s->anchors[anchor].choice->type;
    const struct cal_kernel *kernel = s->plans[op].rule->kernels, *end = kernel + CAL_RULE_KERNELS;
    int bits = cal_storage_bits(type->storage);
    while (kernel < end && kernel->bits != bits)
        kernel++;
    if (kernel == end)
        return CAL_SAY(s, "the target has no kernel for it in %d bits", bits);
    for (size_t i = 0; i < type->n; i++)
        if (type->scales[i] < kernel->least_scale || type->scales[i] >= kernel->scale_limit)
            return CAL_SAY(s,
                           "its kernel is right only at scales from %g up to %g, and \"%s\" has %g",
                           kernel->least_scale, kernel->scale_limit,
                           cal_graph_name(s->graph, cal_anchor_tensor(s, anchor)), type->scales[i]);
    return NULL;
}

static void require_kernel(struct cal_solver *s, uint32_t op)
{
    for (uint32_t i = 0; i < s->graph->ops[op].n_inputs; i++) {
        uint32_t a = port(s, op, i);
        const char *why = a != CAL_NO_ID && s->anchors[a].choice ? why_no_kernel(s, op, a) : NULL;
        if (why)
            cal_bar_op(s, op, why);
    }
}

void cal_match_widths(struct cal_solver *s)
{
    for (uint32_t op = 0; s->target->one_width && op < s->graph->n_ops; op++)
        if (s->plans[op].state == CAL_OP_QUANTIZED && !cal_op_ties(s, op))
            match_op(s, op);
    if (s->unsettled)
        return;
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        if (s->plans[op].state == CAL_OP_QUANTIZED && s->plans[op].rule->kernels->bits)
            require_kernel(s, op);
}

uint32_t cal_width_setter(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t n = s->graph->n_tensors;
    if (!s->anchors[anchor].bits)
        return CAL_NO_ID;
    uint32_t op = anchor < n ? s->graph->tensors[anchor].producer : s->graph->uses[anchor - n].op;
    return s->plans[op].state == CAL_OP_QUANTIZED ? op : CAL_NO_ID;
}
