/* Weights, biases and accumulators. */
#include "tests/unit/passes/solving.h"

/* y = x * w^T + b, with the descriptions of the tensors given. */
#define GEMM(x, w, b)                                                                    \
    "{'inputs': ['x'], 'outputs': ['y'],"                                                \
    " 'tensors': {'x': {" x "}, 'y': {'range': [-4, 8]}, 'w': {" w "}, 'b': {" b "}},"   \
    " 'ops': [{'op': 'Gemm', 'name': 'fc', 'inputs': ['x', 'w', 'b'], 'outputs': ['y']," \
    "          'attrs': {'transB': 1}}]}"

TEST(a_bias_takes_the_scale_of_input_times_weight)
{
    solve(GEMM("'range': [0, 2.55]", "'shape': [2, 2], 'values': [1.27, 0.5, -2.54, 0.1]",
               "'shape': [2], 'values': [3, -1]"));
    assert_type("x", "!quant.uniform<i8:f32, 1.000000e-02:-128>");
    assert_type("w", "!quant.uniform<i8<-127:127>:f32:0, {1.000000e-02,2.000000e-02}>");
    assert_type("b", "!quant.uniform<i32:f32:0, {1.000000e-04,2.000000e-04}>");
    assert_string_equal(text_at(tensor("b"), "scheme"), "explicit-scale");
    assert_qparams("y", 12.0 / 255, -43);
    assert_int_equal(section("uses")->via.array.size, 0);
}

TEST(streamed_weights_solve_like_given_ones)
{
    observe_rows("w", FLOATS(1.27F, 0.5F, -2.54F, 0.1F), 2, 2, 0);
    OBSERVE("b", 3, -1);
    solve(GEMM("'range': [0, 2.55]", "", ""));
    assert_type("b", "!quant.uniform<i32:f32:0, {1.000000e-04,2.000000e-04}>");
}

TEST(slices_along_another_axis_are_not_used)
{
    observe_rows("w", FLOATS(1.27F, 0.5F, -2.54F, 0.1F), 2, 2, 1);
    solve(GEMM("'range': [0, 2.55]", "", "'values': [3, -1]"));
    assert_type("w", "!quant.uniform<i8<-127:127>:f32, 2.000000e-02>");
    assert_type("b", "!quant.uniform<i32:f32, 2.000000e-04>");
}

TEST(a_dead_channel_keeps_its_bias)
{
    solve(GEMM("'range': [0, 255]", "'shape': [2, 2], 'values': [0, 0, 0.0127, -0.005]",
               "'values': [0.4, 0]"));
    assert_near(scale("w", 1), 1e-4);
    assert_true(fabs(rint(0.4 / scale("b", 0)) * scale("b", 0) - 0.4) < 1e-5);
}

TEST(an_input_of_zeros_keeps_the_bias)
{
    solve(GEMM("'range': [0, 0]", "'shape': [1, 1], 'values': [1.27]", "'values': [0.003]"));
    assert_true(fabs(rint(0.003 / scale("b", 0)) * scale("b", 0) - 0.003) < 1e-6);
}

TEST(tiny_weights_rise_until_the_bias_fits)
{
    solve(GEMM("'range': [0, 51]", "'shape': [2, 2], 'values': [2e-8, -2e-8, 1.27, 0.5]",
               "'values': [3, -1]"));
    assert_true(scale("w", 0) >= 6.985e-9 && scale("w", 0) < 7e-9);
    assert_near(scale("b", 0), 0.2 * scale("w", 0));
    assert_near(scale("w", 1), 0.01);
    assert_near(-1 / scale("b", 1), -500);
}

TEST(the_accumulator_has_room_for_bias_and_products)
{
    static const int depths[] = {64, 4096, 100000};
    for (size_t i = 0; i < CAL_COUNT(depths); i++) {
        float *row = malloc(depths[i] * sizeof *row);
        assert_non_null(row);
        for (int k = 0; k < depths[i]; k++)
            row[k] = 1e-5F;
        observe_rows("w", row, 1, depths[i], 0);
        free(row);
        solve(GEMM("'range': [0, 2.55]", "", "'values': [5]"));
        double sum = rint(5 / scale("b", 0)) + 255.0 * depths[i] * rint(1e-5 / scale("w", 0));
        assert_true(sum < 0x1p31);
        reset(NULL);
    }
}

