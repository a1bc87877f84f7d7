#include "solver/stats/channels.h"

#include <stdlib.h>

#include "solver/base/error.h"

/* Far above any real gain, and far enough below FLT_MAX for a solver to multiply it. */
#define HUGE_GAIN 1e30

static const struct cal_slicing one_channel = {
    .n_channels = 1, .axis = CAL_AXIS_NONE, .n_blocks = 1};

CAL_WIDE static void clear(struct cal_scan_arrays arrays, size_t n)
{
    memset(arrays.powers.sum, 0, 3 * n * sizeof(double));
    for (size_t i = 0; arrays.min && i < n; i++) {
        arrays.min[i] = INFINITY;
        arrays.max[i] = -INFINITY;
    }
}

static int find_channels(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                         const struct cal_observe_options *along, bool ranged,
                         struct cal_channels *out, struct cal_error *err)
{
    *out = (struct cal_channels){0};
    int rc = cal_shard_find(tensor, along, &out->shard, err);
    out->slicing = along->per_axis ? out->shard.slicing : one_channel;
    if (rc || !out->slicing.n_channels)
        return rc;
    if (out->slicing.n_channels > CAL_MAX_SUMMED_SLICES)
        return CAL_FAIL(err, CAL_ELIMIT, "%u channels are too many; the limit is %d",
                        out->slicing.n_channels, CAL_MAX_SUMMED_SLICES);
    /* Each array starts on a cache line, for the kernels' sake. */
    size_t n =
        (out->slicing.n_channels + CAL_MAX_LANES - 1) / CAL_MAX_LANES * (size_t)CAL_MAX_LANES;
    if (!(out->block = malloc(n * (3 * sizeof(double) + 2 * sizeof(float)) + CAL_CACHE_LINE)))
        return CAL_FAIL_NOMEM(err);
    double *sums = (void *)(out->block + -(uintptr_t)out->block % CAL_CACHE_LINE);
    float *ends = (void *)(sums + 3 * n);
    out->arrays =
        (struct cal_scan_arrays){ranged ? ends : NULL, ends + n, {sums, sums + n, sums + 2 * n}};
    clear(out->arrays, n);
    struct cal_scan scan;
    cal_scan_init(&scan, kernels, out->arrays);
    cal_scan_tensor(&scan, tensor, &out->shard);
    out->repeats = cal_traversal_repeats(tensor, &out->shard);
    for (size_t i = 0; out->repeats > 1 && i < 2 * n; i++)
        sums[i] *= (double)out->repeats;
    return 0;
}

CAL_WIDE static void find_totals(struct cal_channels *found)
{
    const struct cal_scan_arrays arrays = found->arrays;
    float least = INFINITY, greatest = -INFINITY;
    double skipped = 0;
    size_t n = found->slicing.n_channels;
#pragma omp simd reduction(min : least) reduction(max : greatest) reduction(+ : skipped)
    for (size_t i = 0; i < n; i++) {
        least = CAL_MIN(least, arrays.min[i]);
        greatest = CAL_MAX(greatest, arrays.max[i]);
        skipped += arrays.powers.skipped[i];
    }
    found->hull = (struct cal_range){least, greatest};
    found->all_finite = found->shard.n && skipped == 0;
}

int cal_moments_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                     const struct cal_observe_options *options, struct cal_channels *out,
                     struct cal_error *err)
{
    const struct cal_observe_options along = {.per_axis = true,
                                              .axis = options->moments_axis,
                                              .whole_shape = options->whole_shape,
                                              .offset = options->offset};
    int rc = find_channels(kernels, tensor, &along, true, out, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "moments");
    out->n_here = (size_t)tensor->shape[out->slicing.axis];
    find_totals(out);
    return 0;
}

int cal_gain_find(const struct cal_kernels *kernels, const struct cal_tensor *gradient,
                  bool has_axis, int axis, struct cal_channels *out, struct cal_error *err)
{
    const struct cal_observe_options along = {.per_axis = has_axis, .axis = axis};
    int rc = find_channels(kernels, gradient, &along, false, out, err);
    return rc ? CAL_FAIL_AT(err, rc, "gain") : 0;
}

CAL_WIDE static void count_each(uint64_t *counts, size_t n, uint64_t more)
{
    for (size_t i = 0; i < n; i++)
        counts[i] = cal_count_sum(counts[i], more);
}

void cal_moments_add(struct cal_slices *moments, const struct cal_channels *found)
{
    size_t first = found->shard.first_channel, n = found->slicing.n_channels;
    const struct cal_powers powers = found->arrays.powers;
    uint64_t each = found->n_here ? found->shard.n / found->n_here : 0;
    if (found->all_finite)
        count_each(moments->count + first, found->n_here, each);
    for (size_t i = first; !found->all_finite && i < first + found->n_here; i++)
        moments->count[i] =
            cal_count_sum(moments->count[i], each - (uint64_t)powers.skipped[i] * found->repeats);
    cal_slices_widen(moments, found->arrays.min, found->arrays.max);
    cal_sums_add(moments->sum, powers.sum, n);
    cal_sums_add(moments->square, powers.square, n);
}

