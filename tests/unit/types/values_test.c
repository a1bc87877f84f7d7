#include "tests/unit/types/typing.h"

#include "solver/kernels/halves.h"
#include "tests/unit/kernels/convert_checks.h"

static int64_t quantize_one(const char *text, double real, enum cal_rounding rounding)
{
    const struct cal_type *type = quantized_type(text);
    int32_t out;
    struct cal_tensor tensor = {.data = &real, .dtype = CAL_F64};
    assert_int_equal(cal_quantize(type, &tensor, rounding, &out, 1, NULL), 0);
    return cal_integer_load(cal_storage_size(type->storage), type->storage.is_signed, &out, 0);
}

static double dequantize_one(const char *text, int64_t stored)
{
    double out;
    struct cal_int_tensor tensor = {.data = &stored, .size = 8, .is_signed = true};
    assert_int_equal(cal_dequantize(quantized_type(text), &tensor, CAL_F64, &out, 1, NULL), 0);
    return out;
}

TEST(every_variant_matches_one_element_at_a_time)
{
    assert_int_equal(check_conversions(4000), 0);
}

/* Each is alone in its group of vectors, so that no other value there forces a division. */
TEST(values_beside_a_tie_round_as_their_quotient_does)
{
    enum { GAP = 64, NEIGHBOURS = 9, N = 255 * NEIGHBOURS * GAP };
    static float reals[N];
    static int8_t stored[N];
    struct cal_type type = *quantized_type("!quant.uniform<i8:f32, 1.0>");
    struct cal_tensor tensor = {reals, CAL_F32, 1, (int64_t[]){N}, NULL};
    uint64_t seed = 1;
    for (int trial = 0; trial < 60; trial++) {
        double scale = ldexp((double)random_in(&seed, 1 << 23, 1 << 24), 4 * trial - 143);
        type.scales = &scale;
        for (int i = 0; i < N / GAP; i++) {
            int below = i / NEIGHBOURS - 128;
            union cal_pun tie = {(float)((below + 0.5) * scale)};
            tie.bits += i % NEIGHBOURS - NEIGHBOURS / 2;
            reals[i * GAP] = tie.value;
        }
        for (size_t k = 0; cal_kernels_get(k); k++) {
            assert_int_equal(cal_quantize_with(cal_kernels_get(k), &type, &tensor, CAL_ROUND_EVEN,
                                               stored, N, NULL),
                             0);
            for (int i = 0; i < N; i += GAP)
                assert_int_equal(stored[i], (int)rintf(reals[i] / (float)scale));
        }
    }
}

TEST(each_rounding_settles_ties_its_own_way_and_saturates)
{
    const double reals[] = {-200, -3.5, -2.5, -0.5, 0.5, 0.9, 1.5, 2.5, 200, INFINITY, NAN};
    const int stored[][CAL_COUNT(reals)] = {
        [CAL_ROUND_EVEN] = {-128, -1, 1, 3, 3, 4, 5, 5, 127, 127, -128},
        [CAL_ROUND_AWAY] = {-128, -1, 0, 2, 4, 4, 5, 6, 127, 127, -128},
        [CAL_ROUND_TRUNC] = {-128, 0, 0, 2, 3, 3, 4, 5, 127, 127, -128},
    };
    const char *types[] = {"!quant.uniform<i8:f32, 1.0:3>", "!quant.uniform<i8:bf16, 1.0:3>",
                           "!quant.uniform<i32<-128:127>:f64, 1.0:3>"};
    for (size_t t = 0; t < CAL_COUNT(types); t++)
        for (size_t r = 0; r < CAL_COUNT(stored); r++)
            for (size_t i = 0; i < CAL_COUNT(reals); i++)
                assert_int_equal(quantize_one(types[t], reals[i], r), stored[r][i]);
}

TEST(the_ends_of_32_bits_are_reached_though_no_float_holds_them)
{
    assert_int_equal(quantize_one("!quant.uniform<i32:f32, 1.0>", 3e9, 0), INT32_MAX);
    assert_int_equal(quantize_one("!quant.uniform<i32:f32, 1.0>", -3e9, 0), INT32_MIN);
    assert_int_equal(quantize_one("!quant.uniform<u32:f32, 1.0>", 1e300, 0), UINT32_MAX);
    assert_int_equal(quantize_one("!quant.uniform<u32:f32, 1.0:4000000001>", 2, 0), 4000000003);
}

TEST(a_zero_point_outside_the_storage_counts_in_full_except_as_mlir_wraps_it)
{
    const char *type = "!quant.uniform<i8:f32, 1.0:300>";
    assert_int_equal(quantize_one(type, -290, CAL_ROUND_EVEN), 10);
    assert_int_equal(quantize_one(type, 1, CAL_ROUND_TRUNC), 45);
    assert_true(dequantize_one(type, 10) == -290);
    type = "!quant.uniform<i8:f32, 1.0:9223372036854775807>";
    assert_int_equal(quantize_one(type, -0x1p63, CAL_ROUND_EVEN), -1);
    assert_int_equal(quantize_one(type, 1, CAL_ROUND_EVEN), 127);
}

