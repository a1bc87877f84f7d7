#include "solver/passes/rounds/weights.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/methods/lanes.h"
#include "solver/passes/facts/missing_data.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/slicings.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/rounds/bias.h"
#include "solver/stats/slices.h"

/* A bias with one scale for all channels needs a weight with one too. */
static int scale_axis(const struct cal_solver *s, uint32_t use)
{
    uint32_t bias = cal_op_bias(s, s->graph->uses[use].op);
    int axis = cal_channel_axis(s, use);
    if (bias == CAL_NO_ID || cal_tensor_size(s, s->graph->uses[use].tensor, axis) == 1)
        return axis;
    uint32_t b = s->graph->uses[bias].tensor;
    const struct cal_facts *facts = &s->facts[b];
    bool single = facts->rank == 0 || cal_tensor_size(s, b, facts->rank - 1) == 1 ||
                  (facts->pin && facts->pin->type.n == 1);
    return single ? CAL_UNKNOWN : axis;
}

static inline bool is_dead(struct cal_ranges ranges, size_t i)
{
    return (ranges.min[i] == 0) & (ranges.max[i] == 0);
}

/* Any scale holds a channel of zeros. A neighbour's keeps the op's rescale in a usual range. */
CAL_WIDE static void rescale_dead_channels(struct cal_ranges ranges, size_t n, double *scales)
{
    int any = 0;
    for (size_t i = 0; i < n; i++)
        any |= is_dead(ranges, i);
    double least = INFINITY;
    for (size_t i = 0; any && i < n; i++)
        least = is_dead(ranges, i) ? least : CAL_MIN(least, scales[i]);
    for (size_t i = 0; isfinite(least) && i < n; i++)
        scales[i] = is_dead(ranges, i) ? least : scales[i];
}

static bool describe_blocks(struct cal_solver *s, uint32_t t, struct cal_slicing wanted,
                            struct cal_slicing slicing, struct cal_type *type)
{
    type->rank = CAL_MAX(s->facts[t].rank, (int)CAL_MAX(wanted.axis, wanted.block_axis) + 1);
    int64_t *shape = CAL_NEW(&s->arena, int64_t, type->rank);
    struct cal_block *blocks = CAL_NEW(&s->arena, struct cal_block, 2);
    if (!shape || !blocks)
        return false;
    for (int i = 0; i < type->rank; i++)
        shape[i] = 1;
    shape[wanted.axis] = slicing.n_channels;
    shape[wanted.block_axis] = slicing.n_blocks;
    blocks[wanted.axis > wanted.block_axis] = (struct cal_block){wanted.axis, 1};
    blocks[wanted.axis < wanted.block_axis] =
        (struct cal_block){wanted.block_axis, wanted.block_size};
    type->shape = shape;
    type->blocks = blocks;
    type->n_blocks = 2;
    return true;
}

/* Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, and saturates. If a
 * channel's range holds their sums, two codes add up to at most 128, and 255 * 128 fits. */
static struct cal_ranges hold_pairs(struct cal_solver *s, struct cal_ranges ranges,
                                    const float *peaks, size_t n)
{
    float *max = CAL_NEW(&s->arena, float, n);
    for (size_t i = 0; max && i < n; i++)
        max[i] = CAL_MAX(ranges.max[i], peaks[i]);
    return (struct cal_ranges){max ? ranges.min : NULL, max};
}

