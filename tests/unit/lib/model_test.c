/* Solving in a C program's own process. */
#include <stdlib.h>

#include "client/lib/public.h"
#include "tests/unit/check.h"

static const char graph[] =
    "{\"inputs\": [\"x\"], \"outputs\": [\"y\", \"b\"], \"tensors\": {\"y\": {\"range\": [-4, 8]},"
    " \"w\": {\"shape\": [2, 2]}, \"b\": {\"values\": [3, -1]}}, \"ops\": [{\"op\": \"Gemm\","
    " \"inputs\": [\"x\", \"w\", \"b\"], \"outputs\": [\"y\"], \"attrs\": {\"transB\": 1}}]}";

static struct cal_summary summary_of(const float values[4], bool per_axis)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){2, 2}, NULL};
    struct cal_observe_options options = {.per_axis = per_axis};
    assert_int_equal(cal_summary_add(&summary, &tensor, &options, NULL), 0);
    return summary;
}

static void assert_prints(const struct cal_type *type, const char *expected)
{
    char *text = NULL;
    assert_non_null(type);
    assert_int_equal(cal_type_print(type, &text, NULL), 0);
    assert_string_equal(text, expected);
    free(text);
}

TEST(types_outlive_the_statistics)
{
    struct cal_summary x = summary_of((float[]){0, 1, 2, 2.55F}, false);
    struct cal_summary w = summary_of((float[]){1.27F, 0.5F, -2.54F, 0.1F}, true);
    struct cal_statistic statistics[] = {{"x", &x, false}, {"w", &w, true}};
    struct cal_model *model = NULL;
    struct cal_typing *typing = NULL;
    assert_int_equal(cal_model_parse(graph, &model, NULL), 0);
    assert_int_equal(cal_model_solve(model, statistics, 2, NULL, &typing, NULL), 0);
    cal_summary_fini(&x);
    cal_summary_fini(&w);
    assert_prints(cal_typing_tensor(typing, "x"), "!quant.uniform<i8:f32, 1.000000e-02:-128>");
    assert_prints(cal_typing_tensor(typing, "w"),
                  "!quant.uniform<i8<-127:127>:f32:0, {1.000000e-02,2.000000e-02}>");
    /* As an output of the graph the bias stays in float, and only its use is quantized. */
    assert_null(cal_typing_tensor(typing, "b"));
    assert_prints(cal_typing_use(typing, "y", 2),
                  "!quant.uniform<i32:f32:0, {1.000000e-04,2.000000e-04}>");
    for (int input = -1; input < 4; input++)
        assert_true(input == 2 || !cal_typing_use(typing, "y", input));
    assert_null(cal_typing_use(typing, "x", 0));
    assert_null(cal_typing_tensor(typing, "absent"));
    assert_string_equal(cal_typing_name(typing, 3), "y");
    assert_null(cal_typing_name(typing, 4));
    cal_typing_free(typing);
    cal_model_free(model);
}

TEST(without_a_model_each_tensor_is_solved_alone)
{
    struct cal_summary x = summary_of((float[]){0, 1, 2, 2.55F}, false);
    struct cal_typing *typing = NULL;
    assert_int_equal(cal_model_solve(NULL, &(struct cal_statistic){"x", &x, false}, 1,
                                     "{\"target\": \"onnxruntime\"}", &typing, NULL),
                     0);
    assert_prints(cal_typing_tensor(typing, "x"), "!quant.uniform<u8:f32, 1.000000e-02>");
    cal_typing_free(typing);
    cal_summary_fini(&x);
}

TEST(bad_input_is_refused_with_its_cause)
{
    static const struct {
        const char *first, *second, *options, *message;
    } cases[] = {
        {"x", "x", NULL, "tensor \"x\": it is given twice"},
        {"x", NULL, NULL, "a name cannot be empty"},
        {"x", "z", NULL, "tensor \"w\": never observed"},
        {"x", "w", "{\"run\": \"r\"}", "need a daemon"},
        {"x", "w", "{\"format\": \"dot\"}", "holds only types"},
        {"x", "w", "{\"rewrites\": true}", "and no rewrites"},
        {"x", "w", "{", "the options: line 1"},
    };
    struct cal_summary x = summary_of((float[]){0, 1, 2, 3}, false);
    struct cal_model *model = NULL;
    struct cal_typing *typing = NULL;
    struct cal_error err;
    assert_int_equal(cal_model_parse("{\"ops\": 1}", &model, &err), CAL_EINVALID);
    assert_contains(err.message, "graph: ops: expected an array");
    assert_int_equal(cal_model_parse(graph, &model, NULL), 0);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct cal_statistic given[] = {{cases[i].first, &x, false}, {cases[i].second, &x, false}};
        assert_true(cal_model_solve(model, given, 2, cases[i].options, &typing, &err) < 0);
        assert_contains(err.message, cases[i].message);
    }
    assert_null(typing);
    cal_model_free(model);
    cal_summary_fini(&x);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_outlive_the_statistics),
        cmocka_unit_test(without_a_model_each_tensor_is_solved_alone),
        cmocka_unit_test(bad_input_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
