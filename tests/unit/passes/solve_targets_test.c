/* The built-in targets, and tables of the user's own. */
#include "tests/unit/passes/solving.h"

#define FOR(target) "{'method': 'minmax', 'target': " target "}"

/* A residual block and a classifier. */
static const char cnn[] =
    "{'inputs': ['x'], 'outputs': ['y'], 'tensors': {'x': {'range': [-1, 1.55]},"
    " 'k': {'shape': [1, 1, 1, 1], 'values': [1.27]}, 'b': {'values': [1]},"
    " 'w': {'shape': [1, 1], 'values': [2.54]}, 'c': {'range': [-9, 2.55]},"
    " 'd': {'range': [-3, 3]}, 'sum': {'range': [-3, 5.1]}, 'y': {'range': [-4, 8]}}, 'ops': ["
    " {'op': 'Conv', 'inputs': ['x', 'k', 'b'], 'outputs': ['c']},"
    " {'op': 'Relu', 'inputs': ['c'], 'outputs': ['r']},"
    " {'op': 'Conv', 'inputs': ['r', 'k'], 'outputs': ['d']},"
    " {'op': 'Add', 'inputs': ['d', 'r'], 'outputs': ['sum']},"
    " {'op': 'Flatten', 'inputs': ['sum'], 'outputs': ['f']},"
    " {'op': 'MatMul', 'inputs': ['f', 'w'], 'outputs': ['y']}]}";

TEST(onnxruntime_keeps_a_cnn_in_uint8_up_to_its_last_product)
{
    solve_with(cnn, FOR("'onnxruntime'"));
    assert_type("x", "!quant.uniform<u8:f32, 1.000000e-02:100>");
    assert_type("r", "!quant.uniform<u8:f32, 1.000000e-02>");
    assert_non_null(cal_map_find(tensor("c"), "fused"));
    assert_string_equal(text_at(tensor("sum"), "storage"), "u8");
    assert_type("y", "float");
    assert_int_equal(section("float_ops")->via.array.size, 0);
}

TEST(onnxruntime_quantizes_only_the_products_of_a_transformer)
{
    solve_with("{'inputs': ['x'], 'outputs': ['out'], 'tensors': {'n': {'range': [-3, 3]},"
               " 'q': {'range': [-5, 5]}, 'w': {'shape': [1, 1], 'values': [1]},"
               " 'b': {'values': [1]}}, 'ops': ["
               " {'op': 'LayerNormalization', 'inputs': ['x'], 'outputs': ['n']},"
               " {'op': 'MatMul', 'inputs': ['n', 'w'], 'outputs': ['m']},"
               " {'op': 'Add', 'inputs': ['m', 'b'], 'outputs': ['q']},"
               " {'op': 'Transpose', 'inputs': ['q'], 'outputs': ['t']},"
               " {'op': 'MatMul', 'inputs': ['q', 't'], 'outputs': ['s']},"
               " {'op': 'Add', 'inputs': ['s', 'n'], 'outputs': ['out']}]}",
               FOR("'onnxruntime'"));
    static const char *const in_float[] = {"x", "n", "m", "b", "s", "out"};
    for (size_t i = 0; i < CAL_COUNT(in_float); i++)
        assert_type(in_float[i], "float");
    assert_near(number_at(op_entry("uses", "m", 0), "scales", 0), 6.0 / 255);
    assert_near(scale("q", 0), 10.0 / 255);
    assert_near(scale("t", 0), 10.0 / 255);
}

TEST(tensorrt_is_symmetric_and_quantizes_the_skip)
{
    solve_with(cnn, FOR("'tensorrt'"));
    assert_qparams("x", 1.55 / 127, 0);
    assert_qparams("r", 2.55 / 127, 0);
    assert_type("c", "float");
    assert_type("d", "float");
    assert_type("b", "float");
}

