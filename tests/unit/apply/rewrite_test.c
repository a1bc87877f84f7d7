#include "tests/unit/apply/layers.h"

#include <inttypes.h>

TEST(scales_and_shifts_fold_into_weights_and_bias)
{
    /* y0 = x0 + 2 x1 + 10 and y1 = 3 x0 + 4 x1 + 20, with x0 = 2 x0' + 1 and x1 = 4 x1' - 1. */
    struct cal_layer layer = {{(float[]){1, 2, 3, 4}, SHAPE(2, 2)},
                              0,
                              1,
                              1,
                              FLOATS(10, 20),
                              .reading = {.scales = FLOATS(2, 4), .shifts = FLOATS(1, -1)},
                              .out_scales = FLOATS(1, 2),
                              .out_shifts = FLOATS(5, 1)};
    apply(layer);
    assert_floats(got.weight, FLOATS(2, 8, 3, 8));
    assert_floats(got.bias, FLOATS(4, 9));
    layer.effective = true;
    apply(layer);
    assert_floats(got.weight, FLOATS(1, 2, 3, 4));
    assert_floats(got.bias, FLOATS(10, 20));
}

TEST(a_norm_has_only_an_output_axis_and_may_gain_a_bias)
{
    apply((struct cal_layer){{(float[]){6, 8}, SHAPE(2, 1, 1)},
                             0,
                             CAL_NO_AXIS,
                             1,
                             .out_scales = FLOATS(2, 4),
                             .out_shifts = FLOATS(1, -2)});
    assert_floats(got.weight, FLOATS(3, 2));
    assert_floats(got.bias, FLOATS(-0.5F, 0.5F));
}

TEST(groups_have_their_own_channels)
{
    const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1};
    struct cal_layer layer = {{ones, SHAPE(4, 2, 1)},
                              0,
                              1,
                              2,
                              .reading.scales = FLOATS(1, 2, 3, 4),
                              .out_scales = FLOATS(1, 0.1F, 0.01F, 0.001F)};
    apply(layer);
    assert_floats(got.weight, FLOATS(1, 2, 10, 20, 300, 400, 3000, 4000));
    layer.out_axis = 1;
    layer.in_axis = 0;
    apply(layer);
    assert_floats(got.weight, FLOATS(1, 10, 2, 20, 300, 3000, 400, 4000));
}

TEST(float_channels_have_no_codes_and_do_not_widen_a_scale)
{
    const float w[] = {900, 800, 127, -254, 700, 600};
    apply((struct cal_layer){{w, SHAPE(3, 2)},
                             1,
                             0,
                             1,
                             .reading.float_channels = INTS(2, 0),
                             .type = OPEN_I8(.kind = CAL_TYPE_PER_LAYER)});
    ASSERT_CODES(0, 0, 64, -127, 0, 0);
    assert_floats(got.scales, FLOATS(2));
    assert_floats(got.float_weights, FLOATS(700, 600, 900, 800));
}

TEST(scales_leave_room_for_pairs_and_keep_their_floor)
{
    const float w[] = {127, -127, 128, 128, 0.5F, 0, 0, 0};
    apply((struct cal_layer){{w, SHAPE(4, 2)},
                             0,
                             1,
                             1,
                             .pair_axes = INTS(1),
                             .least_scale = 0.25F,
                             .type = OPEN_I8(.kind = CAL_TYPE_PER_AXIS)});
    assert_floats(got.scales, FLOATS(1, 2, 0.25F, 1));
    ASSERT_CODES(127, -127, 64, 64, 2, 0, 0, 0);
}

TEST(the_search_finds_scales_that_blocks_fit_exactly)
{
    /* The range alone would give 6 / 7 and 3 / 7. */
    const float w[] = {6, 1, -2, 4, 0.5F, 3, -1, 2};
    struct cal_type type = {CAL_TYPE_SUB_CHANNEL, CAL_FLOAT_F16, cal_storage_of(4, false),
                            .n_blocks = 2, .blocks = (struct cal_block[]){{0, 1}, {1, 4}}};
    apply((struct cal_layer){{w, SHAPE(1, 8)}, 0, 1, 1, .type = &type});
    ASSERT_CODES(14, 9, 6, 12, 9, 14, 6, 12);
    assert_floats(got.scales, FLOATS(1, 0.5F));
}

TEST(means_correct_the_bias)
{
    /* The errors are 0.25 and -0.5, and the means of x' are 4 and 1. */
    struct cal_layer layer = {{(float[]){1.25F, 0.75F}, SHAPE(1, 2, 1)},
                              0,
                              1,
                              1,
                              .reading = {.scales = FLOATS(1, 2),
                                          .type = quantized_type("!quant.uniform<u8:f32, 0.125>")},
                              .type = UNIT,
                              .means = FLOATS(4, 2),
                              .bias_storage = cal_storage_of(32, true)};
    apply(layer);
    ASSERT_CODES(1, 2);
    assert_floats(got.bias, FLOATS(0.5F));
    assert_floats(got.bias_scales, FLOATS(0.125F));
    assert_int_equal(got.bias_codes[0], 4);
    layer.reading.transposed = true;
    layer.reading.strides = INTS(2);
    apply(layer);
    assert_floats(got.bias, FLOATS(0.25F));
}

