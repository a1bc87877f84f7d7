#include "solver/passes/goal/rewrites.h"

#include "solver/passes/goal/costs.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/scaling.h"
#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/wishes.h"

#define EACH_LAYER(s, t, use)   \
    CAL_EACH_READER (s, t, use) \
        if (cal_use_anchor(s, use)->live)

/* No override may be about values that a rewrite would change. */
static bool has_free_operands(const struct cal_solver *s, uint32_t op)
{
    CAL_EACH_USE (s, op, use) {
        uint32_t t = s->graph->uses[use].tensor;
        if (t != CAL_NO_ID && s->facts[t].forced && !cal_is_left_in_float(&s->facts[t]))
            return false;
    }
    return true;
}

static bool wants_powers_of_two(struct cal_candidates candidates)
{
    return candidates.n && candidates.items->power_of_two;
}

/* Whether `apply` can find the scales of a layer's rewritten weight. */
static bool can_change(struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_choice *weight = cal_use_anchor(s, node->first_use + 1)->choice;
    uint32_t bias = cal_graph_input(s->graph, op, 2);
    bool by_channel =
        !weight || (weight->scheme == CAL_PER_AXIS && cal_type_is_fixed_point(&weight->type));
    return by_channel && has_free_operands(s, op) && !wants_powers_of_two(s->target->weights) &&
           !wants_powers_of_two(s->target->activations) &&
           (bias == CAL_NO_ID || cal_corrects_bias(s, op));
}

/* Each rewrite stores the weight anew, and four copies of its codes are as large as its floats. */
static bool has_room_for_copies(const struct cal_solver *s, uint32_t op)
{
    uint32_t t = cal_op_weight(s, op), source = s->facts[t].source;
    return s->graph->tensors[t].n_readers +
               (source == t ? 0 : s->graph->tensors[source].n_readers - 1) <
           4;
}

/* Whether a tensor is rounded only for layers, all with the same channels. */
static bool feeds_layers(struct cal_solver *s, uint32_t t)
{
    const struct cal_choice *choice = s->anchors[t].choice;
    bool any = false;
    if (!choice || choice->scheme != CAL_PER_LAYER || s->facts[t].constant || s->facts[t].forced ||
        s->facts[t].unexercised || s->facts[t].resting)
        return false;
    EACH_LAYER(s, t, use)
    {
        uint32_t op = s->graph->uses[use].op;
        if (!cal_use_layer(s, use) || cal_use_anchor(s, use)->detached ||
            !cal_input_profile(s, op) || !s->plans[op].stores_codes ||
            cal_row_axis(s, op) == CAL_UNKNOWN || !can_change(s, op) || !has_room_for_copies(s, op))
            return false;
        any = true;
    }
    return any;
}

/* The readers that take a tensor's values, and not only its shape. */
static uint32_t count_readers(const struct cal_solver *s, uint32_t t, bool in_float)
{
    uint32_t n = s->graph->tensors[t].output;
    CAL_EACH_READER (s, t, use)
        n += !s->plans[s->graph->uses[use].op].traits->reads_shape &&
             !(in_float && cal_use_anchor(s, use)->live);
    return n;
}

/* The use at which an op reads a constant with one value for each channel, or CAL_NO_ID. */
static uint32_t vector_use(const struct cal_solver *s, uint32_t op, uint32_t input, size_t n,
                           int axis)
{
    uint32_t t = cal_graph_input(s->graph, op, input);
    bool fits = t != CAL_NO_ID && s->facts[t].constant && !s->facts[t].axes && axis == -1 &&
                s->plans[op].state == CAL_OP_FLOAT && has_free_operands(s, op) &&
                cal_tensor_elements(s, t) == (double)n &&
                cal_tensor_size(s, t, s->facts[t].rank - 1) == (int64_t)n;
    return fits ? s->graph->ops[op].first_use + input : CAL_NO_ID;
}

static bool keeps_channels(const struct cal_solver *s, uint32_t op, size_t n, int axis)
{
    const struct cal_traits *traits = s->plans[op].traits;
    uint32_t in = cal_graph_input(s->graph, op, 0);
    if (in == CAL_NO_ID || !s->facts[in].expressed || s->graph->ops[op].n_outputs > 1)
        return false;
    if (traits->keeps_channels)
        return axis == 1 || !cal_range_is_empty(cal_op_bounds(s, op));
    /* A reshape that leaves the last size leaves the last axis. */
    return traits->view && !traits->attributes && axis == -1 &&
           cal_tensor_size(s, in, s->facts[in].rank - 1) == (int64_t)n;
}

/* Walks up from the site to constants that can take the rewrite in. Gives false if there are none.
 */
