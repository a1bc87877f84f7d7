/* What a solve makes of odd, partial and missing statistics. */
#include "tests/unit/passes/solving.h"

TEST(without_a_graph_each_tensor_is_solved_alone)
{
    OBSERVE("x", 0, 2.55F);
    observe_rows("w", FLOATS(1.27F, 0.5F, -2.54F, 0.1F), 2, 2, 0);
    observed("w")->weight = true;
    OBSERVE("v", -1.27F, 1);
    observed("v")->weight = true;
    solve(NULL);
    assert_type("x", "!quant.uniform<i8:f32, 1.000000e-02:-128>");
    assert_type("w", "!quant.uniform<i8<-127:127>:f32:0, {1.000000e-02,2.000000e-02}>");
    assert_type("v", "!quant.uniform<i8<-127:127>:f32, 1.000000e-02>");
    assert_true(scale("x", 0) == 0.01);
}

TEST(values_that_are_not_finite_stay_out_of_the_range)
{
    OBSERVE("some_nan", NAN, 1, -1, 3);
    OBSERVE("overflowed", 0, 2.55F, INFINITY);
    solve(NULL);
    assert_qparams("some_nan", 4.0 / 255, -64);
    assert_qparams("overflowed", 0.01, -128);
}

TEST(a_range_is_widened_to_hold_zero)
{
    OBSERVE("high", 1000, 1020);
    OBSERVE("low", -1020, -1000);
    solve(NULL);
    assert_qparams("high", 4, -128);
    assert_qparams("low", 4, 127);
}

TEST(extreme_ranges_give_usable_scales)
{
    OBSERVE("zeros", 0, 0);
    OBSERVE("huge", -3.4e38F, 3.4e38F);
    solve(NULL);
    assert_true(scale("zeros", 0) > 0 && isfinite(1 / (float)scale("zeros", 0)));
    assert_near(scale("huge", 0), 6.8e38 / 255);
}

TEST(one_error_lists_every_tensor_without_data)
{
    OBSERVE("fine", 1, 2);
    OBSERVE("diverged", NAN, INFINITY);
    observe_rows("expert", FLOATS(0), 0, 16, -1);
    assert_refused("{'inputs': ['fine', 'diverged', 'expert', 'unreached']}", "{}", CAL_EUNSOLVABLE,
                   "tensor \"diverged\": no finite values");
    assert_contains(fixture.err.message, "tensor \"unreached\": never observed");
    assert_contains(fixture.err.message, "more data");
    msgpack_object_array faults = fixture.answer.unpacked.data.via.array;
    assert_int_equal(faults.size, 2);
    assert_string_equal(text_at(&faults.ptr[1], "tensor"), "unreached");
}

TEST(a_tensor_outside_the_graph_is_ignored)
{
    OBSERVE("x", 1, 2);
    OBSERVE("unused", NAN);
    solve("{'inputs': ['x']}");
    assert_int_equal(section("tensors")->via.map.size, 1);
}

TEST(a_missing_shard_is_an_error)
{
    struct cal_tensor rows = {FLOATS(1, 2), CAL_F32, 2, (int64_t[]){1, 2}, NULL};
    struct cal_observe_options shard = {
        .per_axis = true, .whole_shape = (int64_t[]){2, 2}, .offset = (int64_t[]){0, 0}};
    assert_int_equal(cal_summary_add(&observed("w")->summary, &rows, &shard, NULL), 0);
    assert_refused(NULL, "{}", CAL_EUNSOLVABLE, "a shard is missing: 2 of its 4 values");
    assert_int_equal(cal_summary_add(&observed("w")->summary, &rows, &shard, NULL), 0);
    assert_refused(NULL, "{}", CAL_EUNSOLVABLE, "some came more often than others");
}

TEST(the_answer_says_which_tensors_reached_back)
{
    OBSERVE("rare", 0, 1);
    observed("rare")->widened = true;
    observed("rare")->steps = (struct cal_span){8, 99};
    solve(NULL);
    assert_near(number_at(section("widened"), "rare", 0), 8);
}

TEST(unknown_targets_and_methods_are_named)
{
    assert_refused(NULL, "{'target': 'int7'}", CAL_EINVALID, "no target \"int7\"");
    assert_refused(NULL, "{'method': 'best'}", CAL_EINVALID, "\"best\"");
    assert_refused(NULL, "{}", CAL_EINVALID, "nothing to solve");
}

TEST(a_solution_counts_the_values_that_are_not_finite)
{
    OBSERVE("x", 1, NAN, NAN, INFINITY);
    solve(NULL);
    assert_near(number_at(tensor("x"), "nan", 0), 2);
    assert_near(number_at(tensor("x"), "pos_inf", 0), 1);
    assert_null(cal_map_find(tensor("x"), "neg_inf"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(without_a_graph_each_tensor_is_solved_alone),
        SOLVE_TEST(values_that_are_not_finite_stay_out_of_the_range),
        SOLVE_TEST(a_range_is_widened_to_hold_zero),
        SOLVE_TEST(extreme_ranges_give_usable_scales),
        SOLVE_TEST(one_error_lists_every_tensor_without_data),
        SOLVE_TEST(a_tensor_outside_the_graph_is_ignored),
        SOLVE_TEST(a_missing_shard_is_an_error),
        SOLVE_TEST(the_answer_says_which_tensors_reached_back),
        SOLVE_TEST(unknown_targets_and_methods_are_named),
        SOLVE_TEST(a_solution_counts_the_values_that_are_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
