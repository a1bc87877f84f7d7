#include "solver/passes/parts/slices.h"

#include "solver/methods/lanes.h"
#include "solver/stats/slices.h"

static int source_axis(const struct cal_facts *facts, int axis)
{
    return facts->axes ? facts->axes[axis] : axis;
}

static bool has_axis(const struct cal_facts *facts, int axis)
{
    return axis >= 0 && (facts->rank == CAL_UNKNOWN || axis < facts->rank);
}

int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis)
{
    const struct cal_facts *facts = &s->facts[tensor];
    const struct cal_graph_tensor *source = &s->graph->tensors[facts->source];
    if (!has_axis(facts, axis) || source->rank == CAL_UNKNOWN)
        return CAL_UNKNOWN;
    return source->shape[source_axis(facts, axis)];
}

double cal_tensor_elements(const struct cal_solver *s, uint32_t tensor)
{
    double n = s->facts[tensor].rank == CAL_UNKNOWN ? NAN : 1;
    for (int axis = 0; axis < s->facts[tensor].rank; axis++) {
        int64_t size = cal_tensor_size(s, tensor, axis);
        n *= size == CAL_UNKNOWN ? NAN : (double)size;
    }
    return n;
}

int64_t cal_tensor_channels(struct cal_solver *s, uint32_t tensor, int axis)
{
    int64_t size = cal_tensor_size(s, tensor, axis);
    const struct cal_summary *slices =
        size == CAL_UNKNOWN ? cal_tensor_slices(s, tensor, cal_slicing_along(axis, 0, 0)) : NULL;
    return slices ? slices->slices->slicing.n_channels : size;
}

struct cal_slicing cal_source_slicing(const struct cal_facts *view, struct cal_slicing asked)
{
    if (!has_axis(view, asked.axis) || (asked.block_size && !has_axis(view, asked.block_axis)))
        return cal_slicing_along(CAL_UNKNOWN, 0, 0);
    asked.axis = source_axis(view, asked.axis);
    asked.block_axis = asked.block_size ? source_axis(view, asked.block_axis) : 0;
    return asked;
}

struct cal_axes cal_source_axes(const struct cal_facts *view, struct cal_axes axes)
{
    for (int i = 0; i < axes.n; i++)
        axes.items[i] = (uint8_t)source_axis(view, axes.items[i]);
    return axes;
}

/* How many of the summary's slices make one of the wanted ones; 0 if they do not line up. */
static size_t merge_factor(const struct cal_summary *summary, struct cal_slicing wanted)
{
    if (!summary || !summary->slices || summary->slices->slicing.axis != (uint32_t)wanted.axis)
        return 0;
    struct cal_slicing have = summary->slices->slicing;
    if (!wanted.block_size)
        return have.n_blocks;
    if (!have.block_size || have.block_axis != (uint32_t)wanted.block_axis ||
        wanted.block_size % have.block_size)
        return 0;
    size_t factor = (size_t)(wanted.block_size / have.block_size);
    return have.n_blocks % factor ? 0 : factor;
}

static int merge_slices(const struct cal_summary *from, struct cal_slicing wanted,
                        struct cal_summary *out)
{
    size_t factor = merge_factor(from, wanted);
    struct cal_slicing slicing = from->slices->slicing;
    slicing.n_blocks /= (uint32_t)factor;
    slicing.block_axis = (uint32_t)wanted.block_axis;
    slicing.block_size = (uint32_t)wanted.block_size;
    int rc = cal_slices_new(slicing, &out->slices, NULL);
    for (size_t i = 0; !rc && i < cal_slicing_count(slicing); i++) {
        struct cal_range range = CAL_RANGE_EMPTY;
        for (size_t k = 0; k < factor; k++)
            range = cal_range_hull(range, cal_summary_slice(from, i * factor + k));
        out->slices->min[i] = range.min;
        out->slices->max[i] = range.max;
    }
    out->count = from->count;
    out->whole = from->whole;
    return rc;
}

static int slice_values(const struct cal_graph_tensor *tensor, struct cal_slicing wanted,
                        struct cal_summary *out)
{
    struct cal_tensor values = {tensor->values, CAL_F32, tensor->rank, tensor->shape, NULL};
    struct cal_observe_options options = {.per_axis = true,
                                          .axis = wanted.axis,
                                          .block_axis = wanted.block_axis,
                                          .block_size = wanted.block_size};
    return cal_summary_add(out, &values, &options, NULL);
}

const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor,
                                            struct cal_slicing asked)
{
    const struct cal_facts *view = &s->facts[tensor];
    const struct cal_graph_tensor *source = &s->graph->tensors[view->source];
    struct cal_facts *facts = &s->facts[view->source];
    struct cal_slicing wanted = cal_source_slicing(view, asked);
    /* A range that is given for the whole tensor may lie in any channel. */
    if (wanted.axis == CAL_AXIS_NONE || view->origin == CAL_ORIGIN_OVERRIDE ||
        !(facts->origin == CAL_ORIGIN_OBSERVED ||
          (facts->origin == CAL_ORIGIN_GRAPH && facts->constant)))
        return NULL;
    size_t factor = merge_factor(facts->summary, wanted);
    if (!source->values && factor <= 1)
        return factor ? facts->summary : NULL;
    if (merge_factor(facts->sliced, wanted) == 1)
        return facts->sliced;
    if (facts->sliced)
        cal_summary_fini(facts->sliced);
    else if ((facts->sliced = CAL_NEW(&s->arena, struct cal_summary, 1)))
        cal_summary_init(facts->sliced);
    else
        return NULL;
    int rc = source->values ? slice_values(source, wanted, facts->sliced)
                            : merge_slices(facts->summary, wanted, facts->sliced);
    s->arena.failed |= rc == CAL_ENOMEM;
    return merge_factor(facts->sliced, wanted) == 1 ? facts->sliced : NULL;
}