static bool find_fold(struct cal_solver *s, struct cal_site *site, size_t n, int axis)
{
    bool linear = true; /* so far, so that a shift passes too */
    for (uint32_t t = site->tensor;;) {
        uint32_t op = s->graph->tensors[t].producer;
        if (op == CAL_NO_ID || s->facts[t].forced || s->facts[t].site ||
            (t == site->tensor ? count_readers(s, t, true) : count_readers(s, t, false) - 1) ||
            (s->anchors[t].live && s->anchors[t].cluster != s->anchors[site->tensor].cluster))
            return false;
        const struct cal_plan *plan = &s->plans[op];
        uint32_t first = s->graph->ops[op].first_use;
        bool adds = cal_text_is(cal_names_text(&s->graph->kinds, s->graph->ops[op].kind), "Add");
        uint32_t vector = CAL_MIN(vector_use(s, op, 0, n, axis), vector_use(s, op, 1, n, axis));
        site->head = t;
        if (plan->geometry.n_in) {
            site->weight = first + 1;
            site->bias =
                linear && site->bias == CAL_NO_ID && cal_graph_input(s->graph, op, 2) != CAL_NO_ID
                    ? first + 2
                    : CAL_NO_ID;
            return site->addend == CAL_NO_ID && plan->geometry.channel_axis == axis &&
                   plan->geometry.n_out == (int64_t)n && plan->stores_codes &&
                   plan->traits->product != CAL_PRODUCT_TRANSPOSED && !cal_shares_weight(s, op) &&
                   can_change(s, op);
        }
        if (plan->traits->last_axis || plan->traits->flow == CAL_FLOW_MULTIPLIES) {
            uint32_t bias = plan->traits->last_axis ? vector_use(s, op, 2, n, axis) : CAL_NO_ID;
            bool has_bias = cal_graph_input(s->graph, op, 2) != CAL_NO_ID;
            site->weight = plan->traits->last_axis ? vector_use(s, op, 1, n, axis) : vector;
            site->addend = has_bias && site->addend == CAL_NO_ID ? bias : site->addend;
            site->bias = linear ? site->addend : CAL_NO_ID;
            return site->weight != CAL_NO_ID &&
                   (!has_bias || (bias != CAL_NO_ID && site->addend == bias));
        }
        if (adds && vector != CAL_NO_ID && site->addend == CAL_NO_ID) {
            site->addend = vector;
            t = cal_graph_input(s->graph, op, vector == first);
        } else if (keeps_channels(s, op, n, axis)) {
            linear &= !plan->traits->keeps_channels;
            t = cal_graph_input(s->graph, op, 0);
        } else {
            return false;
        }
    }
}

/* Padding must stay 0, and the bias that takes the shifts must count as much as the product. */
static bool may_shift(const struct cal_solver *s, uint32_t op)
{
    const struct cal_op *node = &s->graph->ops[op];
    const struct cal_attribute *pads = cal_op_attribute(node, "pads");
    bool padded =
        s->plans[op].geometry.taps > 1 || s->plans[op].traits->product == CAL_PRODUCT_TRANSPOSED;
    for (size_t i = 0; pads && i < pads->n; i++)
        padded |= pads->numbers[i] != 0;
    return !padded && cal_op_number(node, "alpha", 1) == 1 && cal_op_number(node, "beta", 1) == 1;
}

/* The layers are taken as one, whose rows count by the noise of the layer that they are from. */
static bool gather_layers(struct cal_solver *s, uint32_t t, struct cal_scaling *problem)
{
    size_t n = problem->profile->n;
    double *rows = CAL_NEW(&s->arena, double, n);
    EACH_LAYER(s, t, use)
    {
        uint32_t op = s->graph->uses[use].op;
        const struct cal_plan *plan = &s->plans[op];
        const struct cal_weight_row *own = rows ? cal_layer_rows(s, op) : NULL;
        if (!own)
            return false;
        problem->may_shift &= may_shift(s, op);
        /* The float product is added to a float result, which not every kernel can give. */
        problem->may_split &= plan->geometry.groups == 1 &&
                              plan->traits->product != CAL_PRODUCT_TRANSPOSED &&
                              plan->rule->result == CAL_RESULT_OPTIONAL;
        problem->centred &= cal_corrects_bias(s, op);
        /* A depthwise kernel's own scale follows that of its one channel. */
        if (plan->geometry.groups > 1)
            continue;
        problem->weight_noise += plan->weight_noise;
        cal_scaling_add_rows(own, n, (double)(plan->geometry.n_out * plan->geometry.taps),
                             plan->weight_noise, rows);
    }
    problem->rows = rows;
    return true;
}

