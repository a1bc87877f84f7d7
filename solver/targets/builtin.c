/* builtin.c: the targets that come with calibrant. docs/targets.md gives the reasons. */
#include <stdio.h>

#include "solver/base/array.h"
#include "solver/targets/target.h"

/* clang-format off */
#define LIST(array) array, CAL_COUNT(array)

#define I4 {4, true, .min = -8, .max = 7}
#define I8 {8, true, .min = -128, .max = 127}
#define I8_NARROW {8, true, .min = -127, .max = 127}
#define U8 {8, false, .min = 0, .max = 255}
#define E4M3 {8, true, -448, 448, .real = CAL_FLOAT_F8E4M3FN}
#define I16 {16, true, .min = -32768, .max = 32767}
#define I32 {32, true, .min = INT32_MIN, .max = INT32_MAX}

#define UNARY .inputs = {CAL_OPERAND_DATA}
#define VARIADIC .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_DATA, CAL_OPERAND_DATA}
#define SELECTS .inputs = {CAL_OPERAND_OTHER, CAL_OPERAND_DATA, CAL_OPERAND_DATA}
#define PADS .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_OTHER, CAL_OPERAND_DATA}
#define DIVIDES .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_DIVISOR}
#define SLOPED .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_SLOPE}
#define WEIGHTED .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_WEIGHT, CAL_OPERAND_BIAS}, PRODUCT
#define FLOAT_BIAS .inputs = {CAL_OPERAND_DATA, CAL_OPERAND_WEIGHT}, FLOAT_RESULT
#define WEIGHT_ONLY .inputs = {CAL_OPERAND_OTHER, CAL_OPERAND_WEIGHT}, FLOAT_RESULT
#define RECURRENT .inputs = {CAL_OPERAND_OTHER, CAL_OPERAND_WEIGHT, CAL_OPERAND_WEIGHT}, FLOAT_RESULT, .channels = {1, 3, NULL}

#define FLOAT_RESULT .result = CAL_RESULT_OPTIONAL
#define INTEGER .result = CAL_RESULT_INTEGER
#define EFFECT(name) .effect = CAL_EFFECT_##name
#define TIED(name) EFFECT(name), .tied = true
#define PLACE(name) .placement = CAL_PLACE_##name
#define EACH .rescale = CAL_RESCALE_EACH
#define PRODUCT .rescale = CAL_RESCALE_PRODUCT
#define LOGITS .reads_logits = true
#define ANY_SCALE 0, INFINITY
#define ONLY_8_BITS .kernels = {{8, ANY_SCALE}}

#define CONV_CHANNELS .channels = {0, 0, NULL}
#define CONV_TRANSPOSE_CHANNELS .channels = {1, 0, NULL}
#define GEMM_CHANNELS .channels = {1, 2, "transB"}
#define MATMUL_CHANNELS .channels = {1, 2, NULL}
#define UNSCALED .unit_attributes = "alpha beta"

/* The floor catches destruction, not ordinary loss: 8 bits give about 35 to 45 dB. */
#define COSTING(table) .bias = I32, .floor_db = 15, .goal_db = NAN, .costs = &(table), .requantizes = true, .rewrites = true
#define USUAL COSTING(plain_costs)

/* An integer kernel is taken to be 3 times as fast, whatever its shape. */
static const struct cal_costs plain_costs = {0.018, 0.006, 0.03, 0.01, 0.018, 0, 0.25, false};

/* ONNX Runtime 1.32 on a Zen 4 core; docs/targets.md has the method. */
static const struct cal_costs onnxruntime_costs = {0.018, 0.005, 0.028, 0.045, 0.06, 4.2, 0.25, true};

/* OpenVINO 2026.5 on a Zen 5 core; tests/bench/openvino_bench.py has the method. */
static const struct cal_costs openvino_costs = {0.007, 0.002, 0.015, 0.014, 0.035, 0.2, 0.2, true};

/* XNNPACK in ExecuTorch 1.4 on a Zen 5 core; tests/bench/pt2e_bench.py has the method. A pass is
 * taken to cost what it does in OpenVINO. */
static const struct cal_costs xnnpack_costs = {0.009, 0.0027, 0.034, 0.033, 0.065, 0.5, 0.2, true};