TEST(inputs_also_correct_for_their_own_clipping)
{
    struct cal_reading reading = {.type = quantized_type("!quant.uniform<u8:f32, 1.0>")};
    struct cal_inputs *inputs;
    assert_int_equal(
        cal_inputs_new(&(struct cal_inputs_options){1, 1, -1, .reading = reading}, &inputs, NULL),
        0);
    struct cal_layer layer = {{(float[]){2.25F}, SHAPE(1, 1)},
                              0,
                              1,
                              1,
                              .reading = reading,
                              .type = UNIT,
                              .inputs = inputs};
    assert_refused(layer, "no rows");
    struct cal_tensor bad = {(float[]){1, NAN}, SHAPE(2, 1)}, x = {(float[]){1, 263}, SHAPE(2, 1)};
    assert_int_equal(cal_inputs_add(inputs, &bad, NULL), CAL_EINVALID);
    assert_int_equal(cal_inputs_add(inputs, &x, NULL), 0);
    apply(layer);
    assert_floats(got.bias, FLOATS(2.25F * 132 - 2 * 128));
    layer.reading.scales = FLOATS(2);
    assert_refused(layer, "another rewrite");
    cal_inputs_free(inputs);
}

TEST(no_bias_and_sum_overflow)
{
    enum { ROWS = 40, COLUMNS = 576 };
    static float w[ROWS * COLUMNS], bias[ROWS], means[COLUMNS / 9];
    uint64_t seed = 1;
    for (int bits = 16; bits <= 32; bits += 4) {
        for (size_t i = 0; i < CAL_COUNT(w); i++)
            w[i] = i < COLUMNS ? 0 : ldexpf(draw(&seed) + 0.5F, -(int)(i / COLUMNS));
        for (size_t r = 0; r < ROWS; r++)
            bias[r] = 100 * draw(&seed);
        for (size_t c = 0; c < CAL_COUNT(means); c++)
            means[c] = 2 + draw(&seed) / 2;
        apply((struct cal_layer){{w, SHAPE(ROWS, COLUMNS / 9, 9)},
                                 0,
                                 1,
                                 1,
                                 {bias, ROWS},
                                 .reading.type = quantized_type("!quant.uniform<u8:f32, 0.01>"),
                                 .type = OPEN_I8(.kind = CAL_TYPE_PER_AXIS),
                                 .rounding = CAL_WEIGHTS_BALANCED,
                                 .accumulator_bits = bits,
                                 .bias_storage = cal_storage_of(32, true),
                                 .means = {means, CAL_COUNT(means)}});
        for (size_t r = 0; r < ROWS; r++) {
            int64_t worst = imaxabs(got.bias_codes[r]);
            for (size_t c = 0; c < COLUMNS; c++)
                worst += 255 * imaxabs(got.codes[r * COLUMNS + c]);
            assert_true(worst < INT64_C(1) << (bits - 1));
            assert_true(fabsf((float)got.bias_codes[r] * got.bias_scales[r] - got.bias[r]) <=
                        got.bias_scales[r] / 2 + 1e-6F * fabsf(got.bias[r]));
        }
    }
}

TEST(a_row_with_no_room_keeps_its_nearest_codes)
{
    const float w[] = {0.4F, 0.3F, 0.4F, 0.3F};
    struct cal_layer layer = {{w, SHAPE(2, 1, 2)},
                              0,
                              1,
                              1,
                              FLOATS(32760, 0),
                              .reading.type = UNIT,
                              .type = UNIT,
                              .rounding = CAL_WEIGHTS_BALANCED,
                              .accumulator_bits = 16};
    apply(layer);
    ASSERT_CODES(0, 0, 1, 0);
    layer.bias = FLOATS(0, 32768);
    assert_int_equal(try_layer(layer), CAL_EUNSOLVABLE);
    assert_contains(got.err.message, "channel 1 would overflow");
    layer.type = layer.reading.type = quantized_type("!quant.uniform<i8:f32, 1.0e20>");
    layer.bias_storage = cal_storage_of(32, true);
    assert_int_equal(try_layer(layer), CAL_EUNSOLVABLE);
    assert_contains(got.err.message, "bias's scale is past the range");
}

TEST(contradictions_are_named)
{
    struct cal_tensor w = {(float[]){1, 2, 3, 4}, SHAPE(2, 2, 1)};
    assert_refused((struct cal_layer){w, 0, 1, 1, .bias = FLOATS(1)},
                   "bias has 1 values, for 2 channels");
    assert_refused((struct cal_layer){w, 0, 1, 1, .out_scales = FLOATS(1, 0)}, "0 for channel 1");
    assert_refused((struct cal_layer){w, 0, 1, 2, .reading.float_channels = INTS(0)}, "groups");
    assert_refused((struct cal_layer){w, 0, 1, 1, .reading.float_channels = INTS(2)}, "holds 2");
    assert_refused(
        (struct cal_layer){w, 0, 1, 1, .reading = {.pads = INTS(0, 1), .shifts = FLOATS(0, 1)}},
        "cannot be shifted");
    assert_refused((struct cal_layer){w, 2, 1, 1, .reading.shifts = FLOATS(1, 1)}, "stacked");
    assert_refused(
        (struct cal_layer){w, 0, 1, 1, .type = UNIT, .rounding = CAL_WEIGHTS_COMPENSATED},
        "needs inputs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scales_and_shifts_fold_into_weights_and_bias),
        cmocka_unit_test(a_norm_has_only_an_output_axis_and_may_gain_a_bias),
        cmocka_unit_test(groups_have_their_own_channels),
        cmocka_unit_test(float_channels_have_no_codes_and_do_not_widen_a_scale),
        cmocka_unit_test(scales_leave_room_for_pairs_and_keep_their_floor),
        cmocka_unit_test(the_search_finds_scales_that_blocks_fit_exactly),
        cmocka_unit_test(means_correct_the_bias),
        cmocka_unit_test(inputs_also_correct_for_their_own_clipping),
        cmocka_unit_test(no_bias_and_sum_overflow),
        cmocka_unit_test(a_row_with_no_room_keeps_its_nearest_codes),
        cmocka_unit_test(contradictions_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