static struct cal_draft *fit(struct cal_solver *s, uint32_t t,
                             const struct cal_candidate *candidate, struct cal_slicing wanted,
                             const struct cal_summary *slices, struct cal_axes pair_axes)
{
    const struct cal_facts *facts = &s->facts[t];
    size_t n = slices ? cal_slicing_count(slices->slices->slicing) : 1;
    size_t empty = slices ? cal_first_empty_slice(slices) : n;
    if (empty < n) {
        cal_fault(s, facts->source, CAL_SAY(s, "slice %zu has no finite values", empty));
        return NULL;
    }
    struct cal_grid grid = cal_candidate_grid(candidate, facts->expressed);
    struct cal_ranges ranges = cal_pair_ranges(s, t, wanted, n);
    bool paired = s->target->avx2_safe && pair_axes.n && !wanted.block_size && ranges.min &&
                  cal_grid_is_fixed_point(&grid) && cal_storage_greatest(grid.storage) <= 128;
    const float *peaks = paired ? cal_pair_peaks(s, t, wanted.axis, pair_axes, ranges, n) : NULL;
    /* Narrower storage may have room to spare. */
    if (peaks && cal_storage_greatest(grid.storage) > 64)
        ranges = hold_pairs(s, ranges, peaks, n);
    struct cal_draft *draft =
        ranges.min ? cal_draft_fit(s, &grid, candidate->scheme, ranges, n) : NULL;
    if (!draft || (slices && wanted.block_size &&
                   !describe_blocks(s, t, wanted, slices->slices->slicing, &draft->choice.type)))
        return NULL;
    draft->choice.type.axis = candidate->scheme == CAL_PER_AXIS ? wanted.axis : 0;
    draft->choice.range = facts->range;
    draft->choice.pair_axes = peaks ? pair_axes : (struct cal_axes){0};
    /* MLIR rounds the scales of blocks to the expressed type. */
    for (size_t i = 0; wanted.block_size && i < n; i++)
        draft->scales[i] = (float)draft->scales[i];
    rescale_dead_channels(ranges, n, draft->scales);
    return draft;
}

static const char *why_unsliced(struct cal_solver *s, uint32_t t, struct cal_slicing wanted)
{
    if (s->facts[s->facts[t].source].origin == CAL_ORIGIN_OVERRIDE)
        return "an override gives one range for all of it";
    if (wanted.block_size)
        return CAL_SAY(s, "it was not observed along axis %d in blocks of %" PRIu32 " on axis %d",
                       wanted.axis, wanted.block_size, wanted.block_axis);
    return CAL_SAY(s, "it was not observed along axis %d", wanted.axis);
}

static bool matches_shape(struct cal_solver *s, uint32_t t, struct cal_slicing wanted,
                          struct cal_slicing slicing)
{
    int64_t size = cal_tensor_size(s, t, wanted.axis);
    int64_t inputs = wanted.block_size ? cal_tensor_size(s, t, wanted.block_axis) : CAL_UNKNOWN;
    if ((size == CAL_UNKNOWN || size == slicing.n_channels) &&
        (inputs == CAL_UNKNOWN || inputs == slicing.n_blocks * wanted.block_size))
        return true;
    cal_fault(s, s->facts[t].source,
              CAL_SAY(s,
                      "its %" PRIu32 " observed channels%s do not match its shape in the graph, "
                      "which has %" PRId64,
                      slicing.n_channels, wanted.block_size ? " or their blocks" : "", size));
    return false;
}

/* NULL if the weight is at fault or goes to float. */
static struct cal_draft *choose(struct cal_solver *s, uint32_t t, int axis,
                                struct cal_axes pair_axes)
{
    if (!cal_require_data(s, t))
        return NULL;
    struct cal_candidate candidates[CAL_MAX_CANDIDATES];
    size_t n = cal_list_candidates(s, s->target->weights, cal_wish_of(&s->facts[t]), candidates);
    const char *notes = NULL;
    for (size_t c = 0; c < n; c++) {
        struct cal_slicing wanted = cal_slicing_for(&candidates[c], axis);
        bool sliced = candidates[c].scheme != CAL_PER_LAYER;
        const char *why = cal_storage_bits(candidates[c].storage) <= s->facts[t].noisy_bits
                              ? "the outputs would miss the goal"
                          : sliced ? cal_why_unsliceable(s, t, wanted)
                                   : NULL;
        const struct cal_summary *slices = why ? NULL : cal_tensor_slices(s, t, wanted);
        if (why || (sliced && !slices)) {
            notes = cal_note_loss(s, notes, &candidates[c], why ? why : why_unsliced(s, t, wanted));
            continue;
        }
        if (slices && !matches_shape(s, t, wanted, slices->slices->slicing))
            return NULL;
        struct cal_draft *draft = fit(s, t, &candidates[c], wanted, slices, pair_axes);
        if (!draft)
            return NULL;
        draft->choice.notes = notes;
        draft->format = candidates[c].format;
        bool may_widen =
            cal_storage_bits(candidates[c].storage) < cal_storage_bits(candidates[n - 1].storage);
        double db = may_widen ? cal_predict_db(s, t, &draft->choice.type) : INFINITY;
        if (db >= s->target->floor_db)
            return draft;
        notes = cal_note_loss(s, notes, &candidates[c],
                              CAL_SAY(s, "it leaves %.1f dB, under the floor of %g", cal_tenths(db),
                                      s->target->floor_db));
    }
    if (cal_is_demanded(&s->facts[t]))
        cal_fault(s, t, CAL_SAY(s, "its override fails: %s", notes ? notes : ""));
    else
        cal_bar_tensor(s, t, notes ? notes : "the target quantizes no weights");
    return NULL;
}

