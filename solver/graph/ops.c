#include "solver/graph/ops.h"

#include "solver/base/words.h"

const struct cal_traits cal_op_table[] = {
    {"Conv", .product = CAL_PRODUCT_CONVOLUTION},
    {"ConvTranspose", .product = CAL_PRODUCT_TRANSPOSED},
    {"Gemm", .product = CAL_PRODUCT_MATRIX, .attributes = "alpha beta transA transB broadcast"},
    {"MatMul", .product = CAL_PRODUCT_MATRIX},
    {"LSTM GRU RNN", .recurrent = true},
    {"Cast Dropout Expand Flatten Identity Reshape Squeeze Unsqueeze", .view = true,
     .flow = CAL_FLOW_ADDS},
    {"Transpose", .view = true, .flow = CAL_FLOW_ADDS, .attributes = "perm"},
    {"Gather", .looks_up = true, .flow = CAL_FLOW_ADDS},
    {"Add Sub Sum Slice Where", .flow = CAL_FLOW_ADDS},
    {"Mul", .flow = CAL_FLOW_MULTIPLIES},
    {"Relu MaxPool", .flow = CAL_FLOW_ADDS, .keeps_channels = true},
    {"AveragePool GlobalAveragePool ReduceMean", .flow = CAL_FLOW_AVERAGES},
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization",
     .flow = CAL_FLOW_NORMALIZES, .last_axis = true},
    {"InstanceNormalization GroupNormalization", .flow = CAL_FLOW_NORMALIZES},
    {"Attention", .attends = true},
    {"Shape Size", .reads_shape = true},
    {"Sin Cos Range", .takes_positions = true},
    {"Div", .pole = CAL_POLE_SECOND},
    {"Log Reciprocal", .pole = CAL_POLE_FIRST},
    {"Sqrt Neg Abs", .pole = CAL_POLE_PASSED},
    /* Exp stands in a softmax that is written out. */
    {"Softmax Sigmoid HardSigmoid Exp", .gives_probabilities = true},
    {"Pad", .flow = CAL_FLOW_ADDS, .filler = "value"}, /* before opset 11 */
    {"Resize", .interpolates = true, .filler = "extrapolation_value"},
    {"Clip", .flow = CAL_FLOW_ADDS, .attributes = "min max consumed_inputs"},
    {"Concat", .flow = CAL_FLOW_ADDS, .joins = true, .attributes = "axis"},
    {"Split", .flow = CAL_FLOW_ADDS, .attributes = "axis split num_outputs"},
    {0},
};

const struct cal_traits *cal_traits_of(struct cal_text op)
{
    const struct cal_traits *row = cal_op_table;
    while (row->ops && cal_word_index(row->ops, op) < 0)
        row++;
    return row;
}
