#include "tests/unit/types/typing.h"

#include <stdio.h>
#include <stdlib.h>

#define Q "!quant.uniform<u8:f32, 5.000000e-01:3>"
#define PER_AXIS "!quant.uniform<i8:f32:1, {5.000000e-01,2.500000e-01}>"
#define BLOCKS "!quant.uniform<i4:f32:{1:4}, {{0.5,0.25}}>"

typedef int cast_call(const struct cal_type *, const struct cal_value_type *,
                      struct cal_value_type *, struct cal_error *);

static int to_expressed(const struct cal_type *type, const struct cal_value_type *from,
                        struct cal_value_type *out, struct cal_error *err)
{
    (void)type;
    return cal_cast_to_expressed(from, out, err);
}

static int to_storage(const struct cal_type *type, const struct cal_value_type *from,
                      struct cal_value_type *out, struct cal_error *err)
{
    (void)type;
    return cal_cast_to_storage(from, out, err);
}

static const char *const containers[] = {"",          "tensor<2x3x", "tensor<?x0x", "tensor<",
                                         "tensor<*x", "vector<4x2x", "memref<2x"};
static const char *const elements[] = {Q, "f32", "f16", "i8", "ui8", "si8", "i16"};

static const char *wrap(const char *container, const char *element)
{
    static char text[256];
    snprintf(text, sizeof text, "%s%s%s", container, element, *container ? ">" : "");
    return text;
}

static bool is_memref(const char *container)
{
    return *container == 'm';
}

static void assert_prints(const struct cal_value_type *value, const char *want)
{
    char *text;
    assert_int_equal(cal_value_type_print(value, &text, NULL), 0);
    assert_string_equal(text, want);
    free(text);
}

/* In each container but a memref, `source` becomes `target`, and every other element is refused. */
static void check_cast(cast_call *cast, const char *source, const char *target)
{
    const struct cal_type *type = quantized_type(Q);
    for (size_t c = 0; c < CAL_COUNT(containers); c++) {
        for (size_t e = 0; e < CAL_COUNT(elements); e++) {
            struct cal_value_type value = value_type(wrap(containers[c], elements[e]));
            bool taken = !is_memref(containers[c]) && strcmp(elements[e], source) == 0;
            assert_int_equal(cast(type, &value, &value, NULL), taken ? 0 : CAL_EINVALID);
            assert_prints(&value, wrap(containers[c], taken ? target : elements[e]));
        }
    }
}

TEST(expressed_becomes_quantized)
{
    check_cast(cal_cast_from_expressed, "f32", Q);
}

TEST(quantized_becomes_expressed)
{
    check_cast(to_expressed, Q, "f32");
}

TEST(quantized_becomes_signless_storage)
{
    check_cast(to_storage, Q, "i8");
}

TEST(storage_becomes_quantized_in_containers_too)
{
    check_cast(cal_cast_from_storage, "i8", Q);
}

TEST(expressed_becomes_storage)
{
    check_cast(cal_cast_expressed_to_storage, "f32", "i8");
}

TEST(the_expressed_type_is_compatible_in_any_container_and_the_element_found_in_all_but_memrefs)
{
    const struct cal_type *type = quantized_type(Q);
    for (size_t c = 0; c < CAL_COUNT(containers); c++) {
        for (size_t e = 0; e < CAL_COUNT(elements); e++) {
            struct cal_value_type value = value_type(wrap(containers[c], elements[e]));
            assert_int_equal(cal_type_is_compatible_expressed(type, &value), e == 1);
            const struct cal_type *found = cal_value_type_quantized(&value);
            if (e == 0 && !is_memref(containers[c]))
                assert_true(found && cal_type_equal(found, type));
            else
                assert_null(found);
        }
    }
}

