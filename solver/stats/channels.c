#include "solver/stats/channels.h"

#include <stdlib.h>

#include "solver/base/error.h"

/* Far above any real gain, and far enough below FLT_MAX for a solver to multiply it. */
#define HUGE_GAIN 1e30

static const struct cal_slicing one_channel = {
    .n_channels = 1, .axis = CAL_AXIS_NONE, .n_blocks = 1};

/* Makes the slices of a tensor, and scans it into their ranges and into `powers`, which lie in one
 * block for `free`. Ranges that the slices do not hold go after them. */
static int find_powers(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                       const struct cal_site *site, unsigned holds, struct cal_slices **out,
                       struct cal_powers *powers, struct cal_error *err)
{
    int rc =
        cal_slices_make(site->slicing.n_channels ? site->slicing : one_channel, holds, out, err);
    if (rc)
        return rc;
    size_t n = (*out)->slicing.n_channels;
    double *block = calloc(n, 3 * sizeof(double) + ((*out)->min ? 0 : 2 * sizeof(float)));
    if (!block)
        return CAL_FAIL_NOMEM(err);
    *powers = (struct cal_powers){block, block + n, block + 2 * n};
    struct cal_scan scan = {.kernels = kernels, .arrays = {(*out)->min, (*out)->max, *powers}};
    if (!scan.arrays.min) {
        scan.arrays.min = (void *)(block + 3 * n);
        scan.arrays.max = scan.arrays.min + n;
    }
    cal_scan_tensor(&scan, tensor, site);
    uint64_t repeats = cal_traversal_repeats(tensor, site);
    for (size_t i = 0; repeats > 1 && i < 2 * n; i++)
        block[i] *= (double)repeats;
    return 0;
}

int cal_moments_find(const struct cal_kernels *kernels, const struct cal_tensor *tensor,
                     const struct cal_observe_options *options, struct cal_slices **out,
                     struct cal_error *err)
{
    const struct cal_observe_options along = {.per_axis = true,
                                              .axis = options->moments_axis,
                                              .whole_shape = options->whole_shape,
                                              .offset = options->offset};
    struct cal_site site;
    struct cal_powers powers;
    int rc = cal_site_find(tensor, &along, &site, err);
    if (rc || !site.slicing.n_channels ||
        (rc = find_powers(kernels, tensor, &site, CAL_HOLDS_RANGES | CAL_HOLDS_SUMS, out, &powers,
                          err)))
        return rc ? CAL_FAIL_AT(err, rc, "moments") : 0;
    struct cal_slices *moments = *out;
    size_t n_here = (size_t)tensor->shape[site.slicing.axis];
    uint64_t each = n_here ? site.n / n_here : 0, repeats = cal_traversal_repeats(tensor, &site);
    for (size_t i = site.first_channel; i < site.first_channel + n_here; i++)
        moments->count[i] = each - (uint64_t)(int64_t)powers.skipped[i] * repeats;
    cal_sums_add(moments->sum, powers.sum, site.slicing.n_channels);
    cal_sums_add(moments->square, powers.square, site.slicing.n_channels);
    free(powers.sum);
    return 0;
}

int cal_gain_find(const struct cal_kernels *kernels, const struct cal_tensor *gradient,
                  bool has_axis, int axis, struct cal_slices **out, struct cal_error *err)
{
    const struct cal_observe_options along = {.per_axis = has_axis, .axis = axis};
    struct cal_site site;
    struct cal_powers powers;
    int rc = cal_site_find(gradient, &along, &site, err);
    if (rc || (has_axis && !site.slicing.n_channels) ||
        (rc = find_powers(kernels, gradient, &site, CAL_HOLDS_SUMS, out, &powers, err)))
        return rc ? CAL_FAIL_AT(err, rc, "gain") : 0;
    struct cal_slices *gain = *out;
    size_t n = gain->slicing.n_channels;
    for (size_t i = 0; i < n; i++) {
        double unknown = powers.skipped[i] > 0 ? HUGE_GAIN : 0;
        gain->count[i] = 1;
        powers.sum[i] = powers.sum[i] * powers.sum[i] + unknown;
        powers.square[i] += unknown;
    }
    cal_sums_add(gain->sum, powers.sum, n);
    cal_sums_add(gain->square, powers.square, n);
    free(powers.sum);
    return 0;
}

/* A tensor with strides, and those of its pair axes that have more than one index. */
struct pairing {
    struct cal_scan scan;
    struct cal_tensor tensor;
    struct cal_site site;
    int64_t shape[CAL_MAX_RANK], strides[CAL_MAX_RANK];
    int n_axes;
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
    uint64_t taken = p->site.slicing.n_channels ? UINT64_C(1) << p->site.slicing.axis : 0;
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
    cal_scan_tensor(&p->scan, &p->tensor, &p->site);
}

static void scan_all_pairs(struct pairing *p)
{
    const char *data = p->tensor.data;
    uint32_t last = p->axes[p->n_axes - 1];
    int64_t length = p->shape[last], stride = p->strides[last], n_runs = 1,
            sizes[CAL_MAX_PAIR_AXES];
    p->strides[last] *= length > 2 ? 2 : 1;
    /* After a run of odd length a pair lies across two, so such runs are taken one by one. */
    int n_outer = length % 2 ? p->n_axes - 1 : 0;
    for (int i = 0; i < n_outer; i++) {
        n_runs *= sizes[i] = p->shape[p->axes[i]];
        p->shape[p->axes[i]] = 1;
    }
    for (int64_t run = 0, left_over = 0; run < n_runs; run++) {
        int64_t start = 0, index = run;
        for (int i = n_outer - 1; i >= 0; index /= sizes[i--])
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
    int rc = cal_site_find(tensor, &along, &p.site, err);
    if (rc)
        return rc;
    int64_t dense = p.site.n > 0; /* an empty tensor's sizes may overflow */
    for (int axis = tensor->rank - 1; axis >= 0; dense *= tensor->shape[axis--]) {
        p.shape[axis] = tensor->shape[axis];
        p.strides[axis] = tensor->strides ? tensor->strides[axis] : dense;
    }
    if ((rc = find_pair_axes(&p, options, err)) || (along.per_axis && !p.site.slicing.n_channels) ||
        (rc = cal_slices_new(along.per_axis ? p.site.slicing : one_channel, out, err)))
        return rc;
    p.scan = (struct cal_scan){
        .kernels = kernels, .arrays = {.min = (*out)->min, .max = (*out)->max}, .of_pairs = true};
    if (p.site.n && p.n_axes)
        scan_all_pairs(&p);
    return 0;
}
