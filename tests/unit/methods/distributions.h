/* distributions.h: seeded values of many shapes, and their true quantization error. */
#ifndef CAL_TESTS_DISTRIBUTIONS_H
#define CAL_TESTS_DISTRIBUTIONS_H

#include <stdlib.h>

#include "solver/methods/density.h"
#include "solver/methods/methods.h"
#include "solver/methods/noise.h"
#include "tests/unit/check.h"

enum shape {
    GAUSSIAN,
    RELU,
    LAPLACE,
    HEAVY_TAILS,
    OUTLIERS,
    BIMODAL,
    UNIFORM,
    FAR_FROM_ZERO,
    GELU,
    CLAMPED,
    NEGATIVE,
    DISCRETE,
    CONSTANT,
    N_SHAPES
};

static inline double draw_gaussian(unsigned short seed[3])
{
    double radius = sqrt(-2 * log(1 - erand48(seed)));
    return radius * cos(2 * M_PI * erand48(seed));
}

static inline double draw(enum shape shape, size_t i, unsigned short seed[3])
{
    static const double levels[] = {-3, -1, 0, 0.5, 2, 7};
    double x = draw_gaussian(seed), u = erand48(seed);
    switch (shape) {
    case RELU:
        return fmax(x, 0);
    case LAPLACE:
        return copysign(log(1 - u), x);
    case HEAVY_TAILS: /* Student's t with 4 degrees of freedom */
        return x / sqrt(-log((1 - u) * (1 - erand48(seed))) / 2);
    case OUTLIERS:
        return i % 10000 == 7 ? 60 + 5 * x : x;
    case BIMODAL:
        return u < 0.3 ? 0.3 * x - 2 : 0.2 * x + 3;
    case UNIFORM:
        return 5 * u - 1.3;
    case FAR_FROM_ZERO:
        return 100 + 5 * x;
    case GELU:
        return x * (1 + erf(x * M_SQRT2));
    case CLAMPED:
        return cal_clamp(x, -0.7, 1.3);
    case NEGATIVE:
        return -exp(x / 2);
    case DISCRETE:
        return levels[(int)(u * 6)];
    case CONSTANT:
        return 0.37;
    default:
        return x;
    }
}

struct data {
    float *values;
    size_t n;
    struct cal_summary summary;
};

static inline void observe(struct cal_summary *summary, const float *values, size_t n)
{
    struct cal_tensor tensor = {values, CAL_F32, 1, (int64_t[]){(int64_t)n}, NULL};
    assert_int_equal(cal_summary_add(summary, &tensor, NULL, NULL), 0);
}

static inline struct data data_new(enum shape shape, size_t n)
{
    unsigned short seed[3] = {1, 2, (unsigned short)shape};
    struct data data = {.values = test_calloc(n, sizeof(float)), .n = n};
    for (size_t i = 0; i < n; i++)
        data.values[i] = (float)draw(shape, i, seed);
    cal_summary_init(&data.summary);
    observe(&data.summary, data.values, n);
    return data;
}

static inline void data_free(struct data *data)
{
    test_free(data->values);
    cal_summary_fini(&data->summary);
}

static inline struct cal_sample sample_of(const struct cal_summary *summary)
{
    return (struct cal_sample){.range = summary->range, .summary = summary};
}

static inline struct cal_grid grid_of(int bits, bool symmetric, bool power_of_two)
{
    int64_t half = INT64_C(1) << (bits - 1);
    return (struct cal_grid){
        {bits, true, .min = -half, .max = half - 1}, CAL_FLOAT_F32, symmetric, power_of_two};
}

static inline struct cal_range range_by(enum cal_method_kind kind, struct cal_grid grid,
                                        const struct cal_sample *samples, size_t n)
{
    struct cal_range range;
    struct cal_method method = {.kind = kind};
    assert_int_equal(cal_method_range(&method, &grid, samples, n, &range, NULL), 0);
    return range;
}

static inline struct cal_qparams qparams_by(enum cal_method_kind kind, struct cal_grid grid,
                                            const struct cal_summary *summary)
{
    struct cal_sample sample = sample_of(summary);
    return cal_grid_fit(&grid, range_by(kind, grid, &sample, 1));
}

static inline double true_db(const struct data *data, struct cal_grid grid, struct cal_qparams q)
{
    struct cal_noise power = {0, 0};
    double least = (double)(grid.storage.min - q.zero_point);
    double most = (double)(grid.storage.max - q.zero_point);
    for (size_t i = 0; i < data->n; i++) {
        double x = data->values[i], error = x - q.scale * cal_clamp(rint(x / q.scale), least, most);
        power.signal += x * x;
        power.noise += error * error;
    }
    /* Float32 itself is no more exact. */
    return fmin(cal_noise_db(power), 130);
}

#endif
