/* kernel_checks.h: every variant of the kernels beside the naive loop.
 * Each check returns how many summaries differed, and describes those on stderr. */
#ifndef CAL_TESTS_KERNEL_CHECKS_H
#define CAL_TESTS_KERNEL_CHECKS_H

#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>

#include "solver/kernels/float_mode.h"
#include "solver/stats/observe.h"
#include "tests/unit/stats/naive_summary.h"

/* As a host may: flush denormals to zero, and round upwards. */
static inline void disturb_float_mode(void)
{
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#endif
    (void)fesetround(FE_UPWARD);
}

static inline void describe_case(const char *variant, const struct cal_tensor *tensor,
                                 const struct cal_observe_options *options)
{
    (void)fprintf(stderr, "%s differs: type %d, histogram %d, axis %d, blocks of %" PRId64 ",",
                  variant, tensor->dtype, options->histogram,
                  options->per_axis ? options->axis : -1, options->block_size);
    for (int d = 0; d < tensor->rank; d++)
        (void)fprintf(stderr, " %" PRId64 " by %" PRId64, tensor->shape[d], tensor->strides[d]);
    (void)fprintf(stderr, "\n");
}

/* Observes twice: into a new summary, and in a disturbed float mode into one that has slices. */
static inline int check_tensor(const struct cal_tensor *tensor,
                               const struct cal_observe_options *options)
{
    struct cal_summary once = naive_summary(tensor, options), twice;
    cal_summary_init(&twice);
    int wrong = 0;
    for (int i = 0; i < 2; i++)
        wrong += cal_summary_merge(&twice, &once, NULL) != 0;
    const struct cal_kernels *kernels;
    for (size_t i = 0; (kernels = cal_kernels_get(i)); i++) {
        struct cal_summary got;
        cal_summary_init(&got);
        bool same = !cal_summary_add_with(kernels, &got, tensor, options, NULL) &&
                    same_summary(&got, &once);
        disturb_float_mode();
        same &= !cal_summary_add_with(kernels, &got, tensor, options, NULL);
        (void)fesetenv(FE_DFL_ENV);
        if (!same || !same_summary(&got, &twice)) {
            describe_case(kernels->name, tensor, options);
            wrong++;
        }
        cal_summary_fini(&got);
    }
    cal_summary_fini(&twice);
    cal_summary_fini(&once);
    return wrong;
}

struct naive_channel {
    struct cal_range range;
    uint64_t count, skipped;
    double sum, square, magnitude, pair_peak;
};

/* Where element `i` lies, when the axes count in `order`, slowest first. */
static inline int64_t naive_offset(const struct cal_tensor *tensor, const int *order, int64_t i,
                                   int axis, int64_t *channel)
{
    int64_t at = 0;
    for (int k = tensor->rank - 1; k >= 0; i /= tensor->shape[order[k--]]) {
        at += i % tensor->shape[order[k]] * tensor->strides[order[k]];
        *channel = order[k] == axis ? i % tensor->shape[axis] : *channel;
    }
    return at;
}

/* `axis` is -1 for one channel. The pair axes count fastest, so a pair's elements come in turn. */
static inline struct naive_channel *naive_channels(const struct cal_tensor *tensor, int axis,
                                                   const struct cal_observe_options *options)
{
    int order[CAL_MAX_RANK] = {0}, n_ordered = 0;
    int64_t n = 1, run = 1, n_channels = axis < 0 ? 1 : tensor->shape[axis];
    for (int d = 0; d < tensor->rank; n *= tensor->shape[d++]) {
        bool paired = false;
        for (int k = 0; k < options->n_pair_axes; k++)
            paired |= options->pair_axes[k] == d;
        if (!paired)
            order[n_ordered++] = d;
    }
    for (int k = 0; k < options->n_pair_axes; k++)
        run *= tensor->shape[order[n_ordered++] = options->pair_axes[k]];
    struct naive_channel *channels = calloc((size_t)n_channels + 1, sizeof *channels);
    if (!channels)
        abort();
    for (int64_t i = 0; i < n_channels; i++)
        channels[i].range = CAL_RANGE_EMPTY;
    float before = 0;
    for (int64_t i = 0, at = 0; i < n; i++) {
        float x = naive_element(tensor, naive_offset(tensor, order, i, axis, &at));
        struct naive_channel *c = &channels[at];
        if (i % run % 2 && isfinite(x) && isfinite(before))
            c->pair_peak = fmax(c->pair_peak, fminf(fabsf(before + x), FLT_MAX));
        before = x;
        if (isfinite(x))
            *c = (struct naive_channel){{fminf(c->range.min, x), fmaxf(c->range.max, x)},
                                        c->count + 1,
                                        c->skipped,
                                        c->sum + x,
                                        c->square + (double)x * x,
                                        c->magnitude + fabsf(x),
                                        c->pair_peak};
        else
            c->skipped++;
    }
    return channels;
}

