#include "tests/unit/allocations.h"
#include "tests/unit/passes/solving.h"

static const char ties[] =
    "{'inputs': ['x', 'tiny'], 'tensors': {'h': {'range': [-4, 800]}, 'tiny': {'range': [0, 1e-3]},"
    " 'w': {'shape': [2, 2], 'values': [1, 2, 1e-9, 1e-9]}, 'b': {'values': [3, 4]}}, 'ops': ["
    " {'op': 'Transpose', 'inputs': ['w'], 'outputs': ['t']},"
    " {'op': 'Gemm', 'name': 'fc', 'inputs': ['x', 't', 'b'], 'outputs': ['h']},"
    " {'op': 'Concat', 'inputs': ['h', 'tiny'], 'outputs': ['wiped']},"
    " {'op': 'Sigmoid', 'inputs': ['h'], 'outputs': ['s']},"
    " {'op': 'Tanh', 'inputs': ['h'], 'outputs': ['u']},"
    " {'op': 'Max', 'inputs': ['s', 'u'], 'outputs': ['y']}],"
    " 'overrides': [{'match': 'x*', 'scheme': 'per-axis'}]}";

static void fail_each_allocation(answerer *answer, const char *graph, const char *params)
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
    assert_true(n > 10);
    cal_buffer_fini(&expected);
}

TEST(a_solve_without_memory_fails_and_never_answers_wrongly)
{
    observe_rows("x", FLOATS(1, 2, 3, 4), 2, 2, 1);
    fail_each_allocation(cal_solve_answer, ties, "{'rescales': true}");
    fail_each_allocation(cal_solve_answer, ties, "{'format': 'slices'}");
    fail_each_allocation(cal_explain_answer, ties,
                         "{'tensor': 's', 'target': {'base': 'int8', 'bias': 'i24',"
                         " 'rules': [{'ops': ['Max'], 'tied': true, 'effect': 'moves'}]}}");
}

enum { ROWS = 4096, CHANNELS = 64 };

/* Channels that lie far apart and off centre; or, as a weight's rows, what evens them out. */
static void observe_uneven(const char *name, bool weight)
{
    static float values[ROWS * CHANNELS];
    for (int i = 0; i < (weight ? CHANNELS : ROWS) * CHANNELS; i++) {
        int channel = weight ? i / CHANNELS : i % CHANNELS;
        float size = powf(1.1F, (float)channel), wave = sinf((float)i * 0.7F);
        values[i] = weight ? wave / size : (wave + 2) * size;
    }
    struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){weight ? CHANNELS : ROWS, CHANNELS},
                                NULL};
    struct cal_observe_options options = {
        .histogram = true, .per_axis = weight, .axis = 1, .moments = true, .moments_axis = !weight};
    assert_int_equal(cal_summary_add(&observed(name)->summary, &tensor, &options, NULL), 0);
    observed(name)->weight = weight;
}

TEST(so_does_one_that_rewrites_channels_to_meet_a_goal)
{
    static const char layers[] =
        "{'inputs': ['x', 'g'], 'outputs': ['y', 'z'], 'tensors': {"
        " 'x': {'range': [-1, 1], 'shape': [4096, 64]},"
        " 'h': {'shape': [4096, 64]}, 'g': {'shape': [4096, 64]},"
        " 'gain': {'shape': [64], 'range': [1, 400]},"
        " 'y': {'range': [-90, 90], 'shape': [4096, 64]},"
        " 'z': {'range': [-90, 90], 'shape': [4096, 64]},"
        " 'w': {'shape': [64, 64]}, 'u': {'shape': [64, 64]}}, 'ops': ["
        " {'op': 'LayerNormalization', 'inputs': ['x', 'gain'], 'outputs': ['h']},"
        " {'op': 'MatMul', 'inputs': ['h', 'w'], 'outputs': ['y']},"
        " {'op': 'MatMul', 'inputs': ['g', 'u'], 'outputs': ['z']}]}";
    observe_uneven("h", false);
    observe_uneven("g", false);
    observe_uneven("w", true);
    observe_uneven("u", true);
    fail_each_allocation(cal_solve_answer, layers, "{'target': 'tensorrt', 'goal_db': 25}");
    assert_int_equal(section("rewrites")->via.array.size, 2);
    fail_each_allocation(cal_solve_answer, layers, "{'goal_db': 90}");
    assert_non_null(op_entry("float_ops", "y", -1));
    fail_each_allocation(cal_solve_answer, layers,
                         "{'target': 'tensorrt', 'goal_db': 25, 'format': 'mlir'}");
    fail_each_allocation(cal_explain_answer, layers,
                         "{'target': 'tensorrt', 'goal_db': 25, 'tensor': 'h'}");
}

TEST(so_does_one_for_a_language_model)
{
    static const char layers[] =
        "{'inputs': ['x'], 'tensors': {'x': {'range': [-1, 1]}, 'k': {'range': [-9, 9]},"
        " 'w': {'shape': [64, 8], 'range': [-1, 1]}, 'u': {'shape': [8, 8], 'range': [-1, 1]}},"
        " 'ops': [{'op': 'MatMul', 'inputs': ['x', 'w'], 'outputs': ['k']},"
        " {'op': 'MatMul', 'inputs': ['k', 'u'], 'outputs': ['q']},"
        " {'op': 'Attention', 'inputs': ['q', 'k', 'k'], 'outputs': ['y']}]}";
    fail_each_allocation(cal_solve_answer, layers, "{'target': 'nvfp4', 'kv_cache': true}");
    fail_each_allocation(cal_solve_answer, layers, "{'target': 'fp8', 'format': 'needs'}");
    fail_each_allocation(cal_explain_answer, layers,
                         "{'target': {'base': 'q4_0', 'mixes': ['q5_0', 'q8_0']},"
                         " 'bits_per_weight': 9, 'tensor': 'w'}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_solve_without_memory_fails_and_never_answers_wrongly),
        SOLVE_TEST(so_does_one_that_rewrites_channels_to_meet_a_goal),
        SOLVE_TEST(so_does_one_for_a_language_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
