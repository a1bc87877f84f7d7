/* weights.c: gives each use of a weight a type, and then each constant that of its uses. */
#include <inttypes.h>

#include "solver/solve/steps.h"
#include "solver/summary/slices.h"
#include "solver/types/type.h"

/* One bias value for all channels has one scale, so they must have one too. */
static int scale_axis(const struct cal_solver *s, uint32_t use)
{
    uint32_t bias = cal_op_bias(s, s->graph->uses[use].op);
    int axis = cal_channel_axis(s, use);
    if (bias == CAL_NO_ID || cal_tensor_size(s, s->graph->uses[use].tensor, axis) == 1)
        return axis;
    uint32_t b = s->graph->uses[bias].tensor;
    bool broadcast = s->facts[b].rank == 0 || cal_tensor_size(s, b, s->facts[b].rank - 1) == 1;
    return broadcast ? CAL_UNKNOWN : axis;
}

static bool is_dead(struct cal_range range)
{
    return range.min == 0 && range.max == 0;
}

static struct cal_draft *fit(struct cal_solver *s, uint32_t t,
                             const struct cal_candidate *candidate,
                             const struct cal_summary *slices)
{
    const struct cal_facts *facts = &s->facts[t];
    size_t n = slices ? cal_slicing_count(slices->slices->slicing) : 1;
    struct cal_grid grid = cal_candidate_grid(candidate, facts->expressed);
    struct cal_draft *draft = cal_draft_new(s, grid.storage, grid.expressed, candidate->scheme, n);
    if (!draft)
        return NULL;
    draft->choice.range = facts->range;
    draft->power_of_two = grid.power_of_two;
    double least = INFINITY;
    for (size_t i = 0; i < n; i++) {
        struct cal_range range = slices ? cal_summary_slice(slices, i) : facts->range;
        if (cal_range_is_empty(range)) {
            cal_fault(s, facts->source, CAL_SAY(s, "slice %zu has no finite values", i));
            return NULL;
        }
        struct cal_qparams qparams = cal_grid_fit(&grid, range);
        draft->scales[i] = qparams.scale;
        draft->zero_points[i] = qparams.zero_point;
        least = is_dead(range) ? least : fmin(least, qparams.scale);
    }
    /* Any scale holds a channel of zeros. A neighbour's keeps the op's rescale in a usual range. */
    for (size_t i = 0; slices && isfinite(least) && i < n; i++)
        if (is_dead(cal_summary_slice(slices, i)))
            draft->scales[i] = least;
    return draft;
}

static bool matches_shape(struct cal_solver *s, uint32_t t, int axis,
                          const struct cal_summary *slices)
{
    int64_t size = cal_tensor_size(s, t, axis);
    uint32_t n_channels = slices->slices->slicing.n_channels;
    if (size == CAL_UNKNOWN || size == n_channels)
        return true;
    cal_fault(s, s->facts[t].source,
              CAL_SAY(s, "%" PRIu32 " channels were observed, and the graph's shape has %" PRId64,
                      n_channels, size));
    return false;
}

/* NULL if the weight is at fault or goes to float. */
static struct cal_draft *choose(struct cal_solver *s, uint32_t t, int axis)
{
    if (!cal_require_data(s, t))
        return NULL;
    const char *notes = NULL;
    for (size_t c = 0; c < s->target->weights.n; c++) {
        const struct cal_candidate *candidate = &s->target->weights.items[c];
        const struct cal_summary *slices = NULL;
        if (candidate->scheme != CAL_PER_LAYER && !(slices = cal_tensor_slices(s, t, axis))) {
            notes = cal_note_loss(s, notes, candidate,
                                  axis == CAL_UNKNOWN
                                      ? "it has no axis of channels here"
                                      : CAL_SAY(s, "it was not observed along axis %d", axis));
            continue;
        }
        struct cal_draft *draft =
            !slices || matches_shape(s, t, axis, slices) ? fit(s, t, candidate, slices) : NULL;
        if (draft) {
            draft->choice.type.axis = slices ? axis : 0;
            draft->choice.notes = notes;
        }
        return draft;
    }
    cal_bar_tensor(s, t, notes ? notes : "the target quantizes no weights");
    return NULL;
}

