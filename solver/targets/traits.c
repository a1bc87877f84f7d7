#include "solver/targets/traits.h"

#include "solver/base/array.h"

const struct cal_traits *cal_traits_of(struct cal_text op)
{
    static const struct cal_traits none = {0};
    static const struct cal_traits table[] = {
        {"Div", .pole = CAL_POLE_SECOND},
        {"Log", .pole = CAL_POLE_FIRST},
        {"Reciprocal", .pole = CAL_POLE_FIRST},
        {"Sqrt", .pole = CAL_POLE_PASSED},
        {"Neg", .pole = CAL_POLE_PASSED},
        {"Abs", .pole = CAL_POLE_PASSED},
        {"Softmax", .gives_probabilities = true},
        {"Sigmoid", .gives_probabilities = true},
        {"HardSigmoid", .gives_probabilities = true},
        {"Exp", .gives_probabilities = true}, /* in a softmax that is written out */
        {"Pad", .filler = "value"},           /* before opset 11 */
        {"Resize", .interpolates = true, .filler = "extrapolation_value"},
    };
    for (size_t i = 0; i < CAL_COUNT(table); i++)
        if (cal_text_is(op, table[i].op))
            return &table[i];
    return &none;
}