static inline bool is_near(double got, double wanted, double size)
{
    return fabs(got - wanted) <= 0x1p-29 * size;
}

static inline bool has_naive_channels(const struct cal_summary *got,
                                      const struct cal_tensor *tensor,
                                      const struct cal_observe_options *options)
{
    int axis = options->per_axis ? options->axis : -1;
    struct naive_channel *naive = naive_channels(tensor, axis, options);
    bool same = true;
    for (int64_t i = 0; i < (axis < 0 ? 1 : tensor->shape[axis]); i++) {
        struct naive_channel c = naive[i];
        struct cal_gain gain = cal_summary_gain(got, (size_t)i);
        double noise = c.skipped ? 1e30 : c.square, offset = c.skipped ? 1e30 : c.sum * c.sum;
        same &= gain.passes == 1 && is_near(gain.noise, noise, noise) &&
                is_near(gain.offset, offset, c.skipped ? offset : c.magnitude * c.magnitude) &&
                (!options->n_pair_axes || cal_summary_pair_peak(got, (size_t)i) == c.pair_peak);
    }
    free(naive);
    if (!options->moments)
        return same;
    axis = options->moments_axis;
    naive = naive_channels(tensor, axis, options);
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        struct naive_channel c = naive[i];
        struct cal_moments m =
            cal_summary_moments(got, (size_t)(i + (options->offset ? options->offset[axis] : 0)));
        same &= m.range.min == c.range.min && m.range.max == c.range.max && m.count == c.count &&
                is_near(m.mean * (double)m.count, c.sum, c.magnitude) &&
                is_near(m.mean_square * (double)m.count, c.square, c.square);
    }
    free(naive);
    return same;
}

/* Adds moments, a gain and pairs on random axes to the options. The first variant must be near the
 * naive loop. All must give its bits, in a disturbed float mode too. */
static inline int check_channels(uint64_t *seed, const struct cal_tensor *tensor,
                                 struct cal_observe_options options)
{
    options.moments = tensor->rank > 0;
    options.moments_axis = (int)random_below(seed, (uint64_t)tensor->rank);
    for (int d = 0; d < tensor->rank && !options.whole_shape; d++) {
        if ((options.per_axis && d == options.axis) || random_below(seed, 4) == 0)
            continue;
        uint32_t other = random_below(seed, (uint64_t)++options.n_pair_axes);
        options.pair_axes[options.n_pair_axes - 1] = options.pair_axes[other];
        options.pair_axes[other] = d;
    }
    struct cal_summary first, plain = naive_summary(tensor, &options);
    cal_summary_init(&first);
    int wrong = 0;
    const struct cal_kernels *kernels;
    for (size_t i = 0; (kernels = cal_kernels_get(i)); i++) {
        struct cal_summary other, *got = i ? &other : &first;
        cal_summary_init(&other);
        if (i % 2)
            disturb_float_mode();
        bool same =
            !cal_summary_add_with(kernels, got, tensor, &options, NULL) &&
            !cal_summary_add_gain_with(kernels, got, tensor, options.per_axis, options.axis, NULL);
        (void)fesetenv(FE_DFL_ENV);
        struct cal_summary rest = *got;
        rest.moments = rest.gain = rest.pairs = NULL;
        if (!same || !same_summary(&rest, &plain) || cal_summary_verify(got, NULL) ||
            !(i ? same_summary(got, &first) : has_naive_channels(got, tensor, &options))) {
            describe_case(kernels->name, tensor, &options);
            wrong++;
        }
        cal_summary_fini(&other);
    }
    cal_summary_fini(&plain);
    cal_summary_fini(&first);
    return wrong;
}

/* Gives the tensor random data in a block of its exact size, so that a sanitizer sees any read
 * past either end. */
static inline int check_random_data(uint64_t *seed, enum flavour flavour, struct cal_tensor tensor,
                                    const struct cal_observe_options *options)
{
    int64_t below = 0, above = 0;
    for (int d = 0; d < tensor.rank; d++) {
        int64_t reach = tensor.shape[d] ? (tensor.shape[d] - 1) * tensor.strides[d] : 0;
        *(reach < 0 ? &below : &above) += llabs(reach);
    }
    size_t n = (size_t)(below + above + 1), size = cal_dtype_size(tensor.dtype);
    size_t misalign = random_below(seed, 2);
    char *block = malloc(misalign + n * size);
    if (!block)
        abort();
    random_fill(seed, flavour, tensor.dtype, block + misalign, n);
    tensor.data = block + misalign + (size_t)below * size;
    int wrong = check_tensor(&tensor, options) + check_channels(seed, &tensor, *options);
    free(block);
    return wrong;
}

