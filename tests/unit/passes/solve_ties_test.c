/* Ties, fixed results, fused ops and the floor. */
#include "tests/unit/passes/solving.h"

/* y = Concat(a, b), with the ranges given. */
#define CONCAT(a, b)                                                                \
    "{'outputs': ['y'], 'tensors': {'a': {'range': " a "}, 'b': {'range': " b "}}," \
    " 'ops': [{'op': 'Concat', 'name': 'cat', 'inputs': ['a', 'b'], 'outputs': ['y']}]}"

TEST(concat_widens_its_narrower_input)
{
    solve(CONCAT("[-1, 0.5]", "[0, 1.55]"));
    assert_qparams("a", 0.01, -28);
    assert_qparams("b", 0.01, -28);
    assert_qparams("y", 0.01, -28);
}

TEST(zeros_take_the_type_that_they_are_tied_to)
{
    solve(CONCAT("[0, 0]", "[0, 0.255]"));
    assert_qparams("a", 0.001, -128);
}

TEST(a_tie_that_wipes_out_a_member_widens)
{
    solve(CONCAT("[0, 640]", "[0.1, 0.9]"));
    assert_contains(text_at(tensor("b"), "type"), "<i16:");
    assert_true(scale("b", 0) / 2 < 0.01);
}

TEST(a_tie_that_no_candidate_serves_stays_in_float)
{
    solve(CONCAT("[0, 640000]", "[0.1, 0.9]"));
    assert_type("b", "float");
    assert_type("y", "float");
    assert_contains(text_at(tensor("y"), "reason"), "leaves \"b\", in [0.1, 0.9]");
    assert_non_null(op_entry("float_ops", "cat", -1));
}

TEST(add_leaves_its_operands_free)
{
    solve("{'tensors': {'a': {'range': [0, 2.55]}, 'b': {'range': [0, 25.5]},"
          "             'y': {'range': [0, 51]}},"
          " 'ops': [{'op': 'Add', 'inputs': ['a', 'b'], 'outputs': ['y']}]}");
    assert_qparams("a", 0.01, -128);
    assert_qparams("b", 0.1, -128);
    assert_qparams("y", 0.2, -128);
}

#define ADD_RELU(outputs, sum, relu)                                                        \
    "{'outputs': " outputs ", 'tensors': {'x': {'range': [-5, 5]}, 'sum': {" sum "},"       \
    " 'relu': {" relu "}}, 'ops': [{'op': 'Relu', 'inputs': ['sum'], 'outputs': ['relu']}," \
    " {'op': 'Add', 'inputs': ['x', 'x'], 'outputs': ['sum']}]}"

TEST(a_relu_cuts_the_result_before_it_whichever_was_observed)
{
    solve(ADD_RELU("['relu']", "'range': [-9, 2.55]", ""));
    assert_qparams("sum", 0.01, -128);
    assert_qparams("relu", 0.01, -128);
    solve(ADD_RELU("['relu']", "", "'range': [0, 2.55]"));
    assert_qparams("sum", 0.01, -128);
}

TEST(a_relu_does_not_cut_what_another_reads)
{
    solve(ADD_RELU("['relu', 'sum']", "'range': [-2.55, 2.55]", ""));
    assert_near(scale("sum", 0), 0.02);
    assert_qparams("relu", 0.01, -128);
}

#define SOFTMAX_CONCAT(other)                                               \
    "{'tensors': {'x': {'range': [-5, 5]}, 'other': {'range': " other "}}," \
    " 'ops': [{'op': 'Softmax', 'inputs': ['x'], 'outputs': ['p']},"        \
    "         {'op': 'Concat', 'name': 'cat', 'inputs': ['p', 'other'], 'outputs': ['y']}]}"

TEST(a_fixed_result_spreads_over_a_tie_that_it_covers)
{
    solve(SOFTMAX_CONCAT("[0, 0.5]"));
    assert_type("y", "!quant.uniform<i8:f32, 3.906250e-03:-128>");
    assert_int_equal(section("uses")->via.array.size, 0);
}

TEST(a_fixed_result_is_requantized_rather_than_clip_another)
{
    solve(SOFTMAX_CONCAT("[0, 2.55]"));
    assert_qparams("p", 1.0 / 256, -128);
    assert_qparams("y", 0.01, -128);
    assert_use("cat", 0, "!quant.uniform<i8:f32, 1.000000e-02:-128>");
}