const double *cal_channel_sums(struct cal_solver *s, uint32_t tensor, int axis, size_t *n)
{
    const struct cal_facts *view = &s->facts[tensor];
    const struct cal_graph_tensor *source = &s->graph->tensors[view->source];
    if (!source->n_values)
        return NULL;
    axis = cal_source_slicing(view, cal_slicing_along(axis, 0, 0)).axis;
    *n = axis == CAL_UNKNOWN ? 1 : (size_t)source->shape[axis];
    size_t stride = 1;
    for (int i = axis + 1; i < source->rank; i++)
        stride *= (size_t)source->shape[i];
    double *sums = CAL_NEW(&s->arena, double, *n);
    for (size_t i = 0; sums && i < source->n_values; i++)
        sums[i / stride % *n] += fabsf(source->values[i]);
    return sums;
}

CAL_WIDE static bool has_unseen(const struct cal_slices *slices, size_t n)
{
    int any = 0;
    for (size_t i = 0; i < n; i++)
        any |= slices->min[i] > slices->max[i];
    return any;
}

size_t cal_first_empty_slice(const struct cal_summary *summary)
{
    size_t n = cal_slicing_count(cal_summary_slicing(summary)), i = 0;
    bool any = has_unseen(summary->slices, n);
    while (any && i < n && !cal_range_is_empty(cal_summary_slice(summary, i)))
        i++;
    return any ? i : n;
}

struct cal_ranges cal_pair_ranges(struct cal_solver *s, uint32_t tensor, struct cal_slicing asked,
                                  size_t n)
{
    const struct cal_summary *slices = cal_tensor_slices(s, tensor, asked);
    if (slices && cal_slicing_count(slices->slices->slicing) != n)
        slices = NULL;
    bool blocks_first = slices && asked.block_size && asked.block_axis < asked.axis;
    /* The solver's own slices last only until the tensor is sliced otherwise. */
    if (slices && slices == s->facts[tensor].summary && !blocks_first &&
        cal_range_is_empty(slices->slices->unsliced))
        return (struct cal_ranges){slices->slices->min, slices->slices->max};
    float *min = CAL_NEW(&s->arena, float, n), *max = CAL_NEW(&s->arena, float, n);
    if (!min || !max)
        return (struct cal_ranges){0};
    struct cal_slicing slicing = slices ? slices->slices->slicing : (struct cal_slicing){0};
    for (size_t i = 0; i < n; i++) {
        struct cal_range range = slices ? cal_summary_slice(slices, i) : s->facts[tensor].range;
        size_t pair =
            blocks_first ? i % slicing.n_blocks * slicing.n_channels + i / slicing.n_blocks : i;
        min[pair] = range.min;
        max[pair] = range.max;
    }
    return (struct cal_ranges){min, max};
}

const float *cal_pair_peaks(struct cal_solver *s, uint32_t tensor, int axis,
                            struct cal_axes pair_axes, struct cal_ranges ranges, size_t n)
{
    const struct cal_facts *view = &s->facts[tensor], *facts = &s->facts[view->source];
    const struct cal_graph_tensor *source = &s->graph->tensors[view->source];
    axis = cal_source_slicing(view, cal_slicing_along(axis, 0, 0)).axis;
    pair_axes = cal_source_axes(view, pair_axes);
    struct cal_summary own;
    cal_summary_init(&own);
    if (source->values) {
        struct cal_tensor values = {source->values, CAL_F32, source->rank, source->shape, NULL};
        struct cal_observe_options options = {.per_axis = axis >= 0, .axis = CAL_MAX(axis, 0)};
        for (; options.n_pair_axes < pair_axes.n; options.n_pair_axes++)
            options.pair_axes[options.n_pair_axes] = pair_axes.items[options.n_pair_axes];
        s->arena.failed |= cal_summary_add(&own, &values, &options, NULL) == CAL_ENOMEM;
    }
    const struct cal_summary *summary = source->values ? &own : facts->summary;
    bool known = summary && summary->pairs && view->origin != CAL_ORIGIN_OVERRIDE &&
                 facts->origin != CAL_ORIGIN_OVERRIDE;
    float *peaks = known ? CAL_NEW(&s->arena, float, n) : NULL;
    struct cal_slicing seen = peaks ? summary->pairs->slicing : (struct cal_slicing){0};
    bool aligned = seen.axis == (uint32_t)axis && seen.n_channels == n;
    /* A summary has the pairs of one order, which is that of the weight's first reader. */
    bool same = source->values || memcmp(&facts->pair_axes, &pair_axes, sizeof pair_axes) == 0;
    float greatest = 0;
    for (size_t i = 0; !aligned && i < seen.n_channels; i++)
        greatest = fmaxf(greatest, (float)cal_summary_pair_peak(summary, i));
    for (size_t i = 0; peaks && i < n; i++)
        peaks[i] = fminf(!same     ? INFINITY
                         : aligned ? (float)cal_summary_pair_peak(summary, i)
                                   : greatest,
                         2 * fmaxf(-ranges.min[i], ranges.max[i]));
    cal_summary_fini(&own);
    return peaks;
}