TEST(tensorrt_quantizes_a_projected_skip_and_not_the_other_branch)
{
#define BLOCK(operands)                                                                      \
    "{'inputs': ['x'], 'tensors': {'x': {'range': [-1, 1]}, 'a': {'range': [-2, 2]},"        \
    " 'k': {'shape': [1, 1, 1, 1], 'values': [1]}, 'skip': {'range': [-1, 2.54]}}, 'ops': [" \
    " {'op': 'Conv', 'inputs': ['x', 'k'], 'outputs': ['a']},"                               \
    " {'op': 'Conv', 'inputs': ['a', 'k'], 'outputs': ['main']},"                            \
    " {'op': 'Conv', 'inputs': ['x', 'k'], 'outputs': ['skip']},"                            \
    " {'op': 'Add', 'inputs': [" operands "], 'outputs': ['y']}]}"
    static const char *const blocks[] = {BLOCK("'main', 'skip'"), BLOCK("'skip', 'main'")};
    for (size_t i = 0; i < CAL_COUNT(blocks); i++) {
        solve_with(blocks[i], FOR("'tensorrt'"));
        assert_qparams("skip", 0.02, 0);
        assert_type("main", "float");
    }
    solve_with(BLOCK("'main', 'skip'"),
               "{'target': 'tensorrt', 'overrides': [{'match': 'skip', 'type': 'float'}]}");
    assert_type("skip", "float");
    assert_null(op_entry("float_ops", "skip", -1));
}

TEST(int16x8_has_wide_activations)
{
    solve_with(cnn, FOR("'int16x8'"));
    assert_string_equal(text_at(tensor("x"), "storage"), "i16");
    assert_qparams("x", 1.55 / 32767, 0);
    assert_null(cal_map_find(tensor("c"), "fused"));
    assert_string_equal(text_at(tensor("k"), "storage"), "i8");
    assert_near(number_at(tensor("b"), "container_bits", 0), 64);
}

TEST(a_higher_floor_moves_to_a_wider_candidate_and_then_to_float)
{
    solve_with(cnn, "{'floor_db': 60}");
    assert_string_equal(text_at(tensor("x"), "storage"), "i16");
    solve_with(cnn, "{'floor_db': 120}");
    assert_type("x", "float");
    assert_type("k", "float");
    assert_refused(cnn, "{'floor_db': 120, 'target': 'fixed-point'}", CAL_EUNSOLVABLE,
                   "integer-only");
}

TEST(fixed_point_scales_are_powers_of_two)
{
    solve_with(cnn, FOR("'fixed-point'"));
    assert_qparams("x", 0x1p-6, 0);
    assert_qparams("k", 0x1p-6, 0);
    assert_qparams("b", 0x1p-12, 0);
    assert_qparams("c", 0x1p-5, 0);
    const msgpack_object *rescale = op_entry("rescales", "c", 0);
    assert_near(number_at(rescale, "multipliers", 0), 0x1p30);
    assert_near(number_at(rescale, "shifts", 0), 37);
}

TEST(a_rescale_is_the_ratio_of_scales)
{
    solve_with(cnn, "{'rescales': true}");
    const msgpack_object *add = op_entry("rescales", "sum", 1);
    assert_near(ldexp(number_at(add, "multipliers", 0), -(int)number_at(add, "shifts", 0)),
                scale("r", 0) / scale("sum", 0));
    assert_null(op_entry("rescales", "f", -1));
}

static const char product[] = "{'inputs': ['x'], 'tensors': {'w': {'shape': [64, 2]}},"
                              " 'ops': [{'op': 'MatMul', 'inputs': ['x', 'w'], 'outputs': ['y']}]}";

static void observe_blocks(int64_t block_size)
{
    float w[64][2] = {[0] = {15, 30}, [1] = {0, -15}, [40] = {45, 60}};
    struct cal_tensor values = {w, CAL_F32, 2, (int64_t[]){64, 2}, NULL};
    struct cal_observe_options options = {.per_axis = true, .axis = 1, .block_size = block_size};
    assert_int_equal(cal_summary_add(&observed("w")->summary, &values, &options, NULL), 0);
}