TEST(an_op_without_a_rule_stays_in_float_and_is_listed)
{
    solve("{'inputs': ['x', 'size'], 'outputs': ['odd', 'y'],"
          " 'tensors': {'x': {'range': [0, 2.55]}, 'size': {'dtype': 'i64'}},"
          " 'ops': [{'op': 'Frob', 'name': 'frob', 'inputs': ['x'], 'outputs': ['odd']},"
          "         {'op': 'Reshape', 'inputs': ['x', 'size'], 'outputs': ['y']}]}");
    assert_string_equal(text_at(op_entry("float_ops", "frob", -1), "kind"), "Frob");
    assert_type("odd", "float");
    assert_type("size", "float");
    assert_type("x", "float");
    assert_use("y", 0, "!quant.uniform<i8:f32, 1.000000e-02:-128>");
}

TEST(a_long_chain_needs_no_deep_stack)
{
    enum { LENGTH = 50000 };
    struct cal_buffer graph = {0};
    cal_buffer_puts(&graph, "{'tensors': {'t0': {'range': [0, 2.55]}}, 'ops': [");
    for (int i = LENGTH; i > 0; i--)
        cal_buffer_printf(&graph, "{'op': 'Reshape', 'inputs': ['t%d'], 'outputs': ['t%d']}%s",
                          i - 1, i, i > 1 ? "," : "]}");
    solve(cal_buffer_string(&graph));
    assert_qparams("t50000", 0.01, -128);
    cal_buffer_fini(&graph);
}

TEST(a_cycle_of_ties_is_one_cluster)
{
    solve("{'tensors': {'x': {'range': [-1, 0.5]}, 'y': {'range': [0, 1.55]}},"
          " 'ops': [{'op': 'Min', 'inputs': ['x', 'y'], 'outputs': ['a']},"
          "         {'op': 'Equal', 'inputs': ['a', 'x'], 'outputs': ['same']}]}");
    assert_qparams("x", 0.01, -28);
    assert_qparams("y", 0.01, -28);
    assert_qparams("a", 0.01, -28);
    assert_type("same", "float");
}

static const char two_fixed[] =
    "{'tensors': {'u': {'range': [-4, 4]}}, 'ops': ["
    " {'op': 'Sigmoid', 'inputs': ['u'], 'outputs': ['s']},"
    " {'op': 'Tanh', 'inputs': ['u'], 'outputs': ['t']},"
    " {'op': 'Concat', 'name': 'cat', 'inputs': ['s', 't'], 'outputs': ['y']}]}";

TEST(of_two_fixed_results_the_narrower_is_requantized)
{
    solve(two_fixed);
    assert_qparams("s", 1.0 / 256, -128);
    assert_qparams("t", 1.0 / 128, 0);
    assert_qparams("y", 1.0 / 128, 0);
    assert_use("cat", 0, "!quant.uniform<i8:f32, 7.812500e-03>");
    assert_int_equal(section("uses")->via.array.size, 1);
}

TEST(two_fixed_results_that_must_be_equal_are_an_error)
{
    assert_refused(
        two_fixed, "{'requantize': false}", CAL_EUNSOLVABLE,
        "tensor \"s\": it is fixed at !quant.uniform<i8:f32, 3.906250e-03:-128> by Sigmoid "
        "\"s\", yet is tied through Concat \"cat\" to \"t\", which is fixed at "
        "!quant.uniform<i8:f32, 7.812500e-03> by Tanh \"t\"");
    assert_refused(two_fixed, "{'overrides': [{'match': 's', 'same_as': 't'}]}", CAL_EUNSOLVABLE,
                   "tied through an override to \"t\"");
}

TEST(an_override_can_tie_two_tensors)
{
    solve("{'tensors': {'a': {'range': [-1, 0]}, 'b': {'range': [0, 1.55]}},"
          " 'overrides': [{'match': 'a', 'same_as': 'b'}]}");
    assert_qparams("a", 0.01, -28);
    assert_qparams("b", 0.01, -28);
}

TEST(an_integer_only_target_refuses_a_tie_that_wipes_out_a_member)
{
    assert_refused(CONCAT("[0, 640000]", "[0.1, 0.9]"), "{'target': 'fixed-point'}",
                   CAL_EUNSOLVABLE, "through Concat \"cat\" to \"a\", in [0, 640000]");
}