static double time_of(const struct cal_solver *s, const struct cal_site *site,
                      const struct cal_rewrite *rewrite)
{
    int passes = site->weight == CAL_NO_ID ? !!rewrite->scales + !!rewrite->shifts : 0;
    double time = passes * cal_pass_time(s, site->tensor);
    EACH_LAYER(s, site->tensor, use)
    {
        uint32_t op = s->graph->uses[use].op;
        if (rewrite->n_float)
            time += cal_split_time(s, op, rewrite->n_float);
        /* A rewritten weight can no longer be stored once for all its readers. */
        if (cal_shares_weight(s, op))
            time += cal_bytes_time(cal_tensor_elements(s, cal_op_weight(s, op)));
    }
    return time;
}

static void list_options(struct cal_solver *s, struct cal_site *site, struct cal_scaling *problem)
{
    struct cal_rewrite *options = CAL_NEW(&s->arena, struct cal_rewrite, CAL_MAX_SCALINGS);
    size_t n = options ? cal_list_scalings(s, problem, options) : 0;
    for (size_t i = 0; i < n; i++) {
        options[i].time = time_of(s, site, &options[i]);
        if (options[i].snr_db >= s->target->floor_db)
            options[site->n_options++] = options[i];
    }
    site->options = options;
}

static void find_site(struct cal_solver *s, uint32_t t)
{
    int axis = 0;
    EACH_LAYER(s, t, use)
    axis = cal_use_layer(s, use)->channel_axis;
    size_t n = cal_tensor_profile(s, t)->n;
    const struct cal_site plain = {t, t, CAL_NO_ID, CAL_NO_ID, CAL_NO_ID, .chosen = NULL};
    struct cal_site found = plain;
    bool folded = find_fold(s, &found, n, axis), supplied = s->facts[t].supplied;
    struct cal_site *site = CAL_COPY(&s->arena, folded ? &found : &plain, 1);
    if (!site || (supplied && !folded))
        return;
    /* Values are rounded where their cluster begins. */
    uint32_t rounded = t;
    for (uint32_t at = t; at != site->head;) {
        at = cal_site_before(s, at);
        rounded = s->anchors[at].live ? at : rounded;
    }
    struct cal_scaling problem = {.profile = cal_profile_new(s, t, rounded),
                                  .choice = s->anchors[t].choice,
                                  .may_shift = !folded || site->bias != CAL_NO_ID,
                                  .may_split = !supplied,
                                  .centred = true};
    if (!problem.profile || !gather_layers(s, t, &problem))
        return;
    EACH_LAYER(s, t, use)
    site->n_layers++;
    site->plain_noise = cal_activation_noise(s, rounded, problem.choice->type.storage,
                                             cal_first_pair(&problem.choice->type));
    list_options(s, site, &problem);
    for (uint32_t at = t; site->n_options; at = cal_site_before(s, at)) {
        s->facts[at].site = site;
        if (at == site->head)
            break;
    }
}

static bool are_floats(struct cal_candidates candidates)
{
    return candidates.n && cal_storage_is_float(candidates.items->storage);
}

void cal_find_sites(struct cal_solver *s)
{
    /* A float is as precise in a small channel as in a large one, so it gains nothing. */
    bool rewrites = s->target->rewrites && !are_floats(s->target->activations) &&
                    !are_floats(s->target->weights);
    for (uint32_t t = 0; rewrites && t < s->graph->n_tensors && !s->arena.failed; t++)
        if (feeds_layers(s, t))
            find_site(s, t);
}

void cal_check_sites(struct cal_solver *s)
{
    for (uint32_t t = 0; t < s->graph->n_tensors; t++) {
        struct cal_site *site = s->facts[t].site;
        if (!site || site->tensor != t || !site->n_options)
            continue;
        uint32_t n = 0;
        EACH_LAYER(s, t, use)
        n += !cal_use_anchor(s, use)->detached;
        if (n == site->n_layers)
            continue;
        s->unsettled |= site->chosen != NULL;
        site->chosen = NULL;
        site->n_options = 0;
    }
}

double cal_site_noise(const struct cal_solver *s, const struct cal_site *site,
                      const struct cal_rewrite *rewrite)
{
    double weights = 0;
    EACH_LAYER(s, site->tensor, use)
    {
        const struct cal_plan *plan = &s->plans[s->graph->uses[use].op];
        weights += plan->geometry.groups == 1 ? plan->weight_noise : 0;
    }
    return rewrite ? rewrite->input_noise + weights * rewrite->weight_factor
                   : site->plain_noise + weights;
}
