/* Overrides: each is honoured or refused. */
#include "tests/unit/passes/solving.h"

#define I8(qparams) "!quant.uniform<i8:f32, " qparams ">"
#define PIN(name, type) "{'match': '" name "', 'type': '" type "'}"
#define WITH(overrides) "{'method': 'minmax', 'overrides': [" overrides "]}"

static const char layers[] =
    "{'inputs': ['x'], 'outputs': ['y'], 'tensors': {'x': {'range': [0, 51]},"
    " 'h': {'range': [-4, 8]}, 'y': {'range': [0, 2.55]}, 'b': {'values': [3]},"
    " 'w': {'shape': [1, 1], 'values': [1.27]}, 'v': {'shape': [1, 1], 'values': [2.54]}},"
    " 'ops': [{'op': 'Gemm', 'name': 'fc', 'inputs': ['x', 'w', 'b'], 'outputs': ['h']},"
    "         {'op': 'Reshape', 'inputs': ['h'], 'outputs': ['flat']},"
    "         {'op': 'MatMul', 'name': 'head', 'inputs': ['flat', 'v'], 'outputs': ['y']}]}";

TEST(a_pinned_type_spreads_over_ties_and_into_the_bias)
{
    solve_with(layers, WITH(PIN("x", I8("0.5:-100")) "," PIN("flat", I8("0.01"))));
    assert_qparams("x", 0.5, -100);
    assert_near(scale("b", 0), 0.005);
    assert_qparams("h", 0.01, 0);
}

TEST(a_storage_a_range_and_a_scheme_can_be_forced)
{
    solve_with(
        layers,
        WITH(PIN("x", "!quant.any<u4:f32>") "," /**/
             PIN("h", "!quant.calibrated<f32<0.0:2.55>>") ","
                                                          "{'match': 'w', 'scheme': 'per-layer'}"));
    assert_type("x", "!quant.uniform<u4:f32, 3.400000e+00>");
    assert_qparams("flat", 0.01, -128);
    assert_type("w", "!quant.uniform<i8<-127:127>:f32, 1.000000e-02>");
}

TEST(a_forced_storage_beats_the_floor)
{
    solve_with(layers, WITH(PIN("x", "!quant.any<u1:f32>")));
    assert_contains(text_at(tensor("x"), "type"), "<u1:");
}

TEST(an_op_goes_to_float_with_its_weight_and_bias)
{
    static const char *const ways[] = {
        WITH("{'op': 'Gemm', 'type': 'float'}"), WITH("{'op': 'f?', 'type': 'float'}"),
        WITH(PIN("fc", "float")), WITH(PIN("w", "float")), WITH("{'match': 'x', 'type': null}")};
    for (size_t i = 0; i < CAL_COUNT(ways); i++) {
        solve_with(layers, ways[i]);
        assert_type("x", "float");
        assert_type("w", "float");
        assert_type("b", "float");
        assert_near(scale("v", 0), 0.02);
        assert_non_null(op_entry("float_ops", "fc", -1));
    }
}

TEST(the_more_specific_override_wins_in_any_order)
{
    static const char graph[] =
        "{'tensors': {'enc.0': {}, 'enc.1': {}, 'dec': {}, 'a[0]': {}}, 'overrides': ["
        " {'match': 'enc.1', 'range': [0, 255]}, {'match': '*', 'range': [0, 2.55]},"
        " {'match': 'enc.*', 'range': [0, 25.5]}, {'match': 'a[0]', 'range': [0, 51]}]}";
    solve(graph);
    assert_near(scale("dec", 0), 0.01);
    assert_near(scale("enc.0", 0), 0.1);
    assert_near(scale("enc.1", 0), 1);
    assert_near(scale("a[0]", 0), 0.2);
    solve_with(graph, WITH(PIN("e*", I8("0.5"))));
    assert_near(scale("enc.1", 0), 0.5);
}

TEST(each_way_out_serves_a_tensor_without_data)
{
    static const char experts[] =
        "{'tensors': {'a': {'range': [0, 2.55]}, 'idle': {}, 'y': {'range': [0, 5]}},"
        " 'ops': [{'op': 'Add', 'inputs': ['a', 'idle'], 'outputs': ['y']}]}";
    assert_refused(experts, "{}", CAL_EUNSOLVABLE, "tensor \"idle\": never observed");
    solve_with(experts, WITH("{'match': 'idle', 'range_of': 'a'}"));
    assert_qparams("idle", 0.01, -128);
    solve_with(experts, WITH(PIN("idle", I8("0.5"))));
    assert_qparams("idle", 0.5, 0);
    solve_with(experts, WITH(PIN("idle", "float")));
    assert_type("idle", "float");
}

