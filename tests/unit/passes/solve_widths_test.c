/* Ops whose operands and results would differ in width. */
#include "tests/unit/passes/solving.h"

#define WIDE(name) "{'match': '" name "', 'type': '!quant.any<i16:f32>'}"
#define NARROW(name) "{'match': '" name "', 'type': '!quant.any<i8:f32>'}"
#define WITH(overrides) "{'overrides': [" overrides "]}"

#define assert_storage(entry, storage) assert_string_equal(text_at(entry, "storage"), storage)

/* y = Gelu(Reshape(Relu(a + b))) */
static const char chain[] =
    "{'inputs': ['a', 'b'], 'outputs': ['y'], 'tensors': {'a': {'range': [0, 1]},"
    " 'b': {'range': [-2, 2]}, 'sum': {'range': [-2, 2.55]}, 'y': {'range': [0, 3]}}, 'ops': ["
    " {'op': 'Add', 'inputs': ['a', 'b'], 'outputs': ['sum']},"
    " {'op': 'Relu', 'inputs': ['sum'], 'outputs': ['r']},"
    " {'op': 'Reshape', 'inputs': ['r'], 'outputs': ['f']},"
    " {'op': 'Gelu', 'inputs': ['f'], 'outputs': ['y']}]}";

TEST(a_wide_operand_widens_its_op_and_no_other)
{
    solve_with(chain, WITH(WIDE("a")));
    assert_storage(tensor("b"), "i8");
    assert_storage(op_entry("uses", "sum", 1), "i16");
    assert_storage(tensor("sum"), "i16");
    assert_storage(tensor("r"), "i16");
    assert_storage(op_entry("uses", "f", 0), "i8");
    assert_qparams("f", 0.01, -128);
    assert_storage(tensor("y"), "i8");
    assert_int_equal(section("uses")->via.array.size, 2);
}

TEST(a_wide_result_widens_the_operands)
{
    solve_with(chain, WITH(WIDE("y")));
    assert_storage(tensor("f"), "i8");
    assert_storage(op_entry("uses", "y", 0), "i16");
}

TEST(a_result_that_is_forced_narrow_narrows_the_operands)
{
    solve_with(chain, WITH(WIDE("a") "," NARROW("r")));
    assert_storage(tensor("a"), "i16");
    assert_storage(op_entry("uses", "sum", 0), "i8");
    assert_storage(tensor("sum"), "i8");
    solve_with(chain, WITH(WIDE("a") ", {'match': 'r', 'same_as': 'b'}"));
    assert_storage(op_entry("uses", "sum", 0), "i8");
    assert_storage(tensor("b"), "i8");
}

TEST(a_kernel_fixes_its_result_at_the_width_of_its_operand)
{
#define TWICE(op)                                           \
    "{'tensors': {'x': {'range': [-4, 4]}}, 'ops': ["       \
    " {'op': '" op "', 'inputs': ['x'], 'outputs': ['s']}," \
    " {'op': 'Tanh', 'inputs': ['s'], 'outputs': ['y']}]}"
    solve_with(TWICE("Sigmoid"), WITH(WIDE("x")));
    assert_qparams("s", 0x1p-15, 0);
    assert_storage(op_entry("uses", "y", 0), "i8");
    assert_qparams("y", 0x1p-7, 0);
    solve_with(TWICE("LogSoftmax"), WITH(WIDE("x")));
    assert_non_null(op_entry("float_ops", "s", -1));
}

TEST(without_requantizing_the_op_stays_in_float)
{
    solve_with(chain, "{'requantize': false, 'overrides': [" WIDE("a") "]}");
    assert_contains(text_at(op_entry("float_ops", "sum", -1), "reason"), "takes one width");
}

TEST(a_target_may_mix_widths)
{
    solve_with(chain,
               "{'target': {'base': 'int8', 'one_width': false}, 'overrides': [" WIDE("a") "]}");
    assert_storage(tensor("sum"), "i8");
    assert_int_equal(section("uses")->via.array.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(a_wide_operand_widens_its_op_and_no_other),
        SOLVE_TEST(a_wide_result_widens_the_operands),
        SOLVE_TEST(a_result_that_is_forced_narrow_narrows_the_operands),
        SOLVE_TEST(a_kernel_fixes_its_result_at_the_width_of_its_operand),
        SOLVE_TEST(without_requantizing_the_op_stays_in_float),
        SOLVE_TEST(a_target_may_mix_widths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
