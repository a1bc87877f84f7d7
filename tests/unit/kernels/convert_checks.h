/* convert_checks.h: quantizing and dequantizing in every variant, beside one element at a time.
 * Free of cmocka, since the NEON tester is built without it. */
#ifndef CAL_TESTS_CONVERT_CHECKS_H
#define CAL_TESTS_CONVERT_CHECKS_H

#include <math.h>

#include "solver/types/element.h"
#include "solver/types/floats.h"
#include "solver/types/values.h"
#include "tests/unit/kernels/kernel_checks.h"

enum { TRIAL_RANK = 4, TRIAL_ELEMENTS = 1 << 16 };

/* A type, and a view of `span` elements that fits it. */
struct trial {
    uint64_t seed;
    struct cal_type type;
    int rank;
    int64_t shape[TRIAL_RANK], strides[TRIAL_RANK], pair_shape[TRIAL_RANK];
    struct cal_block blocks[TRIAL_RANK];
    size_t n, first, span;
    double scales[TRIAL_ELEMENTS];
    int64_t zero_points[TRIAL_ELEMENTS];
};

static inline int64_t random_in(uint64_t *seed, int64_t min, int64_t max)
{
    return min + random_below(seed, (uint64_t)(max - min) + 1);
}

/* A large view may fill several slabs, and squares of the widest transposition. */
static inline void draw_view(struct trial *t, bool large)
{
    t->rank = (int)random_in(&t->seed, 0, TRIAL_RANK);
    int turn = random_below(&t->seed, large ? 1 : 3) ? 0 : (int)random_in(&t->seed, 0, TRIAL_RANK);
    const int64_t longest[][TRIAL_RANK + 1] = {{1, 300, 64, 16, 8}, {1, 20000, 256, 40, 16}};
    t->n = t->span = 1;
    t->first = 0;
    for (int i = t->rank - 1; i >= 0; i--) {
        int d = (i + turn) % t->rank;
        t->shape[d] = random_in(&t->seed, 1, longest[large][t->rank]);
        int64_t gaps[] = {0, -1, 2, 3, 4, 5, 1}, choice = random_in(&t->seed, 0, 23);
        t->strides[d] = (int64_t)t->span * gaps[choice < 6 ? choice : 6];
        size_t reach = (size_t)((t->shape[d] - 1) * labs(t->strides[d]));
        t->first += t->strides[d] < 0 ? reach : 0;
        t->span += reach;
        t->n *= (size_t)t->shape[d];
    }
}

static inline void draw_slicing(struct trial *t)
{
    struct cal_type *type = &t->type;
    type->kind = CAL_TYPE_PER_LAYER + (t->rank ? random_below(&t->seed, 3) : 0);
    type->axis = type->kind == CAL_TYPE_PER_AXIS ? (int)random_in(&t->seed, 0, t->rank - 1) : 0;
    type->rank = type->kind == CAL_TYPE_SUB_CHANNEL ? t->rank : 0;
    for (int d = 0; d < t->rank; d++) {
        int64_t block = type->kind == CAL_TYPE_PER_AXIS && d == type->axis ? 1 : t->shape[d];
        if (type->rank && random_below(&t->seed, 4)) {
            for (block = random_in(&t->seed, 1, t->shape[d]); t->shape[d] % block;)
                block--;
            t->blocks[type->n_blocks++] = (struct cal_block){d, block};
        }
        t->pair_shape[d] = t->shape[d] / block;
        type->n *= (size_t)t->pair_shape[d];
    }
}

static inline void draw_type(struct trial *t, enum cal_dtype dtype)
{
    static const int widths[] = {8, 8, 8, 16, 16, 4, 1, 2, 7, 11, 12, 24, 32};
    uint64_t *seed = &t->seed;
    struct cal_storage full = cal_storage_of(widths[random_below(seed, 13)], random_below(seed, 2));
    t->type = (struct cal_type){.expressed = cal_float_of(dtype),
                                .storage = full,
                                .n = 1,
                                .scales = t->scales,
                                .zero_points = t->zero_points,
                                .shape = t->pair_shape,
                                .blocks = t->blocks};
    if (random_below(seed, 2))
        t->type.expressed =
            random_below(seed, 3) ? cal_float_of(random_below(seed, 4)) : CAL_FLOAT_F32;
    if (random_below(seed, 3) == 0) {
        t->type.storage.min = random_in(seed, full.min, full.max - 1);
        t->type.storage.max = random_in(seed, t->type.storage.min + 1, full.max);
    }
    draw_slicing(t);
    const struct cal_float_format *format = cal_float_format(t->type.expressed);
    bool stray = t->type.kind != CAL_TYPE_SUB_CHANNEL && random_below(seed, 20) == 0;
    for (size_t i = 0; i < t->type.n; i++) {
        double scales[] = {format->least, format->greatest, 0.125, random_in(seed, 1, 9999) * 1e-4};
        uint32_t choice = random_below(seed, 12);
        t->scales[i] = scales[choice < 3 ? choice : 3];
        t->zero_points[i] = random_in(seed, full.min, full.max) * (stray ? 1000 : 1);
    }
}