TEST(int4_weights_have_a_scale_for_each_block)
{
    observe_blocks(32);
    solve_with(product, FOR("'int4-weights'"));
    assert_type("w", "!quant.uniform<i4:f32:{0:32, 1:1}, {{1.000000e+00:-8, 3.000000e+00:-3}, "
                     "{3.000000e+00:-8, 4.000000e+00:-8}}>");
    assert_type("x", "float");
    assert_type("y", "float");
}

TEST(fine_blocks_serve_coarser_blocks_and_channels)
{
    observe_blocks(8);
    solve_with(product, FOR("'int4-weights'"));
    assert_near(scale("w", 2), 3);
    OBSERVE("x", 1);
    solve_with(product, FOR("'onnxruntime'"));
    assert_near(scale("w", 1), 60.0 / 127);
}

TEST(a_target_says_how_to_observe_each_weight)
{
    solve_with(product, "{'format': 'slices', 'target': 'int4-weights'}");
    const msgpack_object *w = cal_map_find(section("weights"), "w");
    assert_near(number_at(w, "axis", 0), 1);
    assert_near(number_at(w, "block_axis", 0), 0);
    assert_near(number_at(w, "block_size", 0), 32);
    solve_with("{'inputs': ['x'], 'tensors': {'w': {'shape': [3, 2]}}, 'ops': ["
               " {'op': 'Transpose', 'inputs': ['w'], 'outputs': ['t']},"
               " {'op': 'MatMul', 'inputs': ['x', 't'], 'outputs': ['y']}]}",
               "{'format': 'slices'}");
    assert_int_equal(section("weights")->via.map.size, 1);
    assert_near(number_at(cal_map_find(section("weights"), "w"), "axis", 0), 0);
}

TEST(a_table_may_change_a_built_in_target)
{
    solve_with(cnn, FOR("{'name': 'npu', 'base': 'int8', 'weights': [{'storage': 'i8<-63:63>'}],"
                        " 'rules': [{'ops': ['Add'], 'tied': true}]}"));
    assert_string_equal(string_of(section("target")), "npu");
    assert_contains(text_at(tensor("k"), "type"), "<i8<-63:63>:f32, ");
    assert_near(scale("r", 0), 8.1 / 255);
}

TEST(a_table_may_stand_alone)
{
    solve_with(cnn, FOR("{'activations': [{'storage': 'u4'}], 'weights': [{'storage': 'i4'}],"
                        " 'rules': [{'ops': ['Conv'], 'inputs': ['data', 'weight', 'bias']}]}"));
    assert_qparams("x", 0.17, 6);
    assert_non_null(op_entry("float_ops", "y", -1));
}

