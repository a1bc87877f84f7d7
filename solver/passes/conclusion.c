/* conclusion.c: makes the solution of a solver whose types have settled. */
#include "solver/methods/noise.h"
#include "solver/passes/facts/tensors.h"
#include "solver/passes/goal/costs.h"
#include "solver/passes/goal/goal.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/recurrence.h"
#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/profile.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/sites.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/passes.h"

static const char *keep(struct cal_solution *out, const char *text)
{
    return text ? CAL_COPY(&out->arena, text, strlen(text) + 1) : NULL;
}

static struct cal_location place_of_op(const struct cal_solver *s, uint32_t op,
                                       struct cal_solution *out)
{
    return (struct cal_location){.op = keep(out, cal_graph_op_name(s->graph, op).bytes),
                                 .output = out->tensors[s->graph->ops[op].outputs[0]].name};
}

struct cal_location cal_location_of(const struct cal_solver *s, uint32_t use,
                                    struct cal_solution *out)
{
    struct cal_use operand = s->graph->uses[use];
    struct cal_location place = place_of_op(s, operand.op, out);
    place.tensor = out->tensors[operand.tensor].name;
    place.input = use - s->graph->ops[operand.op].first_use;
    return place;
}

/* No type has more than 32 bits, yet LiteRT takes the width of its sums from that of the bias. */
static int bias_container(const struct cal_solver *s, uint32_t op)
{
    const struct cal_choice *input = cal_use_anchor(s, s->graph->ops[op].first_use)->choice;
    bool wide = s->target->wide_biases && input && cal_storage_bits(input->type.storage) > 8 &&
                input->accumulator_bits > cal_storage_bits(s->target->bias);
    return wide ? input->accumulator_bits : 0;
}

/* A constant's own entry stands for the uses that have none. */
static int container_of(const struct cal_solver *s, uint32_t anchor)
{
    uint32_t t = cal_anchor_tensor(s, anchor), n = s->graph->n_tensors;
    if (anchor != t)
        return cal_use_role(s, anchor - n) == CAL_OPERAND_BIAS
                   ? bias_container(s, s->graph->uses[anchor - n].op)
                   : 0;
    if (s->facts[t].constant)
        CAL_EACH_READER (s, t, use)
            if (cal_use_role(s, use) == CAL_OPERAND_BIAS && cal_use_anchor(s, use)->choice &&
                !cal_use_choice(s, use))
                return bias_container(s, s->graph->uses[use].op);
    return 0;
}

static struct cal_entry entry_of(const struct cal_solver *s, const struct cal_choice *choice,
                                 uint32_t anchor, struct cal_solution *out)
{
    if (!choice)
        return (struct cal_entry){0};
    bool open = choice->type.kind == CAL_TYPE_ANY;
    bool rewritten =
        (open && !choice->format) || cal_rewrite_of(&s->facts[cal_anchor_tensor(s, anchor)]);
    return (struct cal_entry){cal_type_keep(&out->arena, &choice->type),
                              choice->scheme,
                              choice->salience,
                              cal_tenths(s->anchors[anchor].snr_db),
                              cal_noise_share(s, anchor),
                              choice->rounding,
                              choice->pair_axes,
                              rewritten,
                              open ? choice->format : NULL,
                              choice->global_scale,
                              container_of(s, anchor)};
}

/* What `cal_solution_fits` compares a constant with, if an override has replaced its range. */
static struct cal_range replaced_range(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    if (!facts->constant || facts->origin != CAL_ORIGIN_OVERRIDE)
        return CAL_RANGE_EMPTY;
    if (tensor->n_values == 1 && isfinite(*tensor->values))
        return (struct cal_range){*tensor->values, *tensor->values};
    return facts->summary ? facts->summary->range : CAL_RANGE_EMPTY;
}