/* Where element `i` lies in the span, and which pair serves it. */
static inline size_t locate(const struct trial *t, size_t i, size_t *pair)
{
    int64_t at = (int64_t)t->first, step = 1, rest = (int64_t)i;
    *pair = 0;
    for (int d = t->rank - 1; d >= 0; step *= t->pair_shape[d], rest /= t->shape[d--]) {
        at += rest % t->shape[d] * t->strides[d];
        *pair += (size_t)(rest % t->shape[d] / (t->shape[d] / t->pair_shape[d]) * step);
    }
    return (size_t)at;
}

/* Some values lie on or just beside a tie, or an integer, where truncating turns: half of them, or
 * so few that each is alone in its vector. */
static inline void draw_reals(struct trial *t, enum cal_dtype dtype, void *reals)
{
    random_fill(&t->seed, random_below(&t->seed, N_FLAVOURS), dtype, reals, t->span);
    /* Rounding to bf16 would carry the bits of these NaNs into the sign. */
    static const uint32_t nans[] = {0x7FBFFFFF, 0x7FFFFFFF, 0xFFFFFFFF};
    if (dtype == CAL_F32)
        cal_integer_store(4, reals, random_below(&t->seed, t->span),
                          nans[random_below(&t->seed, 3)]);
    size_t gap = random_below(&t->seed, 2) ? 2 : 67;
    for (size_t i = 0, pair; i < t->n; i += gap) {
        size_t at = locate(t, i, &pair);
        int64_t stored = random_in(&t->seed, t->type.storage.min, t->type.storage.max);
        double tie =
            ((double)(stored - t->zero_points[pair]) - (i % 3 ? 0.5 : 0)) * t->scales[pair];
        double last_place = dtype == CAL_F64 && random_below(&t->seed, 2) ? 0x1p-52 : 0x1p-23;
        cal_real_store(dtype, reals, at,
                       tie * (1 + (double)random_in(&t->seed, -1, 1) * last_place));
    }
}

/* The arrays have their exact sizes, so that a sanitizer sees any access past them. */
static inline int check_quantize(struct trial *t, enum cal_dtype dtype)
{
    size_t size = cal_storage_size(t->type.storage);
    enum cal_rounding rounding = random_below(&t->seed, 3);
    char *reals = malloc(t->span * cal_dtype_size(dtype));
    char *want = malloc(t->n * size), *got = malloc(t->n * size);
    draw_reals(t, dtype, reals);
    for (size_t i = 0, pair; i < t->n; i++) {
        double real = cal_real_load(dtype, reals, locate(t, i, &pair));
        cal_integer_store(size, want, i, cal_element_quantize(&t->type, pair, real, rounding));
    }
    struct cal_tensor tensor = {reals + t->first * cal_dtype_size(dtype), dtype, t->rank, t->shape,
                                t->strides};
    int wrong = 0;
    for (size_t i = 0; cal_kernels_get(i); i++) {
        memset(got, 0x55, t->n * size);
        disturb_float_mode();
        wrong +=
            cal_quantize_with(cal_kernels_get(i), &t->type, &tensor, rounding, got, t->n, NULL) ||
            memcmp(got, want, t->n * size);
        (void)fesetenv(FE_DFL_ENV);
    }
    free(got);
    free(want);
    free(reals);
    return wrong;
}

static inline int check_dequantize(struct trial *t, enum cal_dtype dtype)
{
    struct cal_storage full = cal_storage_of(t->type.storage.bits, t->type.storage.is_signed);
    size_t size = random_below(&t->seed, 5) ? cal_storage_size(full) : 8;
    size_t n_bytes = t->n * cal_dtype_size(dtype);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no trial is empty
    char *stored = malloc(t->span * size), *want = malloc(n_bytes), *got = malloc(n_bytes);
    for (size_t at = 0; at < t->span; at++)
        cal_integer_store(size, stored, at, random_in(&t->seed, full.min, full.max));
    for (size_t i = 0, pair; i < t->n; i++) {
        int64_t value = cal_integer_load(size, full.is_signed, stored, locate(t, i, &pair));
        cal_real_store(dtype, want, i, cal_element_dequantize(&t->type, pair, value));
    }
    struct cal_int_tensor tensor = {
        stored + t->first * size, (int)size, full.is_signed, t->rank, t->shape, t->strides};
    int wrong = 0;
    for (size_t i = 0; cal_kernels_get(i); i++) {
        memset(got, 0x55, n_bytes);
        disturb_float_mode();
        wrong +=
            cal_dequantize_with(cal_kernels_get(i), &t->type, &tensor, dtype, got, t->n, NULL) ||
            memcmp(got, want, n_bytes);
        (void)fesetenv(FE_DFL_ENV);
    }
    free(got);
    free(want);
    free(stored);
    return wrong;
}

/* Returns how many conversions differed, and names their trials on stderr. */
static inline int check_conversions(int n_trials)
{
    static struct trial t;
    int wrong = 0;
    for (int i = 0; i < n_trials; i++) {
        t.seed = (uint64_t)i * 0x9E3779B97F4A7C15U;
        enum cal_dtype dtype = i % 4;
        draw_view(&t, i % 19 == 0);
        draw_type(&t, dtype);
        int quantized = check_quantize(&t, dtype), dequantized = check_dequantize(&t, dtype);
        if (quantized || dequantized)
            (void)fprintf(stderr, "trial %d: %d variants quantize and %d dequantize wrongly\n", i,
                          quantized, dequantized);
        wrong += quantized + dequantized;
    }
    return wrong;
}

#endif
