/* A few huge values, which must not hide that a type flattens all the others. */
#include "tests/unit/passes/solving.h"

enum { N = 20000 };

/* Values spread over [-size, size], of which every `stride`th is the outlier. */
static void observe_with_outliers(const char *name, float size, float outlier, size_t stride)
{
    static float values[N];
    for (size_t i = 0; i < N; i++)
        values[i] = i % stride ? size * (float)sin((double)i) : outlier;
    observe_rows(name, values, 1, N, -1);
}

TEST(the_rest_must_keep_the_floor_too)
{
    static const struct {
        float outlier;
        size_t stride;
        const char *storage;
    } cases[] = {
        {20, N, "i8"},      {1000, N, "i16"},   {-1000, N, "i16"},
        {1000, 768, "i16"}, {1e7F, N, "float"}, {1000, 10, "i8"}, /* too many to be outliers */
    };
    static const char *const requests[] = {"{}", "{'method': 'minmax'}", "{'method': 'mse'}"};
    for (size_t i = 0; i < CAL_COUNT(cases) * CAL_COUNT(requests); i++) {
        observe_with_outliers("x", 1, cases[i / 3].outlier, cases[i / 3].stride);
        solve_with(NULL, requests[i % 3]);
        assert_string_equal(text_at(tensor("x"), "storage"), cases[i / 3].storage);
        reset(NULL);
    }
}

TEST(the_harm_is_named_and_shows_in_a_forced_type)
{
    observe_with_outliers("x", 0.99F, 1000, N);
    solve_with(NULL, "{'target': 'onnxruntime'}");
    assert_contains(text_at(tensor("x"), "reason"),
                    "but within 1 of 0 without its outliers, 0.0 dB");
    solve_with(NULL, "{'overrides': [{'match': 'x', 'type': '!quant.any<i8:f32>'}]}");
    assert_true(number_at(tensor("x"), "snr_db", 0) < 1);
}

TEST(an_outlier_that_a_relu_cuts_off_is_none)
{
    observe_with_outliers("h", 1, -1e7F, N);
    solve("{'tensors': {'x': {'range': [-1, 1]}}, 'ops': ["
          " {'op': 'Gelu', 'inputs': ['x'], 'outputs': ['h']},"
          " {'op': 'Relu', 'inputs': ['h'], 'outputs': ['y']}]}");
    assert_string_equal(text_at(tensor("h"), "storage"), "i8");
}

static void observe_winners(const char *name)
{
    static float values[N];
    for (size_t i = 0; i < N; i++)
        values[i] = i % 1000 ? 1e-5F : 0.99F;
    observe_rows(name, values, 1, N, -1);
}

TEST(the_winners_of_a_softmax_are_no_outliers)
{
    observe_winners("p");
    observe_winners("y");
    solve("{'tensors': {'x': {'range': [-9, 9]}}, 'ops': ["
          " {'op': 'Softmax', 'inputs': ['x'], 'outputs': ['p']},"
          " {'op': 'Flatten', 'inputs': ['p'], 'outputs': ['y']}]}");
    assert_qparams("y", 1.0 / 256, -128);
}

TEST(probabilities_are_known_by_their_range_where_no_rule_tells)
{
    observe_winners("p");
    solve_with(NULL, "{'target': 'fixed-point'}");
    assert_string_equal(text_at(tensor("p"), "storage"), "i8");

    static const struct {
        const char *op;
        bool gives_them;
    } cases[] = {{"Sparsemax", true}, {"Exp", true}, {"HardSigmoid", true}, {"Gelu", false}};
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        char graph[256];
        snprintf(graph, sizeof graph,
                 "{'tensors': {'x': {'range': [-9, 0]}, 'y': {'range': [0, 1]}}, 'ops': ["
                 " {'op': '%s', 'inputs': ['x'], 'outputs': ['p']},"
                 " {'op': 'Add', 'inputs': ['p', 'p'], 'outputs': ['y']}]}",
                 cases[i].op);
        solve(graph);
        assert_int_equal(strcmp(text_at(tensor("p"), "storage"), "i8") == 0, cases[i].gives_them);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(the_rest_must_keep_the_floor_too),
        SOLVE_TEST(the_harm_is_named_and_shows_in_a_forced_type),
        SOLVE_TEST(an_outlier_that_a_relu_cuts_off_is_none),
        SOLVE_TEST(the_winners_of_a_softmax_are_no_outliers),
        SOLVE_TEST(probabilities_are_known_by_their_range_where_no_rule_tells),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