CAL_WIDE static void square_sums(struct cal_powers powers, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        double offset = powers.sum[i] * powers.sum[i], noise = powers.square[i];
        powers.sum[i] = noise < INFINITY ? offset : HUGE_GAIN;
        powers.square[i] = noise < INFINITY ? noise : HUGE_GAIN;
    }
}

void cal_gain_add(struct cal_slices *gain, const struct cal_channels *found)
{
    size_t n = found->slicing.n_channels;
    square_sums(found->arrays.powers, n);
    count_each(gain->count, n, 1);
    cal_sums_add(gain->sum, found->arrays.powers.sum, n);
    cal_sums_add(gain->square, found->arrays.powers.square, n);
}

/* A tensor with strides, and those of its pair axes that have more than one index. */
struct pairing {
    struct cal_scan scan;
    struct cal_tensor tensor;
    struct cal_shard shard;
    int64_t shape[CAL_MAX_RANK], strides[CAL_MAX_RANK];
    size_t n_axes;
    uint32_t axes[CAL_MAX_PAIR_AXES];
};

static int find_pair_axes(struct pairing *p, const struct cal_observe_options *options,
                          struct cal_error *err)
{
    if (options->n_pair_axes < 0 || options->n_pair_axes > CAL_MAX_PAIR_AXES)
        return CAL_FAIL(err, CAL_EINVALID, "there are %d pair axes; give at most %d",
                        options->n_pair_axes, CAL_MAX_PAIR_AXES);
    if (options->whole_shape)
        return CAL_FAIL(err, CAL_EINVALID,
                        "a pair may lie across two shards; observe the whole tensor for pairs");
    uint64_t taken = p->shard.slicing.n_channels ? UINT64_C(1) << p->shard.slicing.axis : 0;
    for (int i = 0; i < options->n_pair_axes; i++) {
        uint32_t axis = 0;
        int rc = cal_axis_find("pair axis", options->pair_axes[i], p->tensor.rank, &axis, err);
        if (rc)
            return rc;
        if (taken >> axis & 1)
            return CAL_FAIL(err, CAL_EINVALID,
                            "pair axis %d is given twice, or is the axis of the channels",
                            options->pair_axes[i]);
        taken |= UINT64_C(1) << axis;
        if (p->shape[axis] > 1)
            p->axes[p->n_axes++] = axis;
    }
    return 0;
}

/* Scans `n` pairs along the last pair axis. The first is of the elements at `a` and at `b`. */
static void scan_pairs(struct pairing *p, const char *data, int64_t a, int64_t b, int64_t n)
{
    int64_t size = (int64_t)cal_dtype_size(p->tensor.dtype);
    p->tensor.data = data + a * size;
    p->scan.partner = (b - a) * size;
    p->shape[p->axes[p->n_axes - 1]] = n;
    cal_scan_tensor(&p->scan, &p->tensor, &p->shard);
}

static void scan_all_pairs(struct pairing *p)
{
    const char *data = p->tensor.data;
    uint32_t last = p->axes[p->n_axes - 1];
    int64_t length = p->shape[last], stride = p->strides[last], n_runs = 1,
            sizes[CAL_MAX_PAIR_AXES] = {0};
    p->strides[last] *= length > 2 ? 2 : 1;
    /* After a run of odd length a pair lies across two, so such runs are taken one by one. */
    size_t n_outer = length % 2 ? p->n_axes - 1 : 0;
    for (size_t i = 0; i < n_outer; i++) {
        n_runs *= sizes[i] = p->shape[p->axes[i]];
        p->shape[p->axes[i]] = 1;
    }
    for (int64_t run = 0, left_over = 0; run < n_runs; run++) {
        int64_t start = 0, index = run;
        for (size_t i = n_outer; i-- > 0; index /= sizes[i])
            start += index % sizes[i] * p->strides[p->axes[i]];
        if (run % 2)
            scan_pairs(p, data, left_over, start, 1);
        left_over = start + (length - 1) * stride;
        start += run % 2 * stride;
        scan_pairs(p, data, start, start + stride, length / 2);
    }
}

int cal_pairs_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                   const struct cal_observe_options *options, struct cal_slices **out,
                   struct cal_error *err)
{
    const struct cal_observe_options along = {.per_axis = options->per_axis, .axis = options->axis};
    struct pairing p = {.tensor = {tensor->data, tensor->dtype, tensor->rank, p.shape, p.strides}};
    int rc = cal_shard_find(tensor, &along, &p.shard, err);
    if (rc)
        return rc;
    int64_t dense = p.shard.n > 0; /* an empty tensor's sizes may overflow */
    for (int axis = tensor->rank - 1; axis >= 0; dense *= tensor->shape[axis--]) {
        p.shape[axis] = tensor->shape[axis];
        p.strides[axis] = tensor->strides ? tensor->strides[axis] : dense;
    }
    if ((rc = find_pair_axes(&p, options, err)) ||
        (along.per_axis && !p.shard.slicing.n_channels) ||
        (rc = cal_slices_new(along.per_axis ? p.shard.slicing : one_channel, out, err)))
        return rc;
    cal_scan_init(&p.scan, kernels,
                  (struct cal_scan_arrays){.min = (*out)->min, .max = (*out)->max});
    p.scan.of_pairs = true;
    if (p.shard.n && p.n_axes)
        scan_all_pairs(&p);
    return 0;
}
