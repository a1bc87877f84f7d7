#include "tests/unit/types/typing.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#include "solver/base/buffer.h"

static void assert_prints(const struct cal_type *type, const char *want)
{
    char *text;
    assert_int_equal(cal_type_print(type, &text, NULL), 0);
    assert_string_equal(text, want);
    free(text);
}

TEST(a_refusal_names_the_column_and_the_rule)
{
    const char *const cases[][2] = {
        {"", "column 1: expected \"!quant\", but the text ends"},
        {"!quant.uniform <i8:f32, 0.5>", "column 15: no blank may stand before the first \"<\""},
        {"!quant.uniform<i33:f32, 0.5>", "column 16: the storage width is 33; use 1 to 32 bits"},
        {"!quant.uniform<int8:f32, 0.5>", "column 16: expected a storage type"},
        {"!quant.any<u8<0:256>>", "column 15: the storage bounds are 0:256; u8 needs 0 <= minimum"},
        {"!quant.uniform<i8:f32, 1e-3>", "column 24: a scale needs a decimal point"},
        {"!quant.uniform<i8:f16, 70000.0>", "column 24: the scale is 70000; it must be positive"},
        {"!quant.uniform<i8:f32, 0.5:1.0>", "column 28: a zero point must be an integer"},
        {"!quant.uniform<i8:f32, 0.5:\u22121>",
         "column 28: expected a zero point, but found the byte"},
        {"!quant.uniform<i8:f32, {0.5}>", "column 24: a list of scales needs an axis"},
        {"!quant.uniform<i8:f32:0,\n {0.5,\n  0.0}>", "line 3, column 3: the scale is 0;"},
        {"!quant.uniform<i8:f32:{0:1,0:2}, {0.5}>", "column 28: axis 0 has two block sizes"},
        {"!quant.uniform<i8:f32:{}, {{0.5},{0.5,1.0}}>", "column 34: this list has length 2"},
        {"!quant.uniform<i8:f32:{}, {0.5:300}>", "column 32: the zero point is 300; in a sub-"},
        {"!quant.calibrated<f32<2.0:1.0>>", "column 23: the range is 2:1; the minimum must be"},
        {"!quant.any<i8> x", "column 16: expected nothing after the type, but found \"x\""},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        struct cal_type *type = NULL;
        struct cal_error err;
        assert_int_equal(cal_type_parse(cases[i][0], strlen(cases[i][0]), &type, &err),
                         CAL_EINVALID);
        assert_contains(err.message, cases[i][1]);
        assert_null(type);
    }
}

TEST(deep_nesting_is_refused_at_the_limit)
{
    struct cal_buffer text = {0};
    struct cal_type *type;
    struct cal_error err;
    cal_buffer_puts(&text, "!quant.uniform<i8:f32:{}, ");
    memset(cal_buffer_extend(&text, 1000000), '{', 1000000);
    assert_int_equal(cal_type_parse(text.bytes, text.size, &type, &err), CAL_ELIMIT);
    assert_string_equal(err.message, "column 59: lists nest over 32 deep");
    cal_buffer_fini(&text);
}

TEST(every_field_is_read)
{
    const struct cal_type *type =
        quantized_type("!quant.uniform<u8<1:255>:f16:{1:4}, {{0.1:200, 0.5:-1}}>");
    assert_int_equal(type->kind, CAL_TYPE_SUB_CHANNEL);
    assert_string_equal(cal_float_name(type->expressed), "f16");
    assert_true(type->storage.bits == 8 && !type->storage.is_signed);
    assert_true(type->storage.min == 1 && type->storage.max == 255);
    assert_true(type->n_blocks == 1 && type->blocks[0].axis == 1 && type->blocks[0].size == 4);
    assert_true(type->rank == 2 && type->shape[0] == 1 && type->shape[1] == 2);
    assert_true(type->n == 2 && type->scales[0] == 0x1.998p-4);
    assert_true(type->zero_points[0] == 200 && type->zero_points[1] == 255);
    type = quantized_type("!quant.calibrated<f32<-1.5:2.0>>");
    assert_true(type->kind == CAL_TYPE_CALIBRATED && type->min == -1.5 && type->max == 2);
    assert_int_equal(quantized_type("!quant.uniform<i8:f32:3, {0.5}>")->axis, 3);
}

TEST(default_bounds_fill_the_width)
{
    assert_true(cal_storage_of(1, true).min == -1 && cal_storage_of(1, true).max == 0);
    assert_true(cal_storage_of(32, true).min == INT32_MIN);
    assert_true(cal_storage_of(32, false).min == 0 && cal_storage_of(32, false).max == UINT32_MAX);
    assert_true(cal_storage_of(64, true).min == 0 && cal_storage_of(64, true).max == 0);
}

TEST(a_new_type_owns_its_arrays_and_equals_its_fields)
{
    double scales[] = {0.1, 0.7};
    struct cal_type *type, fields = {.kind = CAL_TYPE_SUB_CHANNEL,
                                     .expressed = CAL_FLOAT_F32,
                                     .storage = cal_storage_of(4, false),
                                     .n = 2,
                                     .scales = scales,
                                     .zero_points = (int64_t[]){8, 0},
                                     .rank = 1,
                                     .shape = (int64_t[]){2},
                                     .n_blocks = 1,
                                     .blocks = &(struct cal_block){0, 16}};
    assert_int_equal(cal_type_new(&fields, &type, NULL), 0);
    assert_true(cal_type_equal(type, &fields));
    scales[1] = 0.5;
    assert_false(cal_type_equal(type, &fields));
    assert_prints(type, "!quant.uniform<u4:f32:{0:16}, {1.000000e-01:-8, 0.699999988}>");
    cal_type_free(type);
}

