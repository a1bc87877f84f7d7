/* naive_summary.h: a summary computed one element at a time, and seeded awkward values.
 * Free of cmocka, since the NEON tester is built without it. */
#ifndef CAL_TESTS_NAIVE_SUMMARY_H
#define CAL_TESTS_NAIVE_SUMMARY_H

#include <float.h>
#include <stdlib.h>

#include "solver/kernels/kernels.h"
#include "solver/stats/histogram.h"
#include "solver/stats/shard.h"
#include "solver/stats/summary.h"

static inline uint32_t random_below(uint64_t *seed, uint64_t n)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed >> 32) * n >> 32);
}

enum flavour { ORDINARY, RECTIFIED, SPRINKLED, ANY_BITS, DENORMAL, ZEROS, SIGNS, N_FLAVOURS };

/* The bits of one value, for a format with these many bits of exponent and mantissa. */
static inline uint64_t random_bits(uint64_t *seed, enum flavour flavour, int exponent_bits,
                                   int mantissa_bits)
{
    uint64_t top = (1U << exponent_bits) - 1, exponent = top / 2 - random_below(seed, 6);
    uint64_t sign = random_below(seed, 2), mantissa = random_below(seed, 1ULL << 32);
    mantissa = (mantissa << 32 | random_below(seed, 1ULL << 32)) >> (64 - mantissa_bits);
    if (flavour == SPRINKLED && random_below(seed, 30) == 0) {
        exponent = top - random_below(seed, 2);
        mantissa = random_below(seed, 2);
    } else if (flavour == ANY_BITS) {
        exponent = random_below(seed, top + 1);
    } else if (flavour == DENORMAL) { /* for a double, once it is a float */
        exponent = mantissa_bits == 52 ? top / 2 - 127 - random_below(seed, 30) : 0;
    } else if (flavour == ZEROS || (flavour == RECTIFIED && sign)) {
        exponent = mantissa = 0;
    } else if (flavour == SIGNS) {
        exponent = top / 2;
        mantissa = 0;
    }
    return (sign << exponent_bits | exponent) << mantissa_bits | mantissa;
}

static inline void random_fill(uint64_t *seed, enum flavour flavour, enum cal_dtype dtype,
                               void *data, size_t n)
{
    static const int exponents[] = {[CAL_F32] = 8, [CAL_F16] = 5, [CAL_BF16] = 8, [CAL_F64] = 11};
    size_t size = cal_dtype_size(dtype);
    for (size_t i = 0; i < n; i++) {
        uint64_t bits =
            random_bits(seed, flavour, exponents[dtype], 8 * (int)size - 1 - exponents[dtype]);
        memcpy((char *)data + i * size, &bits, size);
    }
}

static inline float naive_element(const struct cal_tensor *tensor, int64_t at)
{
    size_t size = cal_dtype_size(tensor->dtype);
    union {
        uint64_t bits;
        double f64;
        float f32;
    } x = {0};
    memcpy(&x, (const char *)tensor->data + at * (int64_t)size, size);
    if (tensor->dtype == CAL_F64)
        return (float)(isfinite(x.f64) ? fmax(fmin(x.f64, FLT_MAX), -FLT_MAX) : x.f64);
    if (tensor->dtype == CAL_BF16)
        x.bits <<= 16;
    if (tensor->dtype != CAL_F16)
        return x.f32;
    int exponent = (int)(x.bits >> 10 & 31), mantissa = (int)(x.bits & 1023);
    float sign = x.bits >> 15 ? -1.0F : 1.0F;
    if (exponent == 31)
        return mantissa ? NAN : sign * INFINITY;
    return sign * (exponent ? ldexpf((float)(1024 + mantissa), exponent - 25)
                            : ldexpf((float)mantissa, -24));
}

static inline void naive_count(struct cal_histogram *histogram, float x)
{
    if (x == 0) {
        histogram->zeros++;
        return;
    }
    struct cal_bins *bins = x > 0 ? &histogram->positive : &histogram->negative;
    uint32_t bin = (uint32_t)cal_float_order(fabsf(x)) >> CAL_BIN_SHIFT;
    if (!bins->counts)
        *bins = (struct cal_bins){bin, 1, calloc(CAL_BINS_A_SIDE, sizeof *bins->counts)};
    if (!bins->counts)
        abort();
    uint32_t end = bins->first + bins->n > bin ? bins->first + bins->n : bin + 1;
    bins->first = bin < bins->first ? bin : bins->first;
    bins->n = end - bins->first;
    bins->counts[bin]++;
}

/* `naive_count` keeps bin 0 first; a histogram keeps the first in use there. */
static inline void naive_close(struct cal_bins *bins)
{
    if (bins->counts)
        memmove(bins->counts, bins->counts + bins->first, bins->n * sizeof *bins->counts);
}