static void set_choice(struct cal_solver *s, struct cal_anchor *anchor, uint32_t t,
                       const struct cal_choice *choice)
{
    anchor->choice = choice;
    anchor->snr_db = choice ? (float)cal_predict_db(s, t, &choice->type) : 0;
}

static struct cal_draft *solve_use(struct cal_solver *s, uint32_t use)
{
    uint32_t t = s->graph->uses[use].tensor, op = s->graph->uses[use].op;
    const struct cal_facts *facts = &s->facts[t];
    int axis = scale_axis(s, use), forced = cal_forced_axis(s, facts);
    if (forced != CAL_UNKNOWN && forced != cal_channel_axis(s, use))
        cal_fault(s, t,
                  CAL_SAY(s,
                          "an override puts its scales on axis %d, which is not that of the "
                          "output channels of %s; change it, or leave the op in float",
                          forced, cal_op_label(s, op)));
    struct cal_draft *draft = facts->pin ? NULL : choose(s, t, axis, cal_pair_axes(s, op));
    struct cal_choice *choice =
        draft ? &draft->choice : CAL_COPY(&s->arena, facts->pin, !!facts->pin);
    /* Floats take their nearest values, unless they get a format. */
    if (choice && cal_storage_is_integer(choice->type.storage))
        choice->rounding = cal_layer_rounding(s, op);
    set_choice(s, cal_use_anchor(s, use), t, choice);
    return draft;
}

/* The scales of a rewritten weight, and so those of its bias, need its values: `apply` finds them.
 */
static struct cal_choice *leave_open(struct cal_solver *s, uint32_t use)
{
    struct cal_anchor *anchor = use == CAL_NO_ID ? NULL : cal_use_anchor(s, use);
    struct cal_choice *open =
        anchor && anchor->choice ? CAL_COPY(&s->arena, anchor->choice, 1) : NULL;
    if (!open)
        return NULL;
    open->like = open->like ? open->like : &anchor->choice->type;
    open->type = (struct cal_type){CAL_TYPE_ANY, open->type.expressed, open->type.storage,
                                   .axis = open->type.axis};
    anchor->choice = open;
    return open;
}

/* Compensation moves the weights, so their scales are better found as they are rounded. An
 * integer bias needs them beforehand. */
static void name_format(struct cal_solver *s, uint32_t op, const struct cal_draft *weight)
{
    uint32_t first = s->graph->ops[op].first_use;
    const struct cal_facts *facts = &s->facts[s->graph->uses[first + 1].tensor];
    const struct cal_format *format = NULL;
    if (!weight->format || cal_layer_rounding(s, op) != CAL_WEIGHTS_COMPENSATED || facts->forced ||
        s->facts[facts->source].forced || cal_op_bias(s, op) != CAL_NO_ID ||
        s->plans[op].geometry.channel_axis != -1 ||
        cal_format_find(cal_text_of(weight->format), &format, NULL))
        return;
    struct cal_choice *open = leave_open(s, first + 1);
    if (open) {
        open->format = format;
        open->rounding = CAL_WEIGHTS_COMPENSATED;
        open->type.axis = s->plans[op].geometry.out_axis;
        open->notes = "Its scales are found as it is rounded, from its layer's inputs";
    }
}

static void solve_table(struct cal_solver *s, uint32_t use)
{
    uint32_t t = s->graph->uses[use].tensor;
    const struct cal_draft *draft = choose(s, t, 0, s->facts[t].pair_axes);
    set_choice(s, cal_use_anchor(s, use), t, draft ? &draft->choice : NULL);
}

static void solve_op(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    struct cal_draft *second = NULL;
    for (uint32_t i = 0; i < node->n_inputs; i++) {
        if (cal_use_role(s, node->first_use + i) != CAL_OPERAND_WEIGHT)
            continue;
        struct cal_draft *draft = solve_use(s, node->first_use + i);
        second = i == 1 ? draft : second;
    }
    if (node->n_inputs > 1 && s->plans[op].rule->inputs[1] == CAL_OPERAND_WEIGHT)
        cal_solve_bias(s, op, second);
    if (second)
        name_format(s, op, second);
}