TEST(two_pins_on_one_tie_are_requantized_or_refused)
{
#define PINS PIN("h", I8("0.5")) "," PIN("flat", I8("0.25"))
    solve_with(layers, WITH(PINS));
    assert_qparams("h", 0.5, 0);
    assert_use("flat", 0, I8("2.500000e-01"));
    assert_refused(
        layers, "{'requantize': false, 'overrides': [" PINS "]}", CAL_EUNSOLVABLE,
        "tied through Reshape \"flat\" to \"h\", which is pinned to " I8("5.000000e-01"));
}

TEST(a_pin_does_not_destroy_a_tensor_that_it_is_tied_to)
{
    solve_with("{'tensors': {'a': {}, 'b': {'range': [0, 25.5]}},"
               " 'ops': [{'op': 'Concat', 'inputs': ['a', 'b'], 'outputs': ['y']}]}",
               WITH(PIN("a", I8("0.01:-128"))));
    assert_qparams("a", 0.01, -128);
    assert_qparams("b", 0.1, -128);
}

#define X_PIN PIN("x", I8("0.2:-128"))
#define BIAS_PIN(scale) PIN("b", "!quant.uniform<i32:f32, " scale ">")

TEST(a_pinned_bias_sets_a_free_weight)
{
    solve_with(layers, WITH(X_PIN "," BIAS_PIN("0.005")));
    assert_near(scale("w", 0), 0.025);
    assert_near(scale("b", 0), 0.005);
}

TEST(a_pinned_bias_that_cannot_hold_is_an_error)
{
    assert_refused(
        layers, WITH(X_PIN "," BIAS_PIN("0.005") "," PIN("w", I8("0.01"))), CAL_EUNSOLVABLE,
        "tensor \"b\": an override pins its scale at 0.005, and Gemm \"fc\" needs 0.002: "
        "the scale 0.2 of \"x\" (pinned) times 0.01 of \"w\" (pinned)");
    assert_refused(layers, WITH(X_PIN "," BIAS_PIN("1.0e-10")), CAL_EUNSOLVABLE, "overflow int32");
    assert_refused(layers, WITH(X_PIN "," BIAS_PIN("0.001")), CAL_EUNSOLVABLE,
                   "weight scale 0.005, and its weights need at least 0.01");
    assert_refused(layers, WITH(PIN("w", I8("1.0e-12"))), CAL_EUNSOLVABLE, "would overflow");
    assert_refused(layers, WITH(PIN("b", "!quant.any<i8:f32>")), CAL_EUNSOLVABLE, "must be i32");
}

TEST(an_override_that_a_kernel_beats_is_an_error)
{
    static const char sigmoid[] = "{'tensors': {'u': {'range': [-4, 4]}},"
                                  " 'ops': [{'op': 'Sigmoid', 'inputs': ['u'], 'outputs': ['p']}]}";
    assert_refused(sigmoid, WITH(PIN("p", I8("0.5"))), CAL_EUNSOLVABLE,
                   "Sigmoid \"p\" fixes it at " I8("3.906250e-03:-128"));
    assert_refused(sigmoid, WITH("{'match': 'p', 'range': [0, 2]}"), CAL_EUNSOLVABLE, "fixes it");
    solve_with(sigmoid, WITH(PIN("p", I8("0.00390625:-128"))));
    solve_with(sigmoid, WITH(PIN("p", "!quant.any<i16:f32>")));
    assert_qparams("p", 0x1p-15, 0);
}

TEST(a_type_that_does_not_fit_its_tensor_is_refused)
{
    static const char graph[] = "{'tensors': {'x': {'shape': [2, 3], 'dtype': 'f32'}}}";
    assert_refused(graph, WITH(PIN("x", I8("1.0:300"))), CAL_EINVALID, "the zero point is 300");
    assert_refused(graph, WITH(PIN("x", "!quant.uniform<i8:f32:1, {1.0,2.0}>")), CAL_EUNSOLVABLE,
                   "axis 1 has size 3, and the type has 2 scales");
    assert_refused(graph, WITH(PIN("x", "!quant.uniform<i8:f32:2, {1.0}>")), CAL_EUNSOLVABLE,
                   "axis 2, and the tensor has rank 2");
    assert_refused(graph, WITH(PIN("x", "!quant.uniform<i8:f16, 1.0>")), CAL_EUNSOLVABLE,
                   "expressed type is f16, and the tensor is f32");
}

TEST(a_bad_override_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {WITH(PIN("nothing*", "float")), "it matches no float tensor and no op"},
        {WITH("{'op': 'Conv', 'type': 'float'}"), "it matches no op"},
        {WITH("{'match': 'x'}"), "it forces nothing"},
        {WITH("{'macth': 'x'}"), "override 0: unknown key \"macth\""},
        {WITH(PIN("x", "int8")), "override for \"x\": type: "},
        {WITH("{'match': 'x', 'scheme': 'per-channel'}"), "not one of: per-layer per-axis"},
        {WITH("{'match': 'x', 'range_of': 'z'}"), "there is no float tensor \"z\""},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++)
        assert_refused(layers, cases[i][0], CAL_EINVALID, cases[i][1]);
    assert_refused(layers, WITH(PIN("x", I8("0.5")) "," PIN("x", "float")), CAL_EUNSOLVABLE,
                   "disagree");
}