static void conclude_tensor(const struct cal_solver *s, uint32_t t, struct cal_solution *out)
{
    const struct cal_facts *facts = &s->facts[t];
    bool widened = facts->observed && facts->observed->widened;

    out->tensors[t] = (struct cal_tensor_entry){
        .name = keep(out, cal_graph_name(s->graph, t)),
        .entry = entry_of(s, cal_tensor_choice(s, t), t, out),
        .range = facts->range,
        .observed = replaced_range(s, t),
        .nonfinite = cal_count_nonfinite(s, t),
        .widened = widened ? facts->observed->steps : CAL_SPAN_EMPTY,
        .reason = keep(out, facts->barred),
        .fused = cal_is_absorbed(s, t),
    };
    int64_t *shape = CAL_NEW(&out->arena, int64_t, CAL_MAX(facts->rank, 0));
    for (int axis = 0; shape && axis < facts->rank; axis++)
        shape[axis] = cal_tensor_size(s, t, axis);
    out->outline.tensors[t] = (struct cal_solved_tensor){
        facts->position ? s->graph->tensors[t].expressed : facts->expressed, facts->rank, shape,
        facts->constant, facts->forced ? facts->forced->leader : CAL_NO_ID};
}

static void conclude_op(struct cal_solver *s, uint32_t op, struct cal_solution *out)
{
    struct cal_solved_op *shown = &out->outline.ops[op];
    *shown = (struct cal_solved_op){cal_op_ties(s, op), s->plans[op].state == CAL_OP_FLOAT};
    if (shown->in_float)
        out->float_ops[out->n_float_ops++] =
            (struct cal_float_op){place_of_op(s, op, out), keep(out, cal_graph_kind(s->graph, op)),
                                  keep(out, cal_float_reason(&s->plans[op]))};
    CAL_EACH_USE (s, op, use) {
        const struct cal_choice *choice = cal_use_choice(s, use);
        out->outline.uses[use].tied = shown->ties && !choice && cal_use_anchor(s, use)->live;
        if (!choice)
            continue;
        out->uses[out->n_uses] = (struct cal_use_entry){
            cal_location_of(s, use, out), entry_of(s, choice, s->graph->n_tensors + use, out)};
        out->outline.uses[use].own = &out->uses[out->n_uses++].entry;
    }
}

static void conclude_layer(struct cal_solver *s, uint32_t op, struct cal_solution *out)
{
    const struct cal_plan *plan = &s->plans[op];
    const struct cal_geometry *g = &plan->geometry;
    uint32_t first = s->graph->ops[op].first_use;
    const struct cal_rewrite *rewrite = cal_layer_rewrite(s, op);
    if (!g->n_in || !(cal_use_anchor(s, first + 1)->choice || cal_result_rewrite(s, op)))
        return;
    bool corrects = cal_corrects_bias(s, op) || (rewrite && rewrite->shifts);
    const struct cal_profile *profile = corrects ? cal_input_profile(s, op) : NULL;
    size_t n = profile ? profile->n : 0;
    float *means = CAL_NEW(&out->arena, float, n);
    for (size_t i = 0; means && i < n; i++)
        means[i] = (float)profile->channels[i].mean;
    const struct cal_choice *input = cal_use_anchor(s, first)->choice;
    bool integer_bias = input && plan->rule->inputs[2] == CAL_OPERAND_BIAS;
    out->layers[out->n_layers++] =
        (struct cal_layer_entry){place_of_op(s, op, out),
                                 g->channel_axis,
                                 g->out_axis,
                                 g->in_axis,
                                 g->groups,
                                 n,
                                 means,
                                 integer_bias ? s->target->bias : (struct cal_storage){0},
                                 input ? input->accumulator_bits : 0,
                                 bias_container(s, op),
                                 input && plan->rule->dynamic};
}