TEST(a_bad_table_is_refused_with_its_place_and_cause)
{
#define RULE(keys) FOR("{'base': 'int8', 'rules': [{'ops': ['Add'], " keys "}]}")
    static const char *const cases[][2] = {
        {FOR("{}"), "target: it has no candidates"},
        {FOR("{'base': 'int7'}"), "target: base: there is no target \"int7\""},
        {FOR("{'activation': []}"), "unknown key \"activation\""},
        {FOR("{'weights': [{'storage': 'i4', 'scheme': 'sub-channel'}]}"), "0: a block_size"},
        {FOR("{'weights': [{'storage': 'i8<1:9>'}]}"), "both sides of 0"},
        {FOR("{'base': 'int8', 'rules': [{'ops': ['mat_mul']}]}"), "spells that op MatMul"},
        {RULE("'tide': true"), "rule 0: unknown key \"tide\""},
        {RULE("'inputs': ['bias']"), "a bias must come third"},
        {RULE("'placement': 'often'"), "placement: \"often\" is not one of: always"},
        {RULE("'tied': true, 'fixed': ['!quant.uniform<i8:f32, 1.0>']"), "does not go with"},
        {RULE("'channels': {'axis': 2, 'rank': 2}"), "channels: the weight has no axis 2"},
        {RULE("'tied': true}, {'ops': ['Add']"), "rule 1: Add has a rule already"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++)
        assert_refused(cnn, cases[i][0], CAL_EINVALID, cases[i][1]);
}

TEST(a_weight_under_the_floor_moves_to_a_wider_candidate)
{
    observe_blocks(16);
    solve_with(product, "{'target': 'int4-weights', 'floor_db': 35}");
    assert_string_equal(text_at(tensor("w"), "storage"), "i8");
    solve_with(product, "{'target': 'int4-weights', 'floor_db': 35,"
                        " 'overrides': [{'match': 'w', 'type': '!quant.any<i4:f32>'}]}");
    assert_string_equal(text_at(tensor("w"), "storage"), "i4");
}

TEST(an_integer_only_target_runs_an_op_in_float_only_by_an_override)
{
#define ONE_OP(op)                                                                  \
    "{'inputs': ['x'], 'tensors': {'x': {'range': [0, 1]}, 'y': {'range': [0, 2]}," \
    " 'w': {'shape': [1, 1], 'values': [1]}}, 'ops': [{'name': 'it', 'outputs': ['y'], " op "}]}"
    static const char *const cases[][2] = {
        {ONE_OP("'op': 'Frob', 'inputs': ['x']"), "the target has no rule for it"},
        {ONE_OP("'op': 'Erf', 'inputs': ['x']"), "the target runs it in float"},
        {ONE_OP("'op': 'Div', 'inputs': ['x', 'x']"), "its divisor could round to 0"},
        {ONE_OP("'op': 'Gemm', 'inputs': ['x', 'w', 'x']"), "its bias is not a constant"},
        {ONE_OP("'op': 'Gemm', 'inputs': ['x', 'w'], 'attrs': {'alpha': 2}"), "alpha to be 1"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        assert_refused(cases[i][0], FOR("'fixed-point'"), CAL_EUNSOLVABLE, cases[i][1]);
        solve_with(cases[i][0], FOR("'fixed-point', 'overrides': [{'op': 'it', 'type': null}]"));
        assert_non_null(op_entry("float_ops", "it", -1));
        solve_with(cases[i][0], FOR("'fixed-point', 'overrides': [{'match': 'y', 'type': null}]"));
        assert_non_null(op_entry("float_ops", "it", -1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SOLVE_TEST(onnxruntime_keeps_a_cnn_in_uint8_up_to_its_last_product),
        SOLVE_TEST(onnxruntime_quantizes_only_the_products_of_a_transformer),
        SOLVE_TEST(tensorrt_is_symmetric_and_quantizes_the_skip),
        SOLVE_TEST(tensorrt_quantizes_a_projected_skip_and_not_the_other_branch),
        SOLVE_TEST(int16x8_has_wide_activations),
        SOLVE_TEST(a_higher_floor_moves_to_a_wider_candidate_and_then_to_float),
        SOLVE_TEST(fixed_point_scales_are_powers_of_two),
        SOLVE_TEST(a_rescale_is_the_ratio_of_scales),
        SOLVE_TEST(int4_weights_have_a_scale_for_each_block),
        SOLVE_TEST(fine_blocks_serve_coarser_blocks_and_channels),
        SOLVE_TEST(a_target_says_how_to_observe_each_weight),
        SOLVE_TEST(a_table_may_change_a_built_in_target),
        SOLVE_TEST(a_table_may_stand_alone),
        SOLVE_TEST(a_bad_table_is_refused_with_its_place_and_cause),
        SOLVE_TEST(a_weight_under_the_floor_moves_to_a_wider_candidate),
        SOLVE_TEST(an_integer_only_target_runs_an_op_in_float_only_by_an_override),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