/* A constant has the type of its first use, unless some op reads it in float. A view has one only
 * if all uses agree, because it is made from its source's quantized values. Gives false if no use
 * is quantized. */
static bool adopt_use(struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    const struct cal_anchor *first = NULL;
    bool mixed = tensor->output;
    CAL_EACH_READER (s, t, use) {
        const struct cal_anchor *anchor = cal_use_anchor(s, use);
        if (!anchor->choice)
            mixed |= s->plans[s->graph->uses[use].op].state != CAL_OP_IDLE;
        else if (!first)
            first = anchor;
        else if (s->facts[t].axes || s->facts[t].table)
            mixed |= !cal_type_equal(&first->choice->type, &anchor->choice->type);
    }
    if (first && !mixed) {
        s->anchors[t].choice = first->choice;
        s->anchors[t].snr_db = first->snr_db;
        s->facts[t].typed = true;
    }
    return first;
}

/* The channels of a constant that no op's rule speaks of. */
static int lone_axis(const struct cal_solver *s, const struct cal_facts *facts)
{
    int forced = cal_forced_axis(s, facts);
    bool sliced = facts->summary && facts->summary->slices && !facts->axes;
    return forced == CAL_UNKNOWN && sliced ? (int)facts->summary->slices->slicing.axis : forced;
}

static void settle_constant(struct cal_solver *s, uint32_t t)
{
    struct cal_facts *facts = &s->facts[t];
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    if (!facts->constant || !facts->expressed || facts->barred || s->anchors[t].live ||
        adopt_use(s, t))
        return;
    if (cal_is_demanded(facts) || (tensor->producer == CAL_NO_ID && !tensor->n_readers)) {
        const struct cal_draft *draft = choose(s, t, lone_axis(s, facts), (struct cal_axes){0});
        set_choice(s, &s->anchors[t], t, draft ? &draft->choice : NULL);
        facts->typed = draft;
    }
}

/* Hands a view's type to the operand that it transposes. */
static void pass_up(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    uint32_t view = node->outputs[0];
    const struct cal_choice *choice = cal_tensor_choice(s, view);
    if (!choice || choice->type.kind == CAL_TYPE_ANY ||
        s->facts[cal_graph_input(s->graph, op, 0)].barred)
        return;
    uint8_t perm[CAL_MAX_RANK], inverse[CAL_MAX_RANK] = {0};
    int rank = cal_op_permutation(node, s->facts[view].rank, perm);
    for (int i = 0; i < rank; i++)
        inverse[perm[i]] = (uint8_t)i;
    cal_use_anchor(s, node->first_use)->choice = cal_choice_transpose(s, choice, inverse, rank);
    cal_use_anchor(s, node->first_use)->snr_db = s->anchors[view].snr_db;
}

void cal_solve_weights(struct cal_solver *s)
{
    const struct cal_graph *graph = s->graph;
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        const struct cal_plan *plan = &s->plans[op];
        uint32_t first = graph->ops[op].first_use, table = cal_op_table_of(s, op);
        if (plan->state == CAL_OP_QUANTIZED)
            solve_op(s, op);
        else if (table != CAL_NO_ID && !s->facts[table].barred)
            solve_table(s, first);
        else if (plan->stores_codes)
            CAL_EACH_USE (s, op, use)
                if (cal_use_role(s, use) == CAL_OPERAND_WEIGHT &&
                    !s->facts[graph->uses[use].tensor].barred)
                    solve_use(s, use);
        if (plan->geometry.n_in && (cal_layer_rewrite(s, op) || cal_result_rewrite(s, op))) {
            leave_open(s, first + 1);
            leave_open(s, cal_op_bias(s, op));
        }
    }
    for (uint32_t i = graph->n_ops; i-- > 0;) {
        uint32_t op = graph->order[i];
        if (s->plans[op].state == CAL_OP_VIEW) {
            settle_constant(s, graph->ops[op].outputs[0]);
            pass_up(s, op);
        }
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (!s->facts[t].axes)
            settle_constant(s, t);
}