TEST(a_shared_bias_has_a_type_for_each_use)
{
    solve("{'inputs': ['x1', 'x2'], 'tensors': {'x1': {'range': [0, 2.55]},"
          " 'x2': {'range': [0, 25.5]}, 'y1': {'range': [1, 5]}, 'y2': {'range': [1, 34]},"
          " 'w': {'shape': [1, 1], 'values': [1.27]}, 'b': {'values': [1]}},"
          " 'ops': [{'op': 'Gemm', 'inputs': ['x2', 'w', 'b'], 'outputs': ['y2']},"
          "         {'op': 'Gemm', 'inputs': ['x1', 'w', 'b'], 'outputs': ['y1']}]}");
    assert_near(scale("w", 0), 0.01);
    assert_near(scale("b", 0), 1e-4);
    assert_near(number_at(op_entry("uses", "y2", 2), "scales", 0), 1e-3);
    assert_int_equal(section("uses")->via.array.size, 1);
}

TEST(one_bias_value_for_all_channels_needs_one_weight_scale)
{
    solve(GEMM("'range': [0, 2.55]", "'shape': [2, 1], 'values': [1.27, 0.5]", "'values': 3"));
    assert_type("b", "!quant.uniform<i32:f32, 1.000000e-04>");
}

TEST(a_bias_of_the_wrong_length_is_an_error)
{
    assert_refused(
        GEMM("'range': [0, 1]", "'shape': [2, 1], 'values': [1, 2]", "'values': [1, 2, 3]"), "{}",
        CAL_EUNSOLVABLE, "it has 3 values, and weight \"w\" has 2 channels on axis 0");
}

TEST(a_bf16_scale_may_be_under_the_epsilon)
{
    solve(GEMM("'dtype': 'bf16', 'range': [0, 1]",
               "'dtype': 'bf16', 'shape': [1, 1], 'values': [0.126953125]",
               "'dtype': 'bf16', 'values': [1]"));
    assert_true(fabs(scale("w", 0) / 0.001 - 1) < 0.01);
}

TEST(f16_scales_are_never_zero)
{
    solve(GEMM("'dtype': 'f16', 'range': [0, 0.0255]",
               "'dtype': 'f16', 'shape': [1, 1], 'values': [0.0127]",
               "'dtype': 'f16', 'values': [0.01]"));
    assert_contains(text_at(tensor("w"), "type"), ":f16:0, ");
    assert_type("b", "float");
    solve("{'tensors': {'x': {'dtype': 'f16', 'range': [0, 2e-6]}}}");
    assert_qparams("x", 0x1p-24, -128);
}

/* y = op(x, w, ...), where the scales tell rows from columns. */
#define SQUARE(shape, ops)                                                                    \
    "{'inputs': ['x'], 'tensors': {'x': {'range': [0, 2.55]}, 'y': {'range': [0, 9]},"        \
    " 'w': {'shape': " shape ", 'values': [1.27, 2.54, 0.1, 12.7]}, 'b': {'values': [1, 1]}," \
    " 'b4': {'values': [1, 1, 1, 1]}}, 'ops': [{'outputs': ['y'], " ops "}]}"
#define BY_ROW ":0, {2.000000e-02,1.000000e-01}>"
#define BY_COLUMN ":1, {1.000000e-02,1.000000e-01}>"