TEST(a_clip_cuts_at_its_operands_or_attributes)
{
#define ADD_CLIP(rest)                                                                          \
    "{'tensors': {'x': {'range': [-5, 5]}, 'sum': {'range': [-9, 9]}, 'top': {'values': 1.55}," \
    " 'low': {'values': -1}}, 'ops': [{'op': 'Add', 'inputs': ['x', 'x'], 'outputs': ['sum']}," \
    " {'op': 'Clip', 'outputs': ['y'], " rest "}]}"
    solve(ADD_CLIP("'inputs': ['sum', 'low', 'top']"));
    assert_qparams("sum", 0.01, -28);
    assert_type("top", "float");
    solve(ADD_CLIP("'inputs': ['sum'], 'attrs': {'min': -1, 'max': 1.55}"));
    assert_qparams("y", 0.01, -28);
    solve(ADD_CLIP("'inputs': ['sum', '', 'top']"));
    assert_near(scale("sum", 0), 10.55 / 255);
}

TEST(a_saturated_softmax_keeps_its_fixed_type)
{
    OBSERVE("x", 10, 0, 0, 0);
    OBSERVE("p", 1, 0, 0, 0);
    solve("{'inputs': ['x'], 'ops': [{'op': 'Softmax', 'inputs': ['x'], 'outputs': ['p']},"
          " {'op': 'Reshape', 'inputs': ['p'], 'outputs': ['y']}]}");
    assert_qparams("y", 1.0 / 256, -128);
    assert_int_equal(section("uses")->via.array.size, 0);
}

TEST(integer_tensors_are_left_alone)
{
    solve("{'tensors': {'x': {'range': [0, 1]}, 'i': {'dtype': 'i64', 'values': 0}}, 'ops': ["
          " {'op': 'Shape', 'inputs': ['x'], 'outputs': ['shape']},"
          " {'op': 'Gather', 'inputs': ['shape', 'i'], 'outputs': ['n']},"
          " {'op': 'Add', 'inputs': ['n', 'n'], 'outputs': ['twice']},"
          " {'op': 'Reshape', 'inputs': ['x', 'twice'], 'outputs': ['y']}]}");
    assert_type("twice", "float");
    assert_qparams("x", 1.0 / 255, -128);
    assert_int_equal(section("float_ops")->via.array.size, 0);
}

TEST(a_concat_that_does_not_tie_wipes_out_no_part_either)
{
    static const char graph[] =
        "{'inputs': ['x'], 'tensors': {'x': {'range': [0, 1]}, 'boxes': {'range': [0, 640]},"
        " 'scores': {'range': [0.1, 0.9]}, 'w': {'shape': [1, 1], 'values': [1]}}, 'ops': ["
        " {'op': 'Conv', 'inputs': ['x', 'w'], 'outputs': ['boxes']},"
        " {'op': 'Conv', 'inputs': ['x', 'w'], 'outputs': ['scores']},"
        " {'op': 'Concat', 'inputs': ['boxes', 'scores'], 'outputs': ['both']},"
        " {'op': 'Flatten', 'inputs': ['both'], 'outputs': ['flat']},"
        " {'op': 'MatMul', 'inputs': ['flat', 'w'], 'outputs': ['y']}]}";
    static const char *const requests[] = {"{'target': 'onnxruntime'}", "{'target': 'tensorrt'}"};
    for (size_t i = 0; i < CAL_COUNT(requests); i++) {
        solve_with(graph, requests[i]);
        assert_type("both", "float");
        assert_type("flat", "float");
        assert_contains(text_at(tensor("flat"), "reason"), "leaves \"scores\", in [0.1, 0.9]");
        assert_null(op_entry("float_ops", "scores", -1));
    }
}

TEST(a_misspelt_op_is_pointed_out)
{
    solve("{'inputs': ['x'], 'ops': [{'op': 'max_pool ', 'inputs': ['x'], 'outputs': ['y']}]}");
    assert_contains(text_at(op_entry("float_ops", "y", -1), "reason"), "a misspelt MaxPool?");
}