static inline void naive_add(struct cal_summary *summary, float x, size_t slice)
{
    summary->nan += isnan(x) != 0;
    summary->pos_inf += x == INFINITY;
    summary->neg_inf += x == -INFINITY;
    if (!isfinite(x))
        return;
    x = x == 0 ? 0 : x;
    summary->count++;
    summary->range = (struct cal_range){fminf(summary->range.min, x), fmaxf(summary->range.max, x)};
    if (summary->histogram)
        naive_count(summary->histogram, x);
    if (summary->slices) {
        summary->slices->min[slice] = fminf(summary->slices->min[slice], x);
        summary->slices->max[slice] = fmaxf(summary->slices->max[slice], x);
    }
}

static inline struct cal_slices *naive_slices(const int64_t *shape,
                                              const struct cal_observe_options *options)
{
    struct cal_slicing slicing = {(uint32_t)shape[options->axis], (uint32_t)options->axis, 1, 0, 0};
    if (options->block_size) {
        slicing.block_axis = (uint32_t)options->block_axis;
        slicing.block_size = (uint32_t)options->block_size;
        slicing.n_blocks =
            (uint32_t)ceil((double)shape[options->block_axis] / (double)options->block_size);
    }
    struct cal_slices *slices = NULL;
    if (cal_slicing_count(slicing) && cal_slices_new(slicing, &slices, NULL))
        abort();
    return slices;
}

/* The tensor needs strides, and the options axes that are not negative. */
static inline struct cal_summary naive_summary(const struct cal_tensor *tensor,
                                               const struct cal_observe_options *options)
{
    const int64_t *whole = options->whole_shape;
    struct cal_summary summary = {.range = CAL_RANGE_EMPTY, .batches = 1, .whole = whole != NULL};
    struct cal_shard shard;
    if (cal_shard_find(tensor, options, &shard, NULL))
        abort();
    summary.uneven = shard.uneven; /* a hash of the shard's place, in which no value has a part */
    summary.histogram = options->histogram ? cal_histogram_new() : NULL;
    if (options->per_axis)
        summary.slices = naive_slices(whole ? whole : tensor->shape, options);
    int64_t n = 1, n_blocks = cal_summary_slicing(&summary).n_blocks;
    for (int d = 0; d < tensor->rank; d++) {
        n *= tensor->shape[d];
        summary.whole *= whole ? (uint64_t)whole[d] : 0;
    }
    for (int64_t i = 0; i < n; i++) {
        int64_t rest = i, at = 0, slice = 0;
        for (int d = 0; d < tensor->rank; rest /= tensor->shape[d++]) {
            int64_t index = rest % tensor->shape[d];
            at += index * tensor->strides[d];
            index += whole ? options->offset[d] : 0;
            slice += d == options->axis ? index * n_blocks : 0;
            if (options->block_size && d == options->block_axis)
                slice += index / options->block_size;
        }
        naive_add(&summary, naive_element(tensor, at), (size_t)slice);
    }
    if (summary.histogram) {
        naive_close(&summary.histogram->positive);
        naive_close(&summary.histogram->negative);
    }
    return summary;
}

static inline bool same_bytes(const void *a, const void *b, size_t size)
{
    return size == 0 || (a && b && memcmp(a, b, size) == 0);
}

static inline bool same_bins(struct cal_bins a, struct cal_bins b)
{
    return a.first == b.first && a.n == b.n && !a.counts == !b.counts &&
           same_bytes(a.counts, b.counts, a.n * sizeof *a.counts);
}

static inline bool same_sums(struct cal_sums a, struct cal_sums b, size_t size)
{
    return same_bytes(a.place, b.place, size) && same_bytes(a.high, b.high, size) &&
           same_bytes(a.low, b.low, size);
}

static inline bool same_slices(const struct cal_slices *a, const struct cal_slices *b)
{
    if (!a || !b)
        return a == b;
    size_t n = cal_slicing_count(a->slicing);
    size_t size = a->min ? n * sizeof(float) : 0, wide = a->count ? n * sizeof(uint64_t) : 0;
    return same_bytes(&a->slicing, &b->slicing, sizeof a->slicing) &&
           same_bytes(&a->unsliced, &b->unsliced, sizeof a->unsliced) &&
           same_bytes(a->min, b->min, size) && same_bytes(a->max, b->max, size) &&
           same_bytes(a->count, b->count, wide) && same_sums(a->sum, b->sum, wide) &&
           same_sums(a->square, b->square, wide);
}

static inline bool same_histogram(const struct cal_histogram *a, const struct cal_histogram *b)
{
    if (!a || !b)
        return a == b;
    return a->zeros == b->zeros && same_bytes(&a->unbinned, &b->unbinned, sizeof a->unbinned) &&
           same_bins(a->positive, b->positive) && same_bins(a->negative, b->negative);
}

/* Bit for bit, so that -0 differs from 0. */
static inline bool same_summary(const struct cal_summary *a, const struct cal_summary *b)
{
    bool same = same_bytes(a, b, offsetof(struct cal_summary, slices)) &&
                same_histogram(a->histogram, b->histogram);
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        same &= same_slices(cal_summary_get(a, kind), cal_summary_get(b, kind));
    return same;
}

#endif