TEST(each_op_has_its_channel_axis)
{
    static const char *const cases[][2] = {
        {SQUARE("[2, 2, 1, 1]", "'op': 'Conv', 'inputs': ['x', 'w', 'b']"), BY_ROW},
        {SQUARE("[2, 2, 1, 1]", "'op': 'ConvTranspose', 'inputs': ['x', 'w', 'b']"), BY_COLUMN},
        {SQUARE("[2, 2]", "'op': 'MatMul', 'inputs': ['x', 'w']"), BY_COLUMN},
        {SQUARE("[2, 2]", "'op': 'Gemm', 'inputs': ['x', 'w', 'b']"), BY_COLUMN},
        {SQUARE("[2, 2]", "'op': 'Gemm', 'inputs': ['x', 'w'], 'attrs': {'transB': 1}"), BY_ROW},
        {SQUARE("[4]", "'op': 'MatMul', 'inputs': ['x', 'w']"), ":f32, 1.000000e-01>"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        solve(cases[i][0]);
        assert_contains(text_at(tensor("w"), "type"), cases[i][1]);
    }
}

TEST(the_channel_axis_follows_a_transpose)
{
    solve(SQUARE("[2, 2]", "'op': 'MatMul', 'inputs': ['x', 't']},"
                           " {'op': 'Transpose', 'inputs': ['w'], 'outputs': ['t']"));
    assert_contains(text_at(tensor("w"), "type"), BY_ROW);
    assert_contains(text_at(tensor("t"), "type"), ":1, {2.000000e-02,1.000000e-01}>");
    assert_int_equal(section("uses")->via.array.size, 0);
}

TEST(the_groups_of_a_transposed_convolution_repeat_its_scales)
{
    solve(SQUARE("[2, 2, 1, 1]", "'op': 'ConvTranspose', 'inputs': ['x', 'w', 'b4']"));
    assert_near(scale("b4", 2), 1e-4);
    assert_near(scale("b4", 3), 1e-3);
}

TEST(a_scaled_gemm_stays_in_float)
{
    solve(SQUARE("[2, 2]", "'op': 'Gemm', 'inputs': ['x', 'w', 'b'], 'attrs': {'beta': 2}"));
    assert_contains(text_at(op_entry("float_ops", "y", -1), "reason"), "beta to be 1");
}

TEST(a_graph_that_lists_no_inputs_still_has_its_weights)
{
    observe_rows("w", FLOATS(1.27F, 2.54F), 2, 1, 0);
    solve("{'tensors': {'x': {'range': [0, 2.55]}, 'y': {'range': [0, 9]}, 'w': {},"
          " 'b': {'range': [0, 1]}}, 'ops': [{'op': 'Conv', 'inputs': ['x', 'w', 'b'], 'outputs': "
          "['y']}]}");
    assert_type("b", "!quant.uniform<i32:f32:0, {1.000000e-04,2.000000e-04}>");
}

TEST(known_values_need_only_the_room_that_they_take)
{
    /* Row 0 sums to 258 steps of 255 each, which fits 18 bits; 8 times its peak would not. */
    static const char graph[] =
        GEMM("'range': [0, 2.55]",
             "'shape': [2, 8], 'values': [1.27, -1.27, 0.01, 0.01, 0, 0, 0.01, 0.01,"
             " 1.27, 1.27, 1.27, 1.27, -1.27, -1.27, -1.27, -1.27]",
             "'values': [1, 1]");
    solve_with(graph, "{'target': {'base': 'int8',"
                      " 'activations': [{'storage': 'i8', 'accumulator_bits': 18}]}}");
    assert_near(scale("w", 0), 0.01);
    double sum = rint(1 / scale("b", 1)) + 255 * 8 * rint(1.27 / scale("w", 1));
    assert_true(sum < 0x1p17 && sum > 0.98 * 0x1p17);
}

TEST(an_attribute_that_sets_the_axis_is_never_passed_over)
{
#define GEMM_WITH(attrs) SQUARE("[2, 2]", "'op': 'Gemm', 'inputs': ['x', 'w'], 'attrs': " attrs)
    assert_refused(GEMM_WITH("{'transb': 1}"), "{}", CAL_EINVALID, "\"transb\" is not one of");
    assert_refused(GEMM_WITH("{'transB': '1'}"), "{}", CAL_EINVALID, "attrs: transB: ");
    solve(GEMM_WITH("{'transB': true, 'transA': null}"));
    assert_contains(text_at(tensor("w"), "type"), BY_ROW);
}

TEST(a_bias_refuses_an_axis_that_it_lacks)
{
    assert_refused(SQUARE("[2, 2]", "'op': 'Gemm', 'inputs': ['x', 'w', 'b']"),
                   "{'overrides': [{'match': 'b', 'scheme': 'per-axis', 'axis': 1}]}",
                   CAL_EUNSOLVABLE, "along its last axis");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_bias_takes_the_scale_of_input_times_weight),
        SOLVE_TEST(streamed_weights_solve_like_given_ones),
        SOLVE_TEST(slices_along_another_axis_are_not_used),
        SOLVE_TEST(a_dead_channel_keeps_its_bias),
        SOLVE_TEST(an_input_of_zeros_keeps_the_bias),
        SOLVE_TEST(tiny_weights_rise_until_the_bias_fits),
        SOLVE_TEST(the_accumulator_has_room_for_bias_and_products),
        SOLVE_TEST(a_shared_bias_has_a_type_for_each_use),
        SOLVE_TEST(one_bias_value_for_all_channels_needs_one_weight_scale),
        SOLVE_TEST(a_bias_of_the_wrong_length_is_an_error),
        SOLVE_TEST(a_bf16_scale_may_be_under_the_epsilon),
        SOLVE_TEST(f16_scales_are_never_zero),
        SOLVE_TEST(each_op_has_its_channel_axis),
        SOLVE_TEST(the_channel_axis_follows_a_transpose),
        SOLVE_TEST(the_groups_of_a_transposed_convolution_repeat_its_scales),
        SOLVE_TEST(a_scaled_gemm_stays_in_float),
        SOLVE_TEST(a_graph_that_lists_no_inputs_still_has_its_weights),
        SOLVE_TEST(known_values_need_only_the_room_that_they_take),
        SOLVE_TEST(an_attribute_that_sets_the_axis_is_never_passed_over),
        SOLVE_TEST(a_bias_refuses_an_axis_that_it_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