TEST(a_tie_never_drops_the_axis_of_an_override)
{
    observe_rows("a", FLOATS(1, 2, 3, 4), 2, 2, 0);
    observe_rows("b", FLOATS(1, 2, 3, 4), 2, 2, 1);
    assert_refused("{'inputs': ['a', 'b'],"
                   " 'ops': [{'op': 'Max', 'inputs': ['a', 'b'], 'outputs': ['y']}]}",
                   "{'overrides': [{'match': 'a', 'scheme': 'per-axis', 'axis': 0},"
                   " {'match': 'b', 'scheme': 'per-axis', 'axis': 1}]}",
                   CAL_EUNSOLVABLE, "on axis 1, and its tie through Max \"y\" to \"a\" on axis 0");
}

TEST(an_unobserved_pad_holds_the_value_of_its_attribute)
{
    solve("{'tensors': {'x': {'range': [0, 1.55]}},"
          " 'ops': [{'op': 'Pad', 'inputs': ['x'], 'outputs': ['y'], 'attrs': {'value': -1}}]}");
    assert_qparams("y", 0.01, -28);
}

TEST(a_fixed_type_does_not_spread_over_a_resize_that_overshoots_it)
{
    static const char graph[] =
        "{'tensors': {'x': {'range': [-9, 9]}}, 'ops': ["
        " {'op': 'Sigmoid', 'inputs': ['x'], 'outputs': ['p']},"
        " {'op': 'Resize', 'inputs': ['p'], 'outputs': ['y'], 'attrs': {'mode': 'cubic'}}]}";
    OBSERVE("p", 0, 1);
    solve(graph);
    assert_qparams("p", 1.0 / 256, -128);
    assert_near(scale("y", 0), 1.375 * 1.375 / 255);
    OBSERVE("y", -0.1F, 1.175F);
    solve(graph);
    assert_qparams("y", 0.005, -108);
}

TEST(a_cluster_that_breaks_up_is_searched_anew)
{
    OBSERVE("a", 0, 1, 2.55F);
    OBSERVE("b", 0, 1e7F, 2.55e7F);
    solve_with("{'inputs': ['a', 'b'], 'tensors': {'g': {'range': [0, 3]}}, 'ops': ["
               " {'op': 'Gelu', 'inputs': ['a'], 'outputs': ['g']},"
               " {'op': 'Max', 'inputs': ['a', 'b'], 'outputs': ['y']}]}",
               "{}");
    assert_type("y", "float");
    assert_use("g", 0, "!quant.uniform<i8:f32, 1.000000e-02:-128>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_cluster_that_breaks_up_is_searched_anew),
        SOLVE_TEST(a_fixed_type_does_not_spread_over_a_resize_that_overshoots_it),
        SOLVE_TEST(concat_widens_its_narrower_input),
        SOLVE_TEST(zeros_take_the_type_that_they_are_tied_to),
        SOLVE_TEST(a_tie_that_wipes_out_a_member_widens),
        SOLVE_TEST(a_tie_that_no_candidate_serves_stays_in_float),
        SOLVE_TEST(add_leaves_its_operands_free),
        SOLVE_TEST(a_relu_cuts_the_result_before_it_whichever_was_observed),
        SOLVE_TEST(a_relu_does_not_cut_what_another_reads),
        SOLVE_TEST(a_fixed_result_spreads_over_a_tie_that_it_covers),
        SOLVE_TEST(a_fixed_result_is_requantized_rather_than_clip_another),
        SOLVE_TEST(an_op_without_a_rule_stays_in_float_and_is_listed),
        SOLVE_TEST(a_long_chain_needs_no_deep_stack),
        SOLVE_TEST(a_cycle_of_ties_is_one_cluster),
        SOLVE_TEST(of_two_fixed_results_the_narrower_is_requantized),
        SOLVE_TEST(two_fixed_results_that_must_be_equal_are_an_error),
        SOLVE_TEST(an_override_can_tie_two_tensors),
        SOLVE_TEST(an_integer_only_target_refuses_a_tie_that_wipes_out_a_member),
        SOLVE_TEST(a_clip_cuts_at_its_operands_or_attributes),
        SOLVE_TEST(a_saturated_softmax_keeps_its_fixed_type),
        SOLVE_TEST(integer_tensors_are_left_alone),
        SOLVE_TEST(a_concat_that_does_not_tie_wipes_out_no_part_either),
        SOLVE_TEST(a_misspelt_op_is_pointed_out),
        SOLVE_TEST(a_tie_never_drops_the_axis_of_an_override),
        SOLVE_TEST(an_unobserved_pad_holds_the_value_of_its_attribute),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
