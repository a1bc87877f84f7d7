/* builtin.c: the targets that come with calibrant. */
#include "solver/base/array.h"
#include "solver/targets/target.h"

#define LIST(array) array, CAL_COUNT(array)
#define UNARY            \
    {                    \
        CAL_OPERAND_DATA \
    }
#define VARIADIC                                             \
    {                                                        \
        CAL_OPERAND_DATA, CAL_OPERAND_DATA, CAL_OPERAND_DATA \
    }
#define WEIGHTED                                               \
    {                                                          \
        CAL_OPERAND_DATA, CAL_OPERAND_WEIGHT, CAL_OPERAND_BIAS \
    }

static const struct cal_candidate int8_activations[] = {
    {{8, true, -128, 127}, CAL_PER_LAYER, .accumulator_bits = 32},
    {{16, true, -32768, 32767}, CAL_PER_LAYER, .symmetric = true, .accumulator_bits = 64},
};

static const struct cal_candidate int8_weights[] = {
    {{8, true, -127, 127}, CAL_PER_AXIS, .symmetric = true},
    {{8, true, -127, 127}, CAL_PER_LAYER, .symmetric = true},
};

/* LiteRT's 8-bit specification, under ONNX's names and axes. */
static const struct cal_rule litert_rules[] = {
    {"Conv", WEIGHTED, .channels = {0}},
    {"Gemm", WEIGHTED, .channels = {1, 2, "transB"}, .unit_attributes = "alpha beta"},
    {"MatMul", WEIGHTED, .channels = {1, 2}},
    {"Add", VARIADIC, .tied = false},
    {"Relu", UNARY, .effect = CAL_EFFECT_RECTIFIES},
    {"Concat", VARIADIC, .effect = CAL_EFFECT_MOVES, .tied = true},
    {"Reshape Flatten MaxPool", UNARY, .effect = CAL_EFFECT_MOVES, .tied = true},
    {"Softmax", UNARY, .fixed = {{8, {0x1p-8, -128}}, {16, {0x1p-15, 0}}}},
};

static const struct cal_target targets[] = {
    {
        .name = "int8",
        .activations = {LIST(int8_activations)},
        .weights = {LIST(int8_weights)},
        .bias = {32, true, INT32_MIN, INT32_MAX},
        .floor_db = 15,
        .rules = LIST(litert_rules),
    },
};

int cal_target_find(struct cal_text name, const struct cal_target **out, struct cal_error *err)
{
    for (size_t i = 0; i < CAL_COUNT(targets); i++) {
        if (cal_text_is(name, targets[i].name)) {
            *out = &targets[i];
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EINVALID, "there is no target \"%.*s\"; use int8", CAL_TEXT_ARG(name));
}
