#include "solver/passes/rounds/clusters.h"

#include "solver/base/array.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/wishes.h"

uint32_t cal_use_home(const struct cal_solver *s, uint32_t use)
{
    uint32_t t = s->graph->uses[use].tensor;
    return s->anchors[t].live && !cal_use_anchor(s, use)->detached ? t : s->graph->n_tensors + use;
}

const struct cal_choice *cal_tensor_pin(const struct cal_solver *s, uint32_t tensor)
{
    const struct cal_choice *pin = s->facts[tensor].pin;
    bool from_kernel = pin && pin->salience == CAL_SALIENCE_REQUIRED;
    if (from_kernel && s->plans[s->graph->tensors[tensor].producer].state != CAL_OP_QUANTIZED)
        return NULL;
    return pin;
}

uint32_t cal_tied_result(const struct cal_solver *s, uint32_t op, uint32_t i)
{
    uint32_t t = cal_op_result(s, op, i);
    return t != CAL_NO_ID && s->anchors[t].live ? t : CAL_NO_ID;
}

bool cal_is_tied_result(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t op = anchor < s->graph->n_tensors ? s->graph->tensors[anchor].producer : CAL_NO_ID;
    return op != CAL_NO_ID && cal_op_ties(s, op) &&
           (s->plans[op].rule->all_results || s->graph->ops[op].outputs[0] == anchor);
}

uint32_t cal_fused_into(const struct cal_solver *s, uint32_t t)
{
    if (!s->facts[t].fused)
        return CAL_NO_ID;
    uint32_t use = s->graph->readers[s->graph->tensors[t].first_reader];
    uint32_t op = s->graph->uses[use].op;
    return cal_op_ties(s, op) && cal_use_home(s, use) == t ? cal_tied_result(s, op, 0) : CAL_NO_ID;
}

bool cal_is_redundant(const struct cal_solver *s, uint32_t anchor)
{
    if (anchor >= s->graph->n_tensors)
        return false;
    if (cal_fused_into(s, anchor) != CAL_NO_ID)
        return true;
    return s->facts[anchor].origin == CAL_ORIGIN_DERIVED && cal_is_tied_result(s, anchor) &&
           s->plans[s->graph->tensors[anchor].producer].rule->tied &&
           !s->facts[anchor].exceeds_operands;
}

bool cal_bears_overrides(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t t = cal_anchor_tensor(s, anchor);
    return anchor == t || !s->anchors[t].live;
}

bool cal_has_forced_range(const struct cal_solver *s, uint32_t anchor)
{
    return s->facts[cal_anchor_tensor(s, anchor)].origin == CAL_ORIGIN_OVERRIDE &&
           cal_bears_overrides(s, anchor);
}

bool cal_must_be_quantized(const struct cal_solver *s, uint32_t anchor)
{
    return cal_has_forced_range(s, anchor) ||
           (cal_bears_overrides(s, anchor) &&
            cal_is_demanded(&s->facts[cal_anchor_tensor(s, anchor)]));
}

static uint32_t find(struct cal_anchor *anchors, uint32_t a)
{
    while (anchors[a].cluster != a) {
        anchors[a].cluster = anchors[anchors[a].cluster].cluster;
        a = anchors[a].cluster;
    }
    return a;
}

/* Joins `b` to `*a`, which is CAL_NO_ID before the first. */
static void join(struct cal_anchor *anchors, uint32_t *a, uint32_t b)
{
    uint32_t left = find(anchors, *a == CAL_NO_ID ? b : *a), right = find(anchors, b);
    *a = CAL_MIN(left, right);
    anchors[CAL_MAX(left, right)].cluster = *a;
}

static void tie(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t cluster = CAL_NO_ID;
    CAL_EACH_USE (s, op, use)
        if (cal_use_role(s, use) == CAL_OPERAND_DATA)
            join(s->anchors, &cluster, cal_use_home(s, use));
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (cal_tied_result(s, op, i) != CAL_NO_ID)
            join(s->anchors, &cluster, node->outputs[i]);
}

static bool is_member(const struct cal_solver *s, uint32_t a)
{
    uint32_t n = s->graph->n_tensors;
    return s->anchors[a].live &&
           (a < n || (cal_use_role(s, a - n) == CAL_OPERAND_DATA && cal_use_home(s, a - n) == a));
}

void cal_form_clusters(struct cal_solver *s)
{
    struct cal_anchor *anchors = s->anchors;
    for (uint32_t a = 0; a < s->n_anchors; a++) {
        anchors[a].cluster = is_member(s, a) ? a : CAL_NO_ID;
        anchors[a].next = CAL_NO_ID;
    }
    for (uint32_t op = 0; op < s->graph->n_ops; op++)
        if (cal_op_ties(s, op))
            tie(s, op);
    for (uint32_t t = 0; t < s->graph->n_tensors; t++) {
        uint32_t leader = s->facts[t].forced ? s->facts[t].forced->leader : CAL_NO_ID;
        if (leader != CAL_NO_ID)
            join(anchors, &leader, t);
    }
    /* Going down, each is put right behind its cluster's first, so the lists end up in order. */
    for (uint32_t a = s->n_anchors; a-- > 0;) {
        if (anchors[a].cluster == CAL_NO_ID)
            continue;
        uint32_t first = anchors[a].cluster = find(anchors, a);
        if (first != a) {
            anchors[a].next = anchors[first].next;
            anchors[first].next = a;
        }
    }
}