#define VIEWS "Reshape Flatten Squeeze Unsqueeze"
#define SHUFFLES "DepthToSpace SpaceToDepth"
#define COMPARISONS "Less LessOrEqual Greater GreaterOrEqual"

/* These rows quantize nothing. They carry ranges and dtypes, and find masks and transposed weights. */
static const struct cal_rule float_rules[] = {
    {"Shape Size Not And Or Xor", INTEGER, PLACE(NEVER)},
    {"Equal " COMPARISONS " ArgMax ArgMin NonZero IsNaN IsInf", VARIADIC, INTEGER, PLACE(NEVER)},
    {"Relu", UNARY, EFFECT(RECTIFIES), PLACE(NEVER)},
    {"Clip", UNARY, EFFECT(CLIPS), PLACE(NEVER)},
    {"Transpose", UNARY, EFFECT(TRANSPOSES), PLACE(NEVER)},
    {VIEWS " " SHUFFLES " Gather GatherElements GatherND Expand", UNARY, EFFECT(RESHAPES), PLACE(NEVER)},
    {"Identity Dropout Slice Tile MaxPool", UNARY, EFFECT(MOVES), PLACE(NEVER)},
    {"Split", UNARY, EFFECT(MOVES), .all_results = true, PLACE(NEVER)},
    {"Concat", VARIADIC, EFFECT(JOINS), PLACE(NEVER)},
    {"Min Max", VARIADIC, EFFECT(MOVES), PLACE(NEVER)},
    {"Where", SELECTS, EFFECT(MOVES), PLACE(NEVER)},
    {"Softmax LogSoftmax", UNARY, LOGITS, PLACE(NEVER)},
    {"Add Sub Mul Div Sum Pow", VARIADIC, PLACE(NEVER)},
    {"Log Reciprocal Sqrt Neg Abs", UNARY, PLACE(NEVER)},
    {"LayerNormalization RMSNormalization BatchNormalization InstanceNormalization "
     "GroupNormalization Gelu Erf Exp Sin Cos Sigmoid Tanh Softplus "
     "HardSigmoid HardSwish LeakyRelu PRelu Elu AveragePool GlobalAveragePool ReduceMean "
     "ReduceSum Resize Pad Trilu CumSum", UNARY, PLACE(NEVER)},
};

const struct cal_target cal_float_target = {
    .name = "float", USUAL, .rules = LIST(float_rules),
};

/* LiteRT compares values in steps of 1/256, which it reaches by a factor that must be less than 1.
 * Only Less and its kin in int16 compare the codes themselves. */
#define COMPARABLE 0x1p-8, 1

/* LiteRT's kernels, under ONNX's names and axes. */
static const struct cal_rule litert_rules[] = {
    {"Conv", WEIGHTED, CONV_CHANNELS},
    {"ConvTranspose", WEIGHTED, CONV_TRANSPOSE_CHANNELS},
    {"Gemm", WEIGHTED, GEMM_CHANNELS, UNSCALED},
    {"MatMul", WEIGHTED, MATMUL_CHANNELS},
    {"Add Sub Sum", VARIADIC, EACH},
    {"Mul", VARIADIC, PRODUCT},
    {"Div", DIVIDES, .rescale = CAL_RESCALE_QUOTIENT},
    {"Gelu LeakyRelu", VARIADIC},
    {"HardSwish", UNARY, ONLY_8_BITS},
    {"PRelu", SLOPED, .rescale = CAL_RESCALE_SLOPED},
    {"GlobalAveragePool ReduceMean ReduceSum", UNARY, EACH},
    {"Relu", UNARY, EFFECT(RECTIFIES), EACH},
    {"Clip", UNARY, EFFECT(CLIPS), EACH},
    {"Concat", VARIADIC, TIED(JOINS)},
    {"Min Max", VARIADIC, TIED(MOVES)},
    {"Where", SELECTS, TIED(MOVES)},
    {"Pad", PADS, TIED(MOVES)},
    {"MaxPool GlobalMaxPool AveragePool Resize Slice Tile Identity Dropout", UNARY, TIED(MOVES)},
    {"Split", UNARY, TIED(MOVES), .all_results = true},
    {VIEWS " Gather GatherND Expand ReduceMin ReduceMax", UNARY, TIED(RESHAPES)},
    {SHUFFLES, UNARY, TIED(RESHAPES), ONLY_8_BITS},
    {"Transpose", UNARY, TIED(TRANSPOSES)},
    {"Equal", VARIADIC, INTEGER, .tied = true, .kernels = {{8, COMPARABLE}, {16, COMPARABLE}}},
    {COMPARISONS, VARIADIC, INTEGER, .tied = true, .kernels = {{8, COMPARABLE}, {16, ANY_SCALE}}},
    {"Softmax", UNARY, LOGITS, .fixed = {{I8, {0x1p-8, -128}}, {I16, {0x1p-15, 0}}}},
    {"Sigmoid", UNARY, .fixed = {{I8, {0x1p-8, -128}}, {I16, {0x1p-15, 0}}}},
    {"Tanh", UNARY, .fixed = {{I8, {0x1p-7, 0}}, {I16, {0x1p-15, 0}}}},
    {"LpNormalization", UNARY, .fixed = {{I8, {0x1p-7, 0}}}},
    {"LogSoftmax", UNARY, LOGITS, .fixed = {{I8, {0x1p-4, 127}}}},
};

