/* choice.c: makes selected types, and predicts what a tensor loses in one. */
#include "solver/solve/steps.h"
#include "solver/summary/slices.h"
#include "solver/types/type.h"

struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n)
{
    struct cal_draft *draft = CAL_NEW(&s->arena, struct cal_draft, 1);
    double *scales = CAL_NEW(&s->arena, double, n);
    int64_t *zero_points = CAL_NEW(&s->arena, int64_t, n);
    if (!draft || !scales || !zero_points)
        return NULL;
    draft->scales = scales;
    draft->zero_points = zero_points;
    draft->choice.scheme = scheme;
    draft->choice.type = (struct cal_type){
        .kind = scheme == CAL_PER_AXIS ? CAL_TYPE_PER_AXIS : CAL_TYPE_PER_LAYER,
        .expressed = expressed,
        .storage = storage,
        .n = n,
        .scales = scales,
        .zero_points = zero_points,
    };
    return draft;
}

struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed)
{
    return (struct cal_grid){candidate->storage, expressed, candidate->symmetric,
                             candidate->power_of_two};
}

const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why)
{
    return CAL_SAY(s, "%s%s%c%d %s lost: %s", notes ? notes : "", notes ? "; " : "",
                   candidate->storage.is_signed ? 'i' : 'u', candidate->storage.bits,
                   cal_scheme_name(candidate->scheme), why);
}

struct cal_range cal_type_reach(const struct cal_type *type)
{
    struct cal_range reach = CAL_RANGE_EMPTY;
    for (size_t i = 0; i < type->n; i++) {
        double least = (double)(type->storage.min - type->zero_points[i]) * type->scales[i];
        double most = (double)(type->storage.max - type->zero_points[i]) * type->scales[i];
        reach = cal_range_hull(
            reach, (struct cal_range){(float)fmax(least, -0x1p127), (float)fmin(most, 0x1p127)});
    }
    return reach;
}

static int source_axis(const struct cal_facts *facts, int axis)
{
    return facts->axes ? facts->axes[axis] : axis;
}

int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis)
{
    const struct cal_facts *facts = &s->facts[tensor];
    const struct cal_graph_tensor *source = &s->graph->tensors[facts->source];
    if (axis < 0 || axis >= facts->rank || source->rank == CAL_UNKNOWN)
        return CAL_UNKNOWN;
    return source->shape[source_axis(facts, axis)];
}

static bool is_sliced_by(const struct cal_summary *summary, int axis)
{
    return summary && summary->slices && summary->slices->slicing.axis == (uint32_t)axis &&
           summary->slices->slicing.n_blocks == 1;
}

const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor, int axis)
{
    const struct cal_facts *view = &s->facts[tensor];
    if (axis < 0 || (view->rank != CAL_UNKNOWN && axis >= view->rank))
        return NULL;
    axis = source_axis(view, axis);
    const struct cal_graph_tensor *source = &s->graph->tensors[view->source];
    struct cal_facts *facts = &s->facts[view->source];
    if (!source->values) {
        bool usable = facts->origin == CAL_ORIGIN_OBSERVED ||
                      (facts->origin == CAL_ORIGIN_GRAPH && facts->constant);
        return usable && is_sliced_by(facts->summary, axis) ? facts->summary : NULL;
    }
    if (is_sliced_by(facts->sliced, axis))
        return facts->sliced;
    if (facts->sliced)
        cal_summary_fini(facts->sliced);
    else if ((facts->sliced = CAL_NEW(&s->arena, struct cal_summary, 1)))
        cal_summary_init(facts->sliced);
    else
        return NULL;
    struct cal_tensor values = {source->values, CAL_F32, source->rank, source->shape, NULL};
    struct cal_observe_options options = {.per_axis = true, .axis = axis};
    int rc = cal_summary_add(facts->sliced, &values, &options, NULL);
    s->arena.failed |= rc == CAL_ENOMEM;
    return is_sliced_by(facts->sliced, axis) ? facts->sliced : NULL;
}

double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type)
{
    const struct cal_facts *facts = &s->facts[tensor];
    const struct cal_summary *slices =
        type->kind == CAL_TYPE_PER_AXIS ? cal_tensor_slices(s, tensor, type->axis) : NULL;
    if (slices && cal_slicing_count(slices->slices->slicing) != type->n)
        slices = NULL;
    struct cal_noise total = {0, 0};
    for (size_t i = 0; i < type->n; i++) {
        struct cal_sample sample = {slices ? cal_summary_slice(slices, i) : facts->range,
                                    type->n == 1 ? facts->summary : NULL, false};
        if (cal_range_is_empty(sample.range))
            continue;
        struct cal_qparams qparams = {type->scales[i], type->zero_points[i]};
        struct cal_noise power = cal_noise_predict(&sample, type->storage, qparams);
        total.signal += power.signal;
        total.noise += power.noise;
    }
    return cal_noise_db(total);
}

const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step)
{
    struct cal_range range = s->facts[tensor].range;
    return CAL_SAY(s, "a step of %.4g leaves \"%s\", in [%g, %g], %.1f dB, under the floor of %g",
                   step, cal_graph_name(s->graph, tensor), range.min, range.max, db,
                   s->target->floor_db);
}

void cal_pin_result(struct cal_solver *s, uint32_t op)
{
    const struct cal_fixed *fixed = s->plans[op].rule->fixed;
    uint32_t t = cal_op_result(s, op, 0);
    if (!fixed->bits || t == CAL_NO_ID || s->plans[op].barred)
        return;
    struct cal_facts *facts = &s->facts[t];
    const char *notes = NULL;
    for (size_t c = 0; c < s->target->activations.n && !facts->pin; c++) {
        const struct cal_candidate *candidate = &s->target->activations.items[c];
        size_t f = 0;
        while (f < CAL_RULE_FIXED && fixed[f].bits != candidate->storage.bits)
            f++;
        if (f == CAL_RULE_FIXED)
            continue;
        struct cal_draft *draft =
            cal_draft_new(s, candidate->storage, facts->expressed, CAL_EXPLICIT_SCALE, 1);
        if (!draft)
            return;
        struct cal_choice *choice = &draft->choice;
        draft->scales[0] = fixed[f].qparams.scale;
        draft->zero_points[0] = fixed[f].qparams.zero_point;
        choice->salience = CAL_SALIENCE_REQUIRED;
        choice->range = cal_type_reach(&choice->type);
        choice->accumulator_bits = candidate->accumulator_bits;
        choice->notes = notes;
        double db = cal_predict_db(s, t, &choice->type);
        if (db >= s->target->floor_db)
            facts->pin = choice;
        else
            notes = cal_note_loss(s, notes, candidate, cal_under_floor(s, t, db, draft->scales[0]));
    }
    if (!facts->pin) {
        cal_bar_op(s, op, notes ? notes : "its kernel gives none of the target's candidates");
    } else if (!facts->origin) {
        facts->range = facts->pin->range;
        facts->origin = CAL_ORIGIN_PIN;
    }
}