static void set_choice(struct cal_solver *s, struct cal_anchor *anchor, uint32_t t,
                       const struct cal_draft *draft)
{
    if (!draft)
        return;
    anchor->choice = &draft->choice;
    anchor->snr_db = (float)cal_predict_db(s, t, &draft->choice.type);
}

static void solve_op(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    struct cal_draft *second = NULL;
    for (uint32_t i = 0; i < node->n_inputs; i++) {
        uint32_t use = node->first_use + i, t = s->graph->uses[use].tensor;
        if (cal_use_role(s, use) != CAL_OPERAND_WEIGHT)
            continue;
        struct cal_draft *draft = choose(s, t, scale_axis(s, use));
        set_choice(s, cal_use_anchor(s, use), t, draft);
        second = i == 1 ? draft : second;
    }
    if (second || cal_op_bias(s, op) != CAL_NO_ID)
        cal_solve_bias(s, op, second);
}

/* A constant has the type of its first use, unless some op reads it in float. A view has one only
 * if all uses agree, because it is made from its source's quantized values. */
static void adopt_use(struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    const struct cal_anchor *first = NULL;
    if (!s->facts[t].constant || s->anchors[t].live || tensor->output)
        return;
    for (uint32_t r = 0; r < tensor->n_readers; r++) {
        uint32_t use = s->graph->readers[tensor->first_reader + r];
        const struct cal_anchor *anchor = cal_use_anchor(s, use);
        if (s->plans[s->graph->uses[use].op].state == CAL_OP_IDLE)
            continue;
        if (!anchor->choice || (first && tensor->producer != CAL_NO_ID &&
                                !cal_type_equal(&first->choice->type, &anchor->choice->type)))
            return;
        first = first ? first : anchor;
    }
    if (first) {
        s->anchors[t].choice = first->choice;
        s->anchors[t].snr_db = first->snr_db;
        s->facts[t].typed = true;
    }
}

/* Hands a view's type to the operand that it transposes. */
static void pass_up(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t view = node->outputs[0];
    const struct cal_choice *choice = cal_tensor_choice(s, view);
    struct cal_choice *turned = choice ? CAL_NEW(&s->arena, struct cal_choice, 1) : NULL;
    if (!turned)
        return;
    *turned = *choice;
    if (choice->type.kind == CAL_TYPE_PER_AXIS) {
        const struct cal_attribute *perm = cal_op_attribute(node, "perm");
        turned->type.axis = perm ? (int32_t)perm->numbers[choice->type.axis]
                                 : s->facts[view].rank - 1 - choice->type.axis;
    }
    cal_use_anchor(s, node->first_use)->choice = turned;
    cal_use_anchor(s, node->first_use)->snr_db = s->anchors[view].snr_db;
}

void cal_solve_weights(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t op = 0; op < graph->n_ops; op++)
        if (s->plans[op].state == CAL_OP_QUANTIZED)
            solve_op(s, op);
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i];
        adopt_use(s, graph->ops[op].outputs[0]);
        if (s->plans[op].state == CAL_OP_VIEW)
            pass_up(s, op);
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        const struct cal_facts *facts = &s->facts[t];
        if (!facts->constant || graph->tensors[t].producer != CAL_NO_ID)
            continue;
        bool sliced = facts->summary && facts->summary->slices;
        int axis = sliced ? (int)facts->summary->slices->slicing.axis : CAL_UNKNOWN;
        if (facts->typed)
            set_choice(s, &s->anchors[t], t, choose(s, t, axis));
        else
            adopt_use(s, t);
    }
}