#define PER_AXIS(name) WITH("{'match': '" name "', 'scheme': 'per-axis'}")
#define TWO_CHANNELS(axis) "!quant.uniform<i8:f32:" axis ", {1.000000e-02,1.000000e-01}>"

TEST(tied_activations_are_solved_per_axis_from_their_slices)
{
    observe_rows("a", FLOATS(1.27F, 3, -0.5F, 1), 2, 2, 1);
    observe_rows("b", FLOATS(0.3F, -12.7F), 1, 2, 1);
    solve_with(
        "{'inputs': ['a', 'b'], 'ops': ["
        " {'op': 'Concat', 'inputs': ['a', 'b'], 'outputs': ['c'], 'attrs': {'axis': 0}},"
        " {'op': 'Transpose', 'inputs': ['c'], 'outputs': ['t'], 'attrs': {'perm': [1, 0]}}]}",
        PER_AXIS("a"));
    assert_type("a", TWO_CHANNELS("1"));
    assert_type("b", TWO_CHANNELS("1"));
    assert_type("c", TWO_CHANNELS("1"));
    assert_type("t", TWO_CHANNELS("0"));
}

TEST(an_op_that_moves_channels_cannot_carry_their_scales)
{
    observe_rows("a", FLOATS(1.27F, 12.7F), 1, 2, 1);
    solve_with("{'inputs': ['a'], 'ops': [{'op': 'Reshape', 'inputs': ['a'], 'outputs': ['r']},"
               " {'op': 'Concat', 'inputs': ['a', 'a'], 'outputs': ['c'], 'attrs': {'axis': 1}}]}",
               PER_AXIS("a"));
    assert_type("a", TWO_CHANNELS("1"));
    assert_int_equal(section("float_ops")->via.array.size, 2);
}

TEST(a_product_takes_a_per_axis_input_requantized)
{
    observe_rows("x", FLOATS(1.27F, 12.7F), 1, 2, 1);
    solve_with("{'inputs': ['x'], 'tensors': {'y': {'range': [0, 9]}, 'w': {'values': [1, 2]}},"
               " 'ops': [{'op': 'MatMul', 'inputs': ['x', 'w'], 'outputs': ['y']}]}",
               PER_AXIS("x"));
    assert_type("x", TWO_CHANNELS("1"));
    assert_string_equal(text_at(op_entry("uses", "y", 0), "scheme"), "per-layer");
}

TEST(a_negative_axis_counts_from_the_last)
{
    solve_with("{'tensors': {'w': {'shape': [1, 2], 'values': [1.27, 12.7]}}}",
               WITH("{'match': 'w', 'scheme': 'per-axis', 'axis': -1}"));
    assert_contains(text_at(tensor("w"), "type"), ":f32:1, {1.000000e-02,1.000000e-01}");
    assert_refused(layers, PER_AXIS("x"), CAL_EUNSOLVABLE, "no member was observed along an axis");
}

TEST(a_pin_outlasts_a_tie_that_goes_to_float)
{
    solve_with("{'tensors': {'a': {}, 'b': {'range': [0, 1e7]}},"
               " 'ops': [{'op': 'Equal', 'inputs': ['a', 'b'], 'outputs': ['same']}]}",
               WITH(PIN("a", I8("0.01:-128"))));
    assert_qparams("a", 0.01, -128);
    assert_non_null(op_entry("float_ops", "same", -1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_pinned_type_spreads_over_ties_and_into_the_bias),
        SOLVE_TEST(a_storage_a_range_and_a_scheme_can_be_forced),
        SOLVE_TEST(a_forced_storage_beats_the_floor),
        SOLVE_TEST(an_op_goes_to_float_with_its_weight_and_bias),
        SOLVE_TEST(the_more_specific_override_wins_in_any_order),
        SOLVE_TEST(each_way_out_serves_a_tensor_without_data),
        SOLVE_TEST(two_pins_on_one_tie_are_requantized_or_refused),
        SOLVE_TEST(a_pin_does_not_destroy_a_tensor_that_it_is_tied_to),
        SOLVE_TEST(a_pinned_bias_sets_a_free_weight),
        SOLVE_TEST(a_pinned_bias_that_cannot_hold_is_an_error),
        SOLVE_TEST(an_override_that_a_kernel_beats_is_an_error),
        SOLVE_TEST(a_type_that_does_not_fit_its_tensor_is_refused),
        SOLVE_TEST(a_bad_override_is_refused_with_its_cause),
        SOLVE_TEST(tied_activations_are_solved_per_axis_from_their_slices),
        SOLVE_TEST(an_op_that_moves_channels_cannot_carry_their_scales),
        SOLVE_TEST(a_product_takes_a_per_axis_input_requantized),
        SOLVE_TEST(a_negative_axis_counts_from_the_last),
        SOLVE_TEST(a_pin_outlasts_a_tie_that_goes_to_float),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