TEST(the_loose_cast_takes_any_float_in_a_container_but_not_alone)
{
    const struct cal_type *type = quantized_type(Q);
    for (size_t c = 0; c < CAL_COUNT(containers); c++) {
        for (size_t e = 0; e < CAL_COUNT(elements); e++) {
            struct cal_value_type value = value_type(wrap(containers[c], elements[e]));
            bool taken = !is_memref(containers[c]) && (e == 1 || (e == 2 && c > 0));
            assert_int_equal(cal_cast_from_float(type, &value, &value, NULL) == 0, taken);
            assert_prints(&value, wrap(containers[c], taken ? Q : elements[e]));
        }
    }
}

TEST(a_cast_does_not_check_the_shape)
{
    struct cal_value_type value = value_type("tensor<7xf32>");
    assert_int_equal(cal_cast_from_expressed(quantized_type(PER_AXIS), &value, &value, NULL), 0);
    assert_prints(&value, "tensor<7x" PER_AXIS ">");
}

TEST(a_cast_to_a_type_that_the_kind_lacks_is_refused)
{
    struct cal_error err;
    struct cal_value_type value = value_type("!quant.any<i8>");
    assert_int_equal(cal_cast_to_expressed(&value, &value, &err), CAL_EINVALID);
    assert_string_equal(err.message, "this type has no expressed type");
    value = value_type("!quant.calibrated<f32<0.0:1.0>>");
    assert_int_equal(cal_cast_to_storage(&value, &value, &err), CAL_EINVALID);
    assert_string_equal(err.message, "a calibrated type has no storage type");
}

TEST(axes_and_blocks_are_checked_against_a_shape)
{
    const char *const cases[][3] = {
        {Q, "f32", NULL},
        {PER_AXIS, "tensor<0x2xf32>", NULL},
        {PER_AXIS, "tensor<3x?xf32>", NULL},
        {PER_AXIS, "tensor<*xf32>", NULL},
        {PER_AXIS, "f32", "a per-axis type needs a tensor"},
        {PER_AXIS, "vector<2x2xf32>", "a per-axis type needs a tensor"},
        {PER_AXIS, "tensor<2xf32>", "the type has axis 1, and the tensor has rank 1"},
        {PER_AXIS, "tensor<2x3xf32>", "axis 1 has size 3, and the type has 2 scales for it"},
        {BLOCKS, "tensor<5x8xf32>", NULL},
        {BLOCKS, "tensor<?x?xf32>", NULL},
        {BLOCKS, "tensor<*xf32>", "a sub-channel type needs a ranked tensor"},
        {BLOCKS, "tensor<8xf32>", "the type has axis 1, and the tensor has rank 1"},
        {BLOCKS, "tensor<1x8x1xf32>", "the scales nest 2 deep, and the tensor has rank 3"},
        {BLOCKS, "tensor<0x8xf32>", "axis 0 has size 0, which no blocks can divide"},
        {BLOCKS, "tensor<5x7xf32>", "axis 1 has size 7, which blocks of 4 do not divide"},
        {BLOCKS, "tensor<5x12xf32>", "axis 1 has 3 blocks, and the scales have length 2 along it"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        struct cal_error err = {0};
        struct cal_value_type value = value_type(cases[i][1]);
        int rc = cal_type_check_shape(quantized_type(cases[i][0]), &value, &err);
        assert_string_equal(err.message, cases[i][2] ? cases[i][2] : "");
        assert_int_equal(rc, cases[i][2] ? CAL_EINVALID : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(expressed_becomes_quantized),
        cmocka_unit_test(quantized_becomes_expressed),
        cmocka_unit_test(quantized_becomes_signless_storage),
        cmocka_unit_test(storage_becomes_quantized_in_containers_too),
        cmocka_unit_test(expressed_becomes_storage),
        cmocka_unit_test(
            the_expressed_type_is_compatible_in_any_container_and_the_element_found_in_all_but_memrefs),
        cmocka_unit_test(the_loose_cast_takes_any_float_in_a_container_but_not_alone),
        cmocka_unit_test(a_cast_does_not_check_the_shape),
        cmocka_unit_test(a_cast_to_a_type_that_the_kind_lacks_is_refused),
        cmocka_unit_test(axes_and_blocks_are_checked_against_a_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
