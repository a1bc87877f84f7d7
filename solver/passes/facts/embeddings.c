#include "solver/passes/facts/embeddings.h"

#include "solver/passes/facts/masks.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/slices.h"

/* Smaller or narrower tables save little, and often hold coordinates, which 8 bits would spoil. */
enum { LEAST_SIZE = 1 << 20, LEAST_WIDTH = 32 };

/* Of a model's weights. Each token passes each weight once, so this is also the share of work. */
#define GREATEST_PATCH_SHARE 0.05

static bool is_lookup(const struct cal_solver *s, uint32_t use)
{
    uint32_t op = s->graph->uses[use].op;
    return s->plans[op].traits->looks_up && use == s->graph->ops[op].first_use &&
           cal_op_number(&s->graph->ops[op], "axis", 0) == 0 && !s->plans[op].overridden;
}

bool cal_looks_like_table(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    bool fits = facts->constant && facts->rank == 2 && !facts->axes &&
                !s->graph->tensors[t].output &&
                (facts->expressed == CAL_FLOAT_F32 || facts->expressed == CAL_FLOAT_F16);
    bool looked_up = false, tied = false;
    CAL_EACH_READER (s, t, use) {
        const struct cal_plan *plan = &s->plans[s->graph->uses[use].op];
        /* A language model's output layer often has the table as its weight. */
        bool multiplies =
            plan->state == CAL_OP_VIEW || (plan->geometry.n_in && plan->geometry.out_axis == 0);
        fits = fits && (is_lookup(s, use) || multiplies);
        looked_up |= is_lookup(s, use);
        tied |= multiplies;
    }
    return fits && looked_up &&
           (tied ||
            (cal_tensor_elements(s, t) >= LEAST_SIZE && cal_tensor_size(s, t, 1) >= LEAST_WIDTH));
}

static void find_table(struct cal_solver *s, uint32_t t)
{
    struct cal_facts *facts = &s->facts[t];
    facts->table = !facts->forced && !cal_is_surely_masked(facts) && cal_looks_like_table(s, t);
    CAL_EACH_READER (s, t, use) {
        struct cal_plan *plan = &s->plans[s->graph->uses[use].op];
        if (facts->table && is_lookup(s, use)) {
            plan->barred = "it looks up rows that each have a scale";
            plan->excused = true;
        }
    }
}

/* Whether a tensor is only reshaped, and not for an op that would round it anyway. */
static bool becomes_tokens(const struct cal_solver *s, uint32_t t, const bool *rounded)
{
    CAL_EACH_READER (s, t, use) {
        const struct cal_traits *traits = s->plans[s->graph->uses[use].op].traits;
        if (!traits->view && !traits->reads_shape)
            return false;
    }
    return !rounded[t];
}

/* Whether the op's strides are as wide as its kernel, which is more than one value. */
static bool cuts_patches(const struct cal_solver *s, uint32_t op, uint32_t weight)
{
    const struct cal_attribute *strides = cal_op_attribute(&s->graph->ops[op], "strides");
    bool cuts = strides && (int)strides->n == s->facts[weight].rank - 2, wide = false;
    for (size_t i = 0; cuts && i < strides->n; i++) {
        cuts = strides->numbers[i] == (double)cal_tensor_size(s, weight, (int)i + 2);
        wide |= strides->numbers[i] > 1;
    }
    return cuts && wide;
}

/* An integer kernel must round its result, which here would start the residual stream. */
static void find_patches(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    bool *rounded = CAL_NEW(&s->arena, bool, graph->n_tensors);
    double weights = 0;
    for (uint32_t i = graph->n_ops; rounded && i-- > 0;) {
        uint32_t op = graph->order[i], in = cal_graph_input(graph, op, 0);
        const struct cal_traits *traits = s->plans[op].traits;
        if (cal_op_weight(s, op) != CAL_NO_ID)
            weights += cal_tensor_elements(s, cal_op_weight(s, op));
        if (in != CAL_NO_ID)
            rounded[in] |= traits->product || !cal_range_is_empty(cal_op_bounds(s, op)) ||
                           (traits->view && rounded[graph->ops[op].outputs[0]]);
    }
    for (uint32_t op = 0; rounded && op < graph->n_ops; op++) {
        uint32_t weight = cal_op_weight(s, op), result = graph->ops[op].outputs[0];
        if (weight == CAL_NO_ID || s->plans[op].barred || !s->plans[op].rule->float_patches)
            continue;
        bool is_free = !s->facts[result].forced;
        CAL_EACH_USE (s, op, use)
            is_free &=
                graph->uses[use].tensor == CAL_NO_ID || !s->facts[graph->uses[use].tensor].forced;
        if (is_free && graph->tensors[cal_graph_input(graph, op, 0)].input &&
            cuts_patches(s, op, weight) && becomes_tokens(s, result, rounded) &&
            cal_tensor_elements(s, weight) <= GREATEST_PATCH_SHARE * weights)
            s->facts[result].barred = "it is a patch embedding, which starts the residual stream";
    }
}

void cal_find_embeddings(struct cal_solver *s)
{
    for (uint32_t t = 0; s->target->embeddings && t < s->graph->n_tensors; t++)
        find_table(s, t);
    find_patches(s);
}