/* As LiteRT, but no result may have a zero point, and the limits of its kernels do not hold. */
static const struct cal_rule fixed_point_rules[] = {
    {"HardSwish", UNARY},
    {"PRelu", VARIADIC, .rescale = CAL_RESCALE_SLOPED},
    {SHUFFLES, UNARY, TIED(RESHAPES)},
    {"Equal " COMPARISONS, VARIADIC, INTEGER, .tied = true},
    {"Softmax", UNARY, LOGITS, .fixed = {{I8, {0x1p-7, 0}}, {I16, {0x1p-15, 0}}}},
    {"Sigmoid LpNormalization", UNARY, .fixed = {{I8, {0x1p-7, 0}}, {I16, {0x1p-15, 0}}}},
    {"LogSoftmax", UNARY, LOGITS},
    {"ArgMax ArgMin", UNARY, INTEGER},
};

/* A convolution fuses only if its result is quantized; a matrix product may give floats. Any other
 * op gains nothing unless it saves a trip through float. */
static const struct cal_rule onnxruntime_rules[] = {
    {"Conv", WEIGHTED, CONV_CHANNELS, .float_patches = true},
    {"ConvTranspose", WEIGHTED, CONV_TRANSPOSE_CHANNELS, FLOAT_RESULT},
    {"Gemm", WEIGHTED, GEMM_CHANNELS, UNSCALED, FLOAT_RESULT},
    {"MatMul", WEIGHTED, MATMUL_CHANNELS, FLOAT_RESULT},
    {"LSTM", RECURRENT},
    {"GRU RNN", RECURRENT, PLACE(NEVER)},
    {"Add", VARIADIC, EACH, PLACE(BETWEEN)},
    {"Mul", VARIADIC, PRODUCT, PLACE(BETWEEN)},
    {"Concat", VARIADIC, EFFECT(JOINS), EACH, PLACE(BETWEEN)},
    {"AveragePool GlobalAveragePool", UNARY, EACH, PLACE(BETWEEN)},
    {"Sigmoid LeakyRelu", UNARY, PLACE(BETWEEN)},
    {"Softmax", UNARY, LOGITS, PLACE(BETWEEN), .float_attention = true},
    {"Relu", UNARY, EFFECT(RECTIFIES), EACH, PLACE(EARLY)},
    {"Clip", UNARY, EFFECT(CLIPS), EACH, PLACE(EARLY)},
    {"MaxPool Resize Slice", UNARY, TIED(MOVES), PLACE(BETWEEN)},
    {"Split", UNARY, TIED(MOVES), .all_results = true, PLACE(BETWEEN)},
    {"Gather", UNARY, TIED(RESHAPES), PLACE(BETWEEN)},
    {VIEWS, UNARY, TIED(RESHAPES), PLACE(EARLY)},
    {"Identity", UNARY, TIED(MOVES), PLACE(EARLY)},
    {"Transpose", UNARY, TIED(TRANSPOSES), PLACE(EARLY)},
};

