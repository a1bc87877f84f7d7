#include "tests/unit/passes/solving.h"

/* The explanation's sentences, with a space after each. */
static const char *explain(const char *graph, const char *params)
{
    static char text[4096];
    if (ask(cal_explain_answer, graph, params))
        fail_msg("%s", fixture.err.message);
    msgpack_object_array sentences = section("explanation")->via.array;
    size_t size = 0;
    for (uint32_t i = 0; i < sentences.size; i++)
        size += snprintf(text + size, sizeof text - size, "%s ", string_of(&sentences.ptr[i]));
    return text;
}

#define TIE(a, b)                                                 \
    "{'tensors': {'a': {'range': " a "}, 'b': {'range': " b "}}," \
    " 'ops': [{'op': 'Concat', 'name': 'cat', 'inputs': ['a', 'b'], 'outputs': ['y']}]}"

TEST(a_tied_tensor_names_the_one_that_sets_its_scale)
{
    assert_string_equal(
        explain(TIE("[0, 1]", "[0, 25.5]"), "{'tensor': 'a'}"),
        "\"a\" is !quant.uniform<i8:f32, 1.000000e-01:-128>: per-layer, scale 0.1, zero point "
        "-128. "
        "Its range is [0, 1]: given in the graph. "
        "It is one of 3 tensors and operands that share this type. "
        "The maximum, 25.5, is that of \"b\", tied to it through Concat \"cat\"; it is given in "
        "the "
        "graph. It uses 11 of 256 codes. Its predicted signal-to-noise ratio is 26.0 dB. "
        "Rounding it causes 100% of the outputs' noise, which leaves them 51.1 dB in all; its gain "
        "is estimated through the graph. ");
    solve(TIE("[0, 1]", "[0, 25.5]"));
    assert_true(number_at(tensor("a"), "snr_db", 0) < number_at(tensor("b"), "snr_db", 0));
}

TEST(a_range_far_from_zero_is_said_to_be_widened)
{
    OBSERVE("x", 1000, 1020, NAN);
    const char *text = explain(NULL, "{'tensor': 'x', 'method': 'minmax'}");
    assert_contains(text, "widened from 1000 to hold zero");
    assert_contains(text, "2 finite values of it, in 1 batch.");
    assert_contains(text, "Its 1 NaN, ");
}

TEST(earlier_candidates_are_said_to_have_lost)
{
    assert_contains(explain(TIE("[0.1, 0.9]", "[0, 640]"), "{'tensor': 'b'}"),
                    "i8 per-layer lost: a step of 2.51 leaves \"a\", in [0.1, 0.9], 0.0 dB, under "
                    "the floor of 15, as it is tied through Concat \"cat\" to \"b\", in [0, 640]");
    assert_contains(explain(TIE("[0.1, 0.9]", "[0, 1e6]"), "{'tensor': 'a'}"),
                    "Its reader Concat \"cat\" stays in float: its result \"y\" stays in float");
}

TEST(an_override_and_a_kernel_are_named)
{
    static const char graph[] =
        "{'tensors': {'u': {'range': [-4, 4]}, 'big': {'range': [0, 2]}}, 'ops': ["
        " {'op': 'Sigmoid', 'name': 'gate', 'inputs': ['u'], 'outputs': ['p']},"
        " {'op': 'Concat', 'name': 'cat', 'inputs': ['p', 'big'], 'outputs': ['y']}],"
        " 'overrides': [{'match': 'u*', 'type': '!quant.uniform<i8:f32, 0.01>'}]}";
    const char *text = explain(graph, "{'tensor': 'p'}");
    assert_contains(text, "The kernel of Sigmoid \"gate\" requires this type");
    assert_contains(text, "As operand 0 of Concat \"cat\" it is requantized to");
    text = explain(graph, "{'tensor': 'u'}");
    assert_contains(text, "The override for \"u*\" forces this type");
    assert_contains(text, "and saturates");
}

TEST(a_bias_and_a_raised_weight_are_explained)
{
    static const char graph[] =
        "{'tensors': {'x': {'range': [0, 51]}, 'y': {'range': [0, 9]}, 'b': {'values': [3]},"
        " 'w': {'shape': [1, 1], 'values': [2e-8]}},"
        " 'ops': [{'op': 'Gemm', 'name': 'fc', 'inputs': ['x', 'w', 'b'], 'outputs': ['y']}]}";
    assert_contains(explain(graph, "{'tensor': 'b'}"), "the scale of \"x\" times that of \"w\"");
    assert_contains(explain(graph, "{'tensor': 'w'}"), "1 of its 1 scales rose");
}

TEST(an_unknown_tensor_is_not_found)
{
    assert_int_equal(ask(cal_explain_answer, TIE("[0, 1]", "[0, 1]"), "{'tensor': 'z'}"),
                     CAL_ENOTFOUND);
    assert_contains(fixture.err.message, "no tensor \"z\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_tied_tensor_names_the_one_that_sets_its_scale),
        SOLVE_TEST(a_range_far_from_zero_is_said_to_be_widened),
        SOLVE_TEST(earlier_candidates_are_said_to_have_lost),
        SOLVE_TEST(an_override_and_a_kernel_are_named),
        SOLVE_TEST(a_bias_and_a_raised_weight_are_explained),
        SOLVE_TEST(an_unknown_tensor_is_not_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
