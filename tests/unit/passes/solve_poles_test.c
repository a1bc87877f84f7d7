/* Values that reach a divisor or a logarithm. */
#include "tests/unit/passes/solving.h"

static void solve_pole(const char *last_op, double least)
{
    char graph[1024];
    (void)snprintf(
        graph, sizeof graph,
        "{'inputs': ['a'], 'outputs': ['y'], 'tensors': {'a': {'range': [0, 2]},"
        " 'square': {'range': [%g, 4]}, 'flat': {}, 'root': {'range': [%g, 2]}, 'y': {'range': "
        "[-9, 9]}},"
        " 'ops': [{'op': 'Mul', 'inputs': ['a', 'a'], 'outputs': ['square']},"
        " {'op': 'Flatten', 'inputs': ['square'], 'outputs': ['flat']},"
        " {'op': 'Sqrt', 'inputs': ['flat'], 'outputs': ['root']}, {%s, 'outputs': ['y']}]}",
        least * least, least, last_op);
    solve_with(graph, "{}");
}

TEST(what_could_round_to_zero_before_a_pole_stays_in_float)
{
    static const char *const poles[] = {"'op': 'Log', 'inputs': ['root']",
                                        "'op': 'Reciprocal', 'inputs': ['root']",
                                        "'op': 'Div', 'inputs': ['a', 'root']"};
    for (size_t i = 0; i < CAL_COUNT(poles); i++) {
        solve_pole(poles[i], 0.01);
        assert_type("square", "float");
        assert_contains(text_at(tensor("square"), "reason"), "divisor or a logarithm");
        reset(NULL);
        solve_pole(poles[i], 1);
        assert_true(scale("square", 0) < 0.02);
        reset(NULL);
    }
    solve_pole("'op': 'Div', 'inputs': ['root', 'a']", 0.01);
    assert_type("a", "float");
}

TEST(a_table_with_a_rule_for_log_keeps_its_pole)
{
    solve_with("{'tensors': {'x': {'range': [0.001, 2]}, 'y': {'range': [-7, 1]}},"
               " 'ops': [{'op': 'Log', 'inputs': ['x'], 'outputs': ['y']}]}",
               "{'target': {'base': 'int8', 'rules': [{'ops': ['Log']}]}}");
    assert_contains(text_at(tensor("x"), "reason"), "divisor or a logarithm");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(what_could_round_to_zero_before_a_pole_stays_in_float),
        SOLVE_TEST(a_table_with_a_rule_for_log_keeps_its_pole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
