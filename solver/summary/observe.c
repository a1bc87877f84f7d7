#include <float.h>
#include <stdlib.h>

#include "solver/base/error.h"
#include "solver/summary/histogram.h"
#include "solver/summary/placement.h"
#include "solver/summary/slices.h"

static float element(const struct cal_tensor *tensor, int64_t at)
{
    if (tensor->dtype == CAL_F32)
        return ((const float *)tensor->data)[at];
    if (tensor->dtype == CAL_F64) {
        double x = ((const double *)tensor->data)[at];
        return (float)(isfinite(x) ? fmax(fmin(x, FLT_MAX), -FLT_MAX) : x);
    }
    uint32_t half = ((const uint16_t *)tensor->data)[at], bits = half << 16;
    float x;
    memcpy(&x, &bits, sizeof x);
    if (tensor->dtype == CAL_BF16)
        return x;
    int exponent = (int)(half >> 10 & 31), mantissa = (int)(half & 1023);
    if (exponent == 31)
        return mantissa ? NAN : copysignf(INFINITY, x);
    return copysignf(exponent ? ldexpf((float)(mantissa + 1024), exponent - 25)
                              : ldexpf((float)mantissa, -24),
                     x);
}

static struct cal_bins trim(uint64_t *counts)
{
    uint32_t first = 0, end = CAL_BINS_A_SIDE;
    while (first < end && !counts[first])
        first++;
    while (first < end && !counts[end - 1])
        end--;
    return (struct cal_bins){first, end - first, counts + first};
}

int cal_summary_add(struct cal_summary *summary, const struct cal_tensor *tensor,
                    const struct cal_observe_options *options, struct cal_error *err)
{
    static const struct cal_observe_options defaults = {.histogram = true};
    options = options ? options : &defaults;
    struct cal_placement place;
    struct cal_summary seen = {.range = CAL_RANGE_EMPTY, .batches = 1};
    struct cal_histogram histogram = {.unbinned = CAL_RANGE_EMPTY};
    int code = cal_placement_find(tensor, options, &place, err);
    if (!code && place.slicing.n_channels)
        code = cal_slices_new(place.slicing, &seen.slices, err);
    if (code)
        return code;
    uint64_t *counts = calloc(1 << 14, sizeof *counts);
    for (uint64_t i = 0; counts && i < place.n; i++) {
        int64_t index[CAL_MAX_RANK] = {0}, rest = (int64_t)i, at = tensor->strides ? 0 : rest;
        for (int d = tensor->rank - 1; d >= 0; rest /= tensor->shape[d--]) {
            index[d] = rest % tensor->shape[d];
            at += tensor->strides ? index[d] * tensor->strides[d] : 0;
        }
        float x = element(tensor, at) + 0.0F;
        seen.nan += isnan(x) != 0;
        seen.pos_inf += x == INFINITY;
        seen.neg_inf += x == -INFINITY;
        if (!isfinite(x))
            continue;
        seen.count++;
        seen.range = cal_range_hull(seen.range, (struct cal_range){x, x});
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        ++*(bits ? &counts[bits >> CAL_BIN_SHIFT] : &histogram.zeros);
        if (!seen.slices)
            continue;
        struct cal_slicing s = place.slicing;
        size_t slice = (place.first_channel + (size_t)index[s.axis]) * s.n_blocks;
        if (s.block_size)
            slice += (place.block_offset + (size_t)index[s.block_axis]) / s.block_size;
        seen.slices->min[slice] = fminf(seen.slices->min[slice], x);
        seen.slices->max[slice] = fmaxf(seen.slices->max[slice], x);
    }
    if (counts && options->histogram) {
        histogram.positive = trim(counts);
        histogram.negative = trim(counts + (1 << 13));
        seen.histogram = &histogram;
    }
    seen.whole = place.whole;
    code = counts ? cal_summary_merge(summary, &seen, err) : CAL_FAIL_NOMEM(err);
    free(counts);
    cal_slices_free(seen.slices);
    return code;
}
