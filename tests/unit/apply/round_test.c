#include "tests/unit/apply/layers.h"

TEST(balancing_moves_the_weight_nearest_to_a_tie)
{
    const float w[] = {0.3F, 1.4F, 2.2F, -0.4F, -0.45F, 127.4F};
    struct cal_layer layer = {{w, SHAPE(1, 2, 3)}, 0, 1, 1, .type = UNIT};
    apply(layer);
    ASSERT_CODES(0, 1, 2, 0, 0, 127);
    layer.rounding = CAL_WEIGHTS_BALANCED;
    apply(layer);
    ASSERT_CODES(0, 2, 2, 0, -1, 127);
}

TEST(a_pair_past_the_limit_gives_up_its_cheaper_step)
{
    const float w[] = {100.6F, 27.9F, -27.6F, -100.9F, 127};
    struct cal_layer layer = {{w, SHAPE(5, 1)}, 1, 0, 1, .type = UNIT, .pair_axes = INTS(0)};
    apply(layer);
    ASSERT_CODES(100, 28, -27, -101, 127);
}

TEST(pairs_follow_their_axes_and_balancing_keeps_them)
{
    const float w[] = {100.4F, 0.3F, 27.6F, 100};
    struct cal_layer layer = {
        {w, SHAPE(1, 2, 2)},    0, 1, 1, .type = UNIT, .rounding = CAL_WEIGHTS_BALANCED,
        .pair_axes = INTS(2, 1)};
    apply(layer);
    ASSERT_CODES(100, 1, 28, 100);
    layer.pair_axes = INTS(1, 2);
    apply(layer);
    ASSERT_CODES(101, 0, 28, 100);
}

TEST(even_rounding_is_that_of_the_type_in_any_layout)
{
    const char *types[] = {
        "!quant.uniform<i4:f32, 0.3:1>",
        "!quant.uniform<i32:f32, 1.0e-9>",
        "!quant.uniform<u8:f32:0, {0.01:128, 0.02:3, 0.03:255, 0.04}>",
        "!quant.uniform<i16:f32:2, {1.0e-3, 1.0e-5:-9}>",
        "!quant.uniform<u4:f32:{0:2, 1:150}, {{{0.1:8}, {0.2:7}}, {{0.3:6}, {0.4:5}}}>",
    };
    const int axes[][3] = {{0, 1, 2}, {1, 0, 4}, {2, 1, 1}, {1, -1, 1}, {-1, -1, 1}, {-1, 2, 1}};
    enum { N = 4 * 300 * 2 };
    static float f32[N];
    static double f64[N];
    static int32_t expected[N];
    for (size_t i = 0; i < N; i++)
        f64[i] = f32[i] = 3 * sinf((float)(i * i));
    const struct cal_tensor weights[] = {
        {f32, CAL_F32, SHAPE(4, 300, 2)},
        {f32 + 3, CAL_F32, SHAPE(4, 300, 2), (int64_t[]){-1, 8, 4}},
        {f64, CAL_F64, SHAPE(4, 300, 2), (int64_t[]){300, 1, 0}},
    };
    for (size_t t = 0; t < CAL_COUNT(types); t++) {
        const struct cal_type *type = quantized_type(types[t]);
        for (size_t w = 0; w < CAL_COUNT(weights); w++) {
            assert_int_equal(cal_quantize(type, &weights[w], CAL_ROUND_EVEN, expected, N, NULL), 0);
            for (size_t a = 0; a < CAL_COUNT(axes); a++) {
                struct cal_layer layer = {weights[w], axes[a][0], axes[a][1], axes[a][2],
                                          .type = type};
                apply(layer);
                assert_memory_equal(got.codes, expected, N * cal_storage_size(type->storage));
            }
        }
    }
}

TEST(faults_are_named)
{
    struct cal_tensor w = {(float[]){1, 2, 3, INFINITY}, SHAPE(2, 2)};
    assert_refused((struct cal_layer){w, 0, 1, 1, .type = UNIT}, "NaN or infinities");
    assert_refused((struct cal_layer){w, 0, 2, 1, .type = UNIT}, "two of the weight's 2 axes");
    assert_refused((struct cal_layer){w, 0, 1, 3, .type = UNIT}, "groups is 3");
    assert_refused((struct cal_layer){w, 0, 1, 1, .type = UNIT, .pair_axes = INTS(0)},
                   "must name in_axis");
    assert_refused((struct cal_layer){w, 0, 1, 1, .type = UNIT, .pair_axes = INTS(1, 1)},
                   "each once");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(balancing_moves_the_weight_nearest_to_a_tie),
        cmocka_unit_test(a_pair_past_the_limit_gives_up_its_cheaper_step),
        cmocka_unit_test(pairs_follow_their_axes_and_balancing_keeps_them),
        cmocka_unit_test(even_rounding_is_that_of_the_type_in_any_layout),
        cmocka_unit_test(faults_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
