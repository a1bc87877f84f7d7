#include "tests/unit/allocations.h"
#include "tests/unit/passes/solving.h"

static const char graph[] =
    "{'inputs': ['x', 'tiny'], 'tensors': {'h': {'range': [-4, 800]}, 'tiny': {'range': [0, 1e-3]},"
    " 'w': {'shape': [2, 2], 'values': [1, 2, 1e-9, 1e-9]}, 'b': {'values': [3, 4]}}, 'ops': ["
    " {'op': 'Transpose', 'inputs': ['w'], 'outputs': ['t']},"
    " {'op': 'Gemm', 'name': 'fc', 'inputs': ['x', 't', 'b'], 'outputs': ['h']},"
    " {'op': 'Concat', 'inputs': ['h', 'tiny'], 'outputs': ['wiped']},"
    " {'op': 'Sigmoid', 'inputs': ['h'], 'outputs': ['s']},"
    " {'op': 'Tanh', 'inputs': ['h'], 'outputs': ['u']},"
    " {'op': 'Max', 'inputs': ['s', 'u'], 'outputs': ['y']}],"
    " 'overrides': [{'match': 'x*', 'scheme': 'per-axis'}]}";

static void fail_each_allocation(answerer *answer, const char *params)
{
    assert_int_equal(ask(answer, graph, params), 0);
    struct cal_buffer expected = {0};
    cal_buffer_append(&expected, fixture.answer.bytes.bytes, fixture.answer.bytes.size);
    int n = 0;
    for (bool failed = true; failed; n++) {
        allocations_left = n;
        int rc = ask(answer, graph, params);
        failed = allocations_left < 0;
        allocations_left = -1;
        assert_true(rc == 0 || (failed && rc == CAL_ENOMEM));
        assert_true(cal_text_equal(cal_buffer_text(&fixture.answer.bytes),
                                   rc ? cal_text_of("") : cal_buffer_text(&expected)));
    }
    assert_true(n > 20);
    cal_buffer_fini(&expected);
}

TEST(a_solve_without_memory_fails_and_never_answers_wrongly)
{
    observe_rows("x", FLOATS(1, 2, 3, 4), 2, 2, 1);
    fail_each_allocation(cal_solve_answer, "{'rescales': true}");
    fail_each_allocation(cal_solve_answer, "{'format': 'slices'}");
    fail_each_allocation(cal_explain_answer,
                         "{'tensor': 's', 'target': {'base': 'int8', 'bias': 'i24',"
                         " 'rules': [{'ops': ['Max'], 'tied': true, 'effect': 'moves'}]}}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_solve_without_memory_fails_and_never_answers_wrongly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