/* Rows and columns of every length from 0 to past nine of the widest vectors. */
static inline int check_every_length(void)
{
    uint64_t seed = 1;
    int wrong = 0;
    for (int dtype = CAL_F32; dtype <= CAL_F64; dtype++) {
        for (int64_t n = 0; n <= 150; n++) {
            for (int flavour = 0; flavour < N_FLAVOURS; flavour++) {
                struct cal_tensor tensor = {NULL, (enum cal_dtype)dtype, 2,
                                            (int64_t[]){1 + flavour % 3, n}, (int64_t[]){n, 1}};
                for (int axis = 0; axis < 2; axis++) {
                    struct cal_observe_options options = {
                        .histogram = axis == 0, .per_axis = true, .axis = axis};
                    wrong += check_random_data(&seed, (enum flavour)flavour, tensor, &options);
                }
            }
        }
    }
    return wrong;
}

static inline int check_every_half(void)
{
    static uint16_t halves[1 << 16];
    for (size_t i = 0; i < 1 << 16; i++)
        halves[i] = (uint16_t)i;
    struct cal_observe_options options = {.histogram = true, .per_axis = true};
    struct cal_tensor f16 = {halves, CAL_F16, 1, (int64_t[]){1 << 16}, (int64_t[]){1}}, bf16 = f16;
    bf16.dtype = CAL_BF16;
    return check_tensor(&f16, &options) + check_tensor(&bf16, &options);
}

/* Shapes past the sizes at which the kernels and the scan cut their work, or change their way. */
static inline int check_large_matrices(void)
{
    static const int64_t views[][4] = {{11, 700, 700, 1},  {19, 2700, 2700, 1}, {37, 1100, 1111, 1},
                                       {531, 11, 11, 1},   {67, 128, 131, 1},   {300, 30, 34, 1},
                                       {9, 1300, 2601, 2}, {5, 1000, 3000, 3},  {7, 900, 6300, 7}};
    uint64_t seed = 3;
    int wrong = 0;
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) {
        for (int way = 0; way < 6; way++) {
            struct cal_tensor tensor = {NULL, random_below(&seed, 4), 2, views[i], views[i] + 2};
            struct cal_observe_options options = {
                .histogram = way % 2, .per_axis = way < 4, .axis = way / 2 % 2};
            wrong += check_random_data(&seed, random_below(&seed, N_FLAVOURS), tensor, &options);
        }
    }
    return wrong;
}

enum { CHECKED_RANK = 5 };

/* Permuted, and in half of the cases also padded, stepped, flipped, overlapping or broadcast. */
static inline void random_layout(uint64_t *seed, int rank, int64_t most, int64_t *shape,
                                 int64_t *strides)
{
    static const int64_t sizes[] = {1, 2, 3, 3, 4, 5, 7, 9, 16, 17, 33, 64, 100, 300, 1100, 9001};
    bool dense = random_below(seed, 2);
    int64_t stride = 1;
    int order[CHECKED_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int other = (int)random_below(seed, (uint64_t)i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < rank; i++) {
        int64_t n = sizes[random_below(seed, sizeof sizes / sizeof *sizes)];
        n = n < most ? n : most;
        most /= n;
        uint32_t twist = dense ? UINT32_MAX : random_below(seed, 8);
        stride = twist == 0 ? stride + 1 : twist == 1 ? stride * 2 : stride;
        shape[order[i]] = random_below(seed, 100) ? n : 0;
        strides[order[i]] = twist == 2 ? 0 : twist == 3 || twist == 4 ? -stride : stride;
        stride *= twist == 2 || twist == 5 ? 1 : n;
    }
}

static inline int check_random_views(int n_cases)
{
    uint64_t seed = 2;
    int wrong = 0;
    for (int i = 0; i < n_cases; i++) {
        int64_t shape[CHECKED_RANK], strides[CHECKED_RANK], whole[CHECKED_RANK],
            offset[CHECKED_RANK];
        uint32_t rank = random_below(&seed, CHECKED_RANK + 1);
        random_layout(&seed, (int)rank, i % 4 ? 2000 : 30000, shape, strides);
        struct cal_observe_options options = {.histogram = random_below(&seed, 2)};
        options.per_axis = rank > 0 && random_below(&seed, 5);
        options.axis = (int)random_below(&seed, rank);
        if (options.per_axis && rank > 1 && random_below(&seed, 3) == 0) {
            options.block_axis =
                (options.axis + 1 + (int)random_below(&seed, rank - 1)) % (int)rank;
            options.block_size = 1 + random_below(&seed, i % 2 ? 4 : 40);
        }
        for (uint32_t d = 0; d < rank; d++) {
            offset[d] = random_below(&seed, 7);
            whole[d] = offset[d] + shape[d] + random_below(&seed, 3);
        }
        if (random_below(&seed, 3) == 0) {
            options.whole_shape = whole;
            options.offset = offset;
        }
        struct cal_tensor tensor = {NULL, (enum cal_dtype)random_below(&seed, 4), (int)rank, shape,
                                    strides};
        wrong += check_random_data(&seed, (enum flavour)(i % N_FLAVOURS), tensor, &options);
    }
    return wrong;
}

#endif