/* As ONNX Runtime, whose integer LSTM is an op of its own. */
static const struct cal_rule openvino_rules[] = {
    {"LSTM", RECURRENT, PLACE(NEVER)},
};

/* The kernels that ExecuTorch and LiteRT both give to XNNPACK. A convolution gives codes. A matrix
 * product gives floats only if it takes floats, and then has a scale for each row. */
static const struct cal_rule xnnpack_rules[] = {
    {"Conv", WEIGHTED, CONV_CHANNELS, .float_patches = true},
    {"ConvTranspose", WEIGHTED, CONV_TRANSPOSE_CHANNELS},
    {"Gemm", FLOAT_BIAS, GEMM_CHANNELS, UNSCALED, .dynamic = true},
    {"MatMul", FLOAT_BIAS, MATMUL_CHANNELS, .dynamic = true},
    {"Add Sub", VARIADIC, EACH, PLACE(BETWEEN)},
    {"Mul", VARIADIC, PRODUCT, PLACE(BETWEEN)},
    {"Concat", VARIADIC, TIED(JOINS), PLACE(BETWEEN)},
    {"Relu", UNARY, EFFECT(RECTIFIES), .tied = true, PLACE(EARLY)},
    {"Clip", UNARY, EFFECT(CLIPS), .tied = true, PLACE(EARLY)},
    {"MaxPool", UNARY, TIED(MOVES), PLACE(BETWEEN)},
    {"Identity", UNARY, TIED(MOVES), PLACE(EARLY)},
};

/* TensorRT wants Q and DQ on the operands of its products and on the skip of a residual Add. It
 * moves them across other ops itself. */
static const struct cal_rule tensorrt_rules[] = {
    {"Conv", FLOAT_BIAS, CONV_CHANNELS},
    {"ConvTranspose", FLOAT_BIAS, CONV_TRANSPOSE_CHANNELS},
    {"Gemm", FLOAT_BIAS, GEMM_CHANNELS},
    {"MatMul", FLOAT_BIAS, MATMUL_CHANNELS},
    {"Add", VARIADIC, PLACE(BESIDE)},
};

static const struct cal_rule weight_only_rules[] = {
    {"Gemm", WEIGHT_ONLY, GEMM_CHANNELS},
    {"MatMul", WEIGHT_ONLY, MATMUL_CHANNELS},
};

/* MatMulNBits takes a matrix that nothing else reads. Any other weight would be converted to floats
 * in every call. */
static const struct cal_rule nbits_rules[] = {
    {"Gemm", WEIGHT_ONLY, GEMM_CHANNELS, .own_matrix = true},
    {"MatMul", WEIGHT_ONLY, MATMUL_CHANNELS, .own_matrix = true},
};

static const struct cal_candidate litert_activations[] = {
    {I8, CAL_PER_LAYER, .accumulator_bits = 32},
    {I16, CAL_PER_LAYER, .symmetric = true, .accumulator_bits = 64},
};
static const struct cal_candidate fixed_point_activations[] = {
    {I8, CAL_PER_LAYER, .symmetric = true, .power_of_two = true, .accumulator_bits = 32},
    {I16, CAL_PER_LAYER, .symmetric = true, .power_of_two = true, .accumulator_bits = 64},
};
static const struct cal_candidate unsigned_activations[] = {
    {U8, CAL_PER_LAYER, .accumulator_bits = 32},
};
static const struct cal_candidate symmetric_activations[] = {
    {I8, CAL_PER_LAYER, .symmetric = true, .accumulator_bits = 32},
};

/* Its sums are floats, which no row overflows. */
static const struct cal_candidate fp8_activations[] = {
    {E4M3, CAL_PER_LAYER, .symmetric = true, .accumulator_bits = 64},
};