static void conclude_rewrite(struct cal_solver *s, const struct cal_site *site,
                             struct cal_solution *out)
{
    const struct cal_rewrite *rewrite = site->chosen;
    struct cal_arena *arena = &out->arena;
    size_t n = cal_tensor_profile(s, site->tensor)->n, length = 1;
    for (uint32_t t = site->tensor; t != site->head; t = cal_site_before(s, t))
        length++;
    struct cal_rewrite_entry *entry = &out->rewrites[out->n_rewrites++];
    *entry = (struct cal_rewrite_entry){
        out->tensors[site->tensor].name,
        .n = n,
        .n_float = rewrite->n_float,
        .scales = CAL_COPY(arena, rewrite->scales, rewrite->scales ? n : 0),
        .shifts = CAL_COPY(arena, rewrite->shifts, rewrite->shifts ? n : 0),
        .float_channels = CAL_COPY(arena, rewrite->float_channels, rewrite->n_float),
        .layers.items = CAL_NEW(arena, const char *, s->graph->tensors[site->tensor].n_readers),
        .through.items = CAL_NEW(arena, const char *, length)};
    if (arena->failed)
        return;
    CAL_EACH_READER (s, site->tensor, use) {
        if (!cal_use_anchor(s, use)->live)
            continue;
        entry->axis = cal_use_layer(s, use)->channel_axis;
        entry->layers.items[entry->layers.n++] =
            out->tensors[s->graph->ops[s->graph->uses[use].op].outputs[0]].name;
    }
    if (site->weight == CAL_NO_ID || !rewrite->scales)
        return;
    entry->folds[entry->n_folds++] = cal_location_of(s, site->weight, out);
    if (site->addend != CAL_NO_ID)
        entry->folds[entry->n_folds++] = cal_location_of(s, site->addend, out);
    for (uint32_t t = site->tensor; entry->through.n < length;
         t = t == site->head ? t : cal_site_before(s, t))
        entry->through.items[entry->through.n++] = out->tensors[t].name;
}

static struct cal_prediction predict(const struct cal_solver *s)
{
    double all = 0, integer = 0, time = cal_model_time(s, false);
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        all += cal_op_multiplications(s, op);
        if (cal_recurs_in_integers(s, op) ||
            (s->plans[op].state == CAL_OP_QUANTIZED &&
             cal_use_anchor(s, s->graph->ops[op].first_use)->choice))
            integer += cal_op_multiplications(s, op);
    }
    return (struct cal_prediction){s->graph->n_ops ? cal_predicted_db(s) : NAN,
                                   cal_goal_db(s->target),
                                   s->problem->correction_db,
                                   all > 0 ? integer / all : 0,
                                   time > 0 ? cal_model_time(s, true) / time : 1,
                                   s->measured,
                                   .bits_per_weight = s->bits_per_weight};
}

void cal_conclude(struct cal_solver *s, struct cal_solution *out)
{
    const struct cal_problem *problem = s->problem;
    const struct cal_graph *graph = s->graph;
    struct cal_arena *arena = &out->arena;
    out->target = keep(out, s->target->name);
    out->method = cal_method_name(problem->method.kind);
    struct cal_fingerprint fingerprint = cal_graph_fingerprint(graph);
    out->graph = keep(out, fingerprint.text);
    out->steps = problem->window ? problem->window->steps : CAL_SPAN_EMPTY;
    out->tensors = CAL_NEW(arena, struct cal_tensor_entry, graph->n_tensors);
    out->uses = CAL_NEW(arena, struct cal_use_entry, graph->n_uses);
    out->float_ops = CAL_NEW(arena, struct cal_float_op, graph->n_ops);
    out->rewrites = CAL_NEW(arena, struct cal_rewrite_entry, graph->n_ops);
    out->layers = CAL_NEW(arena, struct cal_layer_entry, graph->n_ops);
    out->predicted = predict(s);
    cal_predict_size(s, &out->predicted);
    out->widens_halves = s->target->widens_halves;
    out->plain_qdq = s->target->plain_qdq;
    out->outline =
        (struct cal_solved_graph){CAL_NEW(arena, struct cal_solved_tensor, graph->n_tensors),
                                  CAL_NEW(arena, struct cal_solved_op, graph->n_ops),
                                  CAL_NEW(arena, struct cal_solved_use, graph->n_uses)};
    if (arena->failed)
        return;
    for (; out->n_tensors < graph->n_tensors; out->n_tensors++)
        conclude_tensor(s, (uint32_t)out->n_tensors, out);
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        conclude_op(s, op, out);
        conclude_layer(s, op, out);
    }
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (cal_rewrite_of(&s->facts[t]) && s->facts[t].site->tensor == t)
            conclude_rewrite(s, s->facts[t].site, out);
    if (problem->rescales)
        cal_list_rescales(s, out);
    if (problem->explained != CAL_NO_ID)
        cal_explain(s, problem->explained, out);
}
