#include "tests/unit/passes/solving.h"

static int check(const char *graph)
{
    struct message message = {0};
    int rc = cal_graph_check(message_from(&message, graph), &fixture.err);
    message_fini(&message);
    return rc;
}

TEST(a_bad_graph_is_refused_with_its_place_and_cause)
{
    static const char *const cases[][2] = {
        {"[]", "graph: expected a map"},
        {"{}", "it has no tensors"},
        {"{'tensor': {}}", "unknown key \"tensor\"; the keys here are inputs, outputs, tensors"},
        {"{'tensors': {'x': {'rnage': [0, 1]}}}", "tensor \"x\": unknown key \"rnage\""},
        {"{'tensors': {'x': {'range': [2, 1]}}}", "tensor \"x\": range: "},
        {"{'tensors': {'x': {'range': [0, 'nan']}}}", "tensor \"x\": range: "},
        {"{'tensors': {'x': {'dtype': 'half'}}}", "dtype: \"half\" is unknown"},
        {"{'tensors': {'w': {'shape': [2, 2], 'values': [1]}}}", "are 1, and the shape holds 4"},
        {"{'tensors': {'w': {'shape': ['n'], 'values': [1]}}}", "no dynamic size"},
        {"{'tensors': {'w': {'values': [[1]]}}}", "item 0 of the flat list: expected a number"},
        {"{'inputs': ['x'], 'outputs': ['y']}", "outputs: tensor \"y\" is missing"},
        {"{'ops': [{'op': 'Relu', 'name': 'r', 'inputs': ['x'], 'outputs': ['y']}]}",
         "op 0 (\"r\"): input 0: tensor \"x\" is missing"},
        {"{'ops': [{'op': 'Relu', 'outputs': []}]}", "op 0: outputs: an op needs at least one"},
        {"{'ops': [{'outputs': ['y']}]}", "op 0: key \"op\" is missing"},
        {"{'ops': [{'op': 'A', 'outputs': ['y']}, {'op': 'B', 'outputs': ['y']}]}",
         "tensor \"y\" is a result of B \"y\" and also an earlier result"},
        {"{'inputs': ['y'], 'ops': [{'op': 'A', 'outputs': ['y']}]}", "an input of the graph"},
        {"{'ops': [{'op': 'Neg', 'inputs': ['c'], 'outputs': ['a']},"
         "         {'op': 'Abs', 'inputs': ['c'], 'outputs': ['b']},"
         "         {'op': 'Abs', 'inputs': ['b'], 'outputs': ['c']}]}",
         "Abs \"c\" depends on its own result"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        assert_int_equal(check(cases[i][0]), CAL_EINVALID);
        assert_contains(fixture.err.message, cases[i][1]);
    }
}

TEST(what_onnx_models_hold_is_accepted)
{
    assert_int_equal(
        check("{'inputs': ['x'], 'outputs': ['y'],"
              " 'tensors': {'x': {'shape': ['batch', null, -1, 3]}, 'six': {'values': 6}},"
              " 'ops': [{'op': 'Resize', 'name': '', 'inputs': ['x', '', 'six'],"
              "          'outputs': ['y', ''], 'attrs': {'mode': 'nearest', 'axes': [0, 1]}}]}"),
        0);
}

TEST(a_stored_override_must_match)
{
    assert_int_equal(check("{'inputs': ['x'], 'overrides': [{'match': 'y', 'range': [0, 1]}]}"),
                     CAL_EINVALID);
    assert_contains(fixture.err.message, "override for \"y\": it matches no float tensor");
}

TEST(a_name_with_its_accent_in_another_form_is_pointed_out)
{
    assert_int_equal(check("{'inputs': ['caf\\u00e9'], 'outputs': ['cafe\\u0301']}"), CAL_EINVALID);
    assert_contains(fixture.err.message, "another Unicode form");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_bad_graph_is_refused_with_its_place_and_cause),
        SOLVE_TEST(what_onnx_models_hold_is_accepted),
        SOLVE_TEST(a_stored_override_must_match),
        SOLVE_TEST(a_name_with_its_accent_in_another_form_is_pointed_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
