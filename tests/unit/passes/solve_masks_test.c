/* Attention masks, and other ranges that only look like them. */
#include "tests/unit/passes/solving.h"

static const char attention[] =
    "{'inputs': ['q', 'm', 'v'], 'outputs': ['y'], 'ops': ["
    " {'op': 'MatMul', 'inputs': ['q', 'q'], 'outputs': ['s']},"
    " {'op': 'Add', 'inputs': ['s', 'm'], 'outputs': ['sum']},"
    " {'op': 'Reshape', 'inputs': ['sum'], 'outputs': ['rows']},"
    " {'op': 'Softmax', 'inputs': ['rows'], 'outputs': ['p']},"
    " {'op': 'MatMul', 'inputs': ['p', 'v'], 'outputs': ['y']}],"
    " 'tensors': {'q': {'range': [-2, 2]}, 'v': {'range': [-2, 2]}, 'y': {'range': [-2, 2]}}}";

static void observe_attention(float least_score, float mask)
{
    OBSERVE("s", least_score, 6, 1, 3);
    OBSERVE("m", 0, 0, 0, mask);
    OBSERVE("sum", least_score, 6, 1, 3 + mask);
    OBSERVE("p", 0.0003F, 0.993F, 0.0067F, 0);
}

TEST(a_mask_and_the_masked_scores_stay_in_float)
{
    static const float masks[] = {-3.4028235e38F, -INFINITY, -1e9F, -65504, -1e4F, -9984, -100};
    static const char *const requests[] = {"{}", "{'target': 'int16x8', 'method': 'minmax'}"};
    for (size_t i = 0; i < CAL_COUNT(masks) * CAL_COUNT(requests); i++) {
        observe_attention(-2, masks[i / 2]);
        solve_with(attention, requests[i % 2]);
        assert_type("m", "float");
        assert_type("sum", "float");
        assert_type("rows", "float");
        assert_contains(text_at(tensor("sum"), "reason"), "attention mask");
        assert_true(scale("s", 0) < 0.04 && scale("p", 0) < 0.004);
        reset(NULL);
    }
}

TEST(a_mask_of_minus_100_is_found_beside_high_scores)
{
    OBSERVE("s", -20, 60, 1, 30);
    OBSERVE("m", 0, 0, 0, -100);
    OBSERVE("sum", -20, 60, 1, -70);
    OBSERVE("p", 0, 1, 0, 0);
    solve(attention);
    assert_contains(text_at(tensor("m"), "reason"), "attention mask");
    assert_contains(text_at(tensor("rows"), "reason"), "attention mask");
    solve("{'inputs': ['s'], 'tensors': {'biased': {'values': [40, 0, -3, -100]}}, 'ops': ["
          " {'op': 'Add', 'inputs': ['s', 'biased'], 'outputs': ['sum']},"
          " {'op': 'Softmax', 'inputs': ['sum'], 'outputs': ['p']}]}");
    assert_contains(text_at(tensor("sum"), "reason"), "attention mask");
}

TEST(an_infinite_mask_is_found_behind_a_bare_range)
{
    solve("{'inputs': ['s'], 'tensors': {'s': {'range': [-2, 6]}, 'sum': {'range': [-2, 6]},"
          " 'm': {'values': [0, 0, 0, '-inf']}}, 'ops': ["
          " {'op': 'Add', 'inputs': ['s', 'm'], 'outputs': ['sum']},"
          " {'op': 'Softmax', 'inputs': ['sum'], 'outputs': ['p']}]}");
    assert_type("m", "float");
    assert_type("sum", "float");
}

TEST(a_mask_chosen_by_where_stays_in_float)
{
    solve(
        "{'inputs': ['s', 'keep'], 'tensors': {'s': {'range': [-2, 6]}, 'keep': {'dtype': 'bool'},"
        " 'low': {'values': -3.4e38}}, 'ops': ["
        " {'op': 'Where', 'inputs': ['keep', 's', 'low'], 'outputs': ['masked']},"
        " {'op': 'Softmax', 'inputs': ['masked'], 'outputs': ['p']}]}");
    assert_contains(text_at(tensor("masked"), "reason"), "attention mask");
}

TEST(low_scores_are_no_mask)
{
    observe_attention(-90, -1);
    solve_with(attention, "{'goal_db': 0}");
    assert_int_equal(section("float_ops")->via.array.size, 0);
}

TEST(an_integer_only_target_needs_a_range_for_masked_scores)
{
    observe_attention(-2, -1e9F);
    assert_refused(attention, "{'target': 'fixed-point'}", CAL_EUNSOLVABLE,
                   "tensor \"sum\": it carries an attention mask");
    solve_with(attention,
               "{'target': 'fixed-point', 'overrides': ["
               " {'match': 'sum', 'range': [-15, 6]}, {'match': 'm', 'range': [-30, 0]}]}");
    assert_qparams("rows", 0.125, 0);
}

TEST(onnxruntime_weighs_values_in_float_unless_the_weights_are_given_a_type)
{
    observe_attention(-2, 0);
    solve_with(attention, "{'target': 'onnxruntime'}");
    assert_contains(text_at(op_entry("float_ops", "y", -1), "reason"), "softmax's result");
    assert_type("p", "float");
    assert_type("v", "float");
    assert_true(scale("q", 0) < 0.02);
    solve_with(attention, "{'target': 'onnxruntime',"
                          " 'overrides': [{'match': 'p', 'type': '!quant.any<u8:f32>'}]}");
    assert_true(scale("p", 0) < 0.004 && scale("v", 0) < 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_mask_and_the_masked_scores_stay_in_float),
        SOLVE_TEST(a_mask_of_minus_100_is_found_beside_high_scores),
        SOLVE_TEST(an_infinite_mask_is_found_behind_a_bare_range),
        SOLVE_TEST(a_mask_chosen_by_where_stays_in_float),
        SOLVE_TEST(onnxruntime_weighs_values_in_float_unless_the_weights_are_given_a_type),
        SOLVE_TEST(low_scores_are_no_mask),
        SOLVE_TEST(an_integer_only_target_needs_a_range_for_masked_scores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
