/* layers.h: short ways to write a layer, apply it and read the results. */
#ifndef CAL_TESTS_LAYERS_H
#define CAL_TESTS_LAYERS_H

#include "tests/unit/types/typing.h"

#include <math.h>

#include "solver/apply/apply.h"

#define COUNT_OF(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SHAPE(...)                                                     \
    .rank = COUNT_OF(int64_t, __VA_ARGS__), .shape = (const int64_t[]) \
    {                                                                  \
        __VA_ARGS__                                                    \
    }
#define INTS(...) ((struct cal_int_list){(int64_t[]){__VA_ARGS__}, COUNT_OF(int64_t, __VA_ARGS__)})
#define FLOATS(...) ((struct cal_float_list){(float[]){__VA_ARGS__}, COUNT_OF(float, __VA_ARGS__)})

#define UNIT quantized_type("!quant.uniform<i8:f32, 1.0>")
#define OPEN_I8(...)     \
    (&(struct cal_type){ \
        .expressed = CAL_FLOAT_F32, .storage = {8, true, .min = -127, .max = 127}, __VA_ARGS__})

enum { MOST_WEIGHTS = 1 << 15, MOST_CHANNELS = 512 };

static struct {
    _Alignas(int32_t) int8_t codes[MOST_WEIGHTS];
    float scales[MOST_WEIGHTS], weight[MOST_WEIGHTS], float_weights[MOST_WEIGHTS];
    float bias[MOST_CHANNELS], bias_scales[MOST_CHANNELS];
    int32_t bias_codes[MOST_CHANNELS];
    struct cal_error err;
} got;

static inline int try_layer(struct cal_layer layer)
{
    struct cal_applied out = {got.codes, got.scales,     got.weight,     got.float_weights,
                              got.bias,  got.bias_codes, got.bias_scales};
    memset(&got, 0x55, sizeof got);
    return cal_apply(&layer, &out, &got.err);
}

static inline void apply(struct cal_layer layer)
{
    if (try_layer(layer))
        fail_msg("%s", got.err.message);
}

static inline void assert_refused(struct cal_layer layer, const char *message)
{
    assert_int_equal(try_layer(layer), CAL_EINVALID);
    assert_contains(got.err.message, message);
}

#define ASSERT_CODES(...) \
    assert_memory_equal(got.codes, ((int8_t[]){__VA_ARGS__}), COUNT_OF(int8_t, __VA_ARGS__))

static inline void assert_floats(const float *values, struct cal_float_list expected)
{
    for (size_t i = 0; i < expected.n; i++)
        if (!(fabsf(values[i] - expected.values[i]) <= 2e-6F * fabsf(expected.values[i])))
            fail_msg("value %zu is %.9g, not %.9g", i, values[i], expected.values[i]);
}

/* From -1 to 1. */
static inline float draw(uint64_t *seed)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (float)(*seed >> 40) * 0x1p-23F - 1;
}

#endif