static void assert_refused(struct cal_type fields, const char *message)
{
    struct cal_error err;
    assert_int_equal(cal_type_verify(&fields, &err), CAL_EINVALID);
    assert_contains(err.message, message);
}

TEST(fields_that_break_a_rule_are_refused)
{
    const struct cal_type good = *quantized_type("!quant.uniform<i8:f32:{0:2}, {0.5, 0.25}>");
    struct cal_type type;
    assert_refused((type = good, type.scales = (double[]){1, NAN}, type),
                   "pair 1: the scale is nan");
    assert_refused((type = good, type.zero_points = NULL, type), "needs scales and zero points");
    assert_refused((type = good, type.n = 1, type), "their shape holds 2");
    assert_refused((type = good, type.rank = 0, type), "the scales have rank 0");
    assert_refused((type = good, type.expressed = CAL_FLOAT_NONE, type), "must be a float");
    assert_refused((type = good, type.storage.bits = 4, type), "i4 needs -8 <= minimum");
    assert_refused((type = good, type.kind = CAL_TYPE_PER_AXIS, type), "takes no blocks");
    assert_refused((type = good, type.kind = CAL_TYPE_ANY, type), "takes no scales");
    assert_refused((type = good, type.kind = 9, type), "9 is no kind");
}

TEST(a_zero_point_outside_the_bounds_parses_but_is_not_for_a_runtime)
{
    struct cal_error err;
    const struct cal_type *type = quantized_type("!quant.uniform<i8<-8:7>:f32:0, {0.5:7,0.5:8}>");
    assert_int_equal(cal_type_verify_zero_points(type, &err), CAL_EINVALID);
    assert_string_equal(err.message,
                        "pair 1: the zero point is 8; it must lie in the storage range, -8 to 7");
    type = quantized_type("!quant.uniform<i8<-8:7>:f32, 0.5:-8>");
    assert_int_equal(cal_type_verify_zero_points(type, &err), 0);
}

TEST(fixed_point_is_signed_with_every_zero_point_0)
{
    assert_true(cal_type_is_fixed_point(quantized_type("!quant.uniform<i8:f32, 0.5>")));
    assert_true(cal_type_is_fixed_point(quantized_type("!quant.uniform<i8:f32:0, {0.5,1.0}>")));
    assert_false(cal_type_is_fixed_point(quantized_type("!quant.uniform<i8:f32:0, {0.5,1.0:1}>")));
    assert_false(cal_type_is_fixed_point(quantized_type("!quant.uniform<i8:f32:0, {1.0:1}>")));
    assert_false(cal_type_is_fixed_point(quantized_type("!quant.uniform<u8:f32, 0.5>")));
    assert_false(cal_type_is_fixed_point(quantized_type("!quant.any<i8>")));
}

TEST(a_scale_that_mlir_would_print_unreadably_is_printed_as_a_double)
{
    assert_prints(quantized_type("!quant.uniform<i8:f32:{}, {16777217.0, 3.4028234663852886e38}>"),
                  "!quant.uniform<i8:f32:{}, {0x4170000000000000, 3.4028234663852886E+38}>");
    assert_prints(quantized_type("!quant.uniform<i8:f16:{}, {6.0e-8}>"),
                  "!quant.uniform<i8:f16:{}, {5.9604644775390625E-8}>");
}

TEST(a_one_bit_zero_point_is_printed_as_mlir_can_read_it)
{
    assert_prints(quantized_type("!quant.uniform<i1:f32:{}, {0.5:-1, 0.5:1}>"),
                  "!quant.uniform<i1:f32:{}, {5.000000e-01:1, 5.000000e-01:1}>");
    assert_int_equal(quantized_type("!quant.uniform<i1:f32:{}, {0.5:1}>")->zero_points[0], -1);
    assert_int_equal(quantized_type("!quant.uniform<u1:f32:{}, {0.5:-1}>")->zero_points[0], 1);
}

TEST(the_hosts_rounding_mode_has_no_say)
{
    (void)fesetround(FE_DOWNWARD);
    assert_prints(quantized_type("!quant.uniform<i8:f32, 0.1>"),
                  "!quant.uniform<i8:f32, 1.000000e-01>");
    (void)fesetround(FE_TONEAREST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_names_the_column_and_the_rule),
        cmocka_unit_test(deep_nesting_is_refused_at_the_limit),
        cmocka_unit_test(every_field_is_read),
        cmocka_unit_test(default_bounds_fill_the_width),
        cmocka_unit_test(a_new_type_owns_its_arrays_and_equals_its_fields),
        cmocka_unit_test(fields_that_break_a_rule_are_refused),
        cmocka_unit_test(a_zero_point_outside_the_bounds_parses_but_is_not_for_a_runtime),
        cmocka_unit_test(fixed_point_is_signed_with_every_zero_point_0),
        cmocka_unit_test(a_scale_that_mlir_would_print_unreadably_is_printed_as_a_double),
        cmocka_unit_test(a_one_bit_zero_point_is_printed_as_mlir_can_read_it),
        cmocka_unit_test(the_hosts_rounding_mode_has_no_say),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