TEST(stored_values_past_the_range_of_f16_give_finite_reals)
{
    assert_true(dequantize_one("!quant.uniform<u16:f16, 0.25:65535>", 65531) == -1);
    assert_true(dequantize_one("!quant.uniform<i32:f16, 0.0625>", 131072) == 8192);
}

TEST(each_block_has_its_own_pair)
{
    const struct cal_type *type =
        quantized_type("!quant.uniform<u4:f32:{0:1, 1:2}, {{1.0, 0.5:8}, {2.0:1, 4.0}}>");
    const float reals[] = {1, 2, -4, 3, 0, 4, 8, 60};
    const int64_t shape[] = {2, 4};
    uint8_t stored[8];
    float back[8];
    struct cal_tensor tensor = {reals, CAL_F32, 2, shape, NULL};
    assert_int_equal(cal_quantize(type, &tensor, CAL_ROUND_EVEN, stored, 8, NULL), 0);
    assert_memory_equal(stored, ((uint8_t[]){1, 2, 0, 14, 1, 3, 2, 15}), sizeof stored);
    struct cal_int_tensor integers = {stored, 1, false, 2, shape, NULL};
    assert_int_equal(cal_dequantize(type, &integers, CAL_F32, back, 8, NULL), 0);
    assert_memory_equal(back, reals, sizeof back);
}

TEST(a_type_or_a_length_that_does_not_fit_is_refused)
{
    const struct {
        const char *type;
        size_t n;
        const char *message;
    } cases[] = {
        {"!quant.uniform<i8:f32, 1.0>", 5, "has 6 elements, and the output has room for 5"},
        {"!quant.uniform<i8:f32:1, {1.0,2.0}>", 6, "axis 1 has size 3, and the type has 2 scales"},
        {"!quant.any<i8:f32>", 6, "has no scale"},
        {"!quant.calibrated<f32<0.0:1.0>>", 6, "has no scale"},
        {"!quant.uniform<i8:tf32, 1.0>", 6, "is tf32; values need f16, bf16, f32 or f64"},
    };
    float reals[6] = {0};
    int8_t stored[6] = {0};
    struct cal_tensor tensor = {reals, CAL_F32, 2, (int64_t[]){2, 3}, NULL};
    struct cal_int_tensor integers = {stored, 1, true, 2, tensor.shape, NULL};
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        const struct cal_type *type = quantized_type(cases[i].type);
        struct cal_error to = {0}, from = {0};
        assert_int_equal(cal_quantize(type, &tensor, 0, stored, cases[i].n, &to), CAL_EINVALID);
        assert_int_equal(cal_dequantize(type, &integers, 0, reals, cases[i].n, &from),
                         CAL_EINVALID);
        assert_contains(to.message, cases[i].message);
        assert_string_equal(to.message, from.message);
    }
}

TEST(an_integer_past_the_storage_width_is_refused)
{
    const struct cal_type *type = quantized_type("!quant.uniform<i4<-7:7>:f32, 1.0>");
    float out[3] = {0};
    struct cal_error err;
    struct cal_int_tensor tensor = {(int8_t[]){7, -8, -9}, 1, true, 1, (int64_t[]){3}, NULL};
    assert_int_equal(cal_dequantize(type, &tensor, CAL_F32, out, 3, &err), CAL_EINVALID);
    assert_string_equal(err.message, "element 2 is -9; i4 holds -8 to 7");
    assert_true(out[0] == 0);
    tensor = (struct cal_int_tensor){.data = &(uint64_t){UINT64_MAX}, .size = 8};
    assert_int_equal(cal_dequantize(type, &tensor, CAL_F32, out, 1, &err), CAL_EINVALID);
    assert_contains(err.message, "element 0 is 18446744073709551615");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_matches_one_element_at_a_time),
        cmocka_unit_test(values_beside_a_tie_round_as_their_quotient_does),
        cmocka_unit_test(each_rounding_settles_ties_its_own_way_and_saturates),
        cmocka_unit_test(the_ends_of_32_bits_are_reached_though_no_float_holds_them),
        cmocka_unit_test(a_zero_point_outside_the_storage_counts_in_full_except_as_mlir_wraps_it),
        cmocka_unit_test(stored_values_past_the_range_of_f16_give_finite_reals),
        cmocka_unit_test(each_block_has_its_own_pair),
        cmocka_unit_test(a_type_or_a_length_that_does_not_fit_is_refused),
        cmocka_unit_test(an_integer_past_the_storage_width_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
