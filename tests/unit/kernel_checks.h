/* kernel_checks.h: every variant of the kernels beside the naive loop.
 * Each check returns how many summaries differed, and describes those on stderr. */
#ifndef CAL_TESTS_KERNEL_CHECKS_H
#define CAL_TESTS_KERNEL_CHECKS_H

#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>

#include "solver/kernels/float_mode.h"
#include "solver/stats/observe.h"
#include "tests/unit/naive_summary.h"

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
    int wrong = check_tensor(&tensor, options);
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