static const struct cal_candidate fp8_weights[] = {
    {E4M3, CAL_PER_AXIS, .symmetric = true, .format = "fp8"},
    {E4M3, CAL_PER_LAYER, .symmetric = true},
};
static const struct cal_candidate int8_weights[] = {
    {I8_NARROW, CAL_PER_AXIS, .symmetric = true},
    {I8_NARROW, CAL_PER_LAYER, .symmetric = true},
};
static const struct cal_candidate fixed_point_weights[] = {
    {I8_NARROW, CAL_PER_AXIS, .symmetric = true, .power_of_two = true},
    {I8_NARROW, CAL_PER_LAYER, .symmetric = true, .power_of_two = true},
};
static const struct cal_candidate int4_weights[] = {
    {I4, CAL_SUB_CHANNEL, .block_size = 32, .format = "int4-32-asymmetric"},
    {I4, CAL_SUB_CHANNEL, .block_size = 16},
    {I8_NARROW, CAL_PER_AXIS, .symmetric = true},
    {I8_NARROW, CAL_PER_LAYER, .symmetric = true},
};

#define SERVER USUAL, .rules = LIST(weight_only_rules), .base = &cal_float_target
#define VLLM SERVER, .fuses = true, .cache = "fp8"
#define GGUF SERVER, .mixes = "q4_0 iq4_nl q5_0 q8_0"
#define INT4 "int4-128 int4-64 int4-32"

const struct cal_target cal_targets[] = {
    {"int8", {LIST(litert_activations)}, {LIST(int8_weights)}, USUAL,
     .rules = LIST(litert_rules), .base = &cal_float_target, .one_width = true, .wide_biases = true},
    {"int16x8", {&litert_activations[1], 1}, {LIST(int8_weights)}, USUAL, .base = &cal_targets[0],
     .wide_biases = true},
    {"onnxruntime", {LIST(unsigned_activations)}, {LIST(int8_weights)}, COSTING(onnxruntime_costs),
     .rules = LIST(onnxruntime_rules), .base = &cal_float_target, .avx2_safe = true,
     .embeddings = true, .widens_halves = true},
    {"tensorrt", {LIST(symmetric_activations)}, {LIST(int8_weights)}, USUAL,
     .rules = LIST(tensorrt_rules), .base = &cal_float_target, .plain_qdq = true},
    {"fixed-point", {LIST(fixed_point_activations)}, {LIST(fixed_point_weights)}, USUAL,
     .rules = LIST(fixed_point_rules), .base = &cal_targets[0], .integer_only = true},
    {"int4-weights", {NULL, 0}, {LIST(int4_weights)}, USUAL,
     .rules = LIST(nbits_rules), .base = &cal_float_target},
    {"openvino", {LIST(unsigned_activations)}, {LIST(int8_weights)}, COSTING(openvino_costs),
     .rules = LIST(openvino_rules), .base = &cal_targets[2], .avx2_safe = true,
     .embeddings = true, .widens_halves = true},
    {"tensorrt-fp8", {LIST(fp8_activations)}, {LIST(fp8_weights)}, USUAL, .base = &cal_targets[3],
     .plain_qdq = true},
    {"xnnpack", {&litert_activations[0], 1}, {LIST(int8_weights)}, COSTING(xnnpack_costs),
     .rules = LIST(xnnpack_rules), .base = &cal_float_target},
    {"w4a16", VLLM, .formats = INT4, .mixes = INT4 " int8-128 int8-64 int8-32"},
    {"w8a8", VLLM, .formats = "int8", .inputs = "int8"},
    {"fp8", VLLM, .formats = "fp8", .inputs = "fp8"},
    {"nvfp4", VLLM, .formats = "nvfp4", .inputs = "nvfp4"},
    {"nvfp4a16", VLLM, .formats = "nvfp4"},
    {"q4_0", GGUF, .formats = "q4_0"},
    {"iq4_nl", GGUF, .formats = "iq4_nl"},
    {"q5_0", GGUF, .formats = "q5_0"},
    {"q8_0", GGUF, .formats = "q8_0"},
    {0},
};
/* clang-format on */

int cal_target_find(struct cal_text name, const struct cal_target **out, struct cal_error *err)
{
    char names[256] = "";
    for (const struct cal_target *target = cal_targets; target->name; target++) {
        if (cal_text_is(name, target->name)) {
            *out = target;
            return 0;
        }
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", target->name);
    }
    return CAL_FAIL(err, CAL_EINVALID, "there is no target \"%.*s\"; use %sor a table of your own",
                    CAL_TEXT_ARG(name), names);
}
