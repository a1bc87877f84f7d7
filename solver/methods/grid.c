#include "solver/methods/grid.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "solver/base/array.h"

double cal_short_decimal(float value)
{
    static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                  1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    /* 1233 / 4096 is the logarithm of 2, so this leaves 6 or 7 digits before the point. */
    int shift = 5 + 39 - (((int)(bits >> 23 & 0xFF) - 127) * 1233 + 39 * 4096) / 4096;
    if (bits << 9 == 0 || abs(shift) + 1 >= (int)CAL_COUNT(tens))
        return value;
    shift -= fabs(shift < 0 ? value / tens[-shift] : value * tens[shift]) >= 1e6;
    double power = tens[abs(shift)];
    double decimal = shift < 0 ? rint(value / power) * power : rint(value * power) / power;
    return (float)decimal == value ? decimal : value;
}

/* The least number from `x` up that has `bits` significant bits and none below 2^least. */
static double round_up(double x, int bits, int least)
{
    int twos = 0;
    (void)frexp(x, &twos);
    double unit = ldexp(1, CAL_MAX(twos - bits, least));
    return ceil(x / unit) * unit;
}

double cal_grid_scale(const struct cal_grid *grid, double wanted)
{
    bool f16 = grid->expressed == CAL_FLOAT_F16;
    float scale = (float)CAL_MIN(CAL_MAX(wanted, FLT_MIN), f16 ? 0x1p15 : 0x1p126);
    int least = f16 ? -24 : -126;
    if (grid->power_of_two)
        return round_up(scale, 1, least);
    if (f16 || grid->expressed == CAL_FLOAT_BF16)
        return round_up(scale, f16 ? 11 : 8, least);
    return cal_short_decimal(scale);
}

struct cal_qparams cal_grid_fit(const struct cal_grid *grid, struct cal_range range)
{
    double low = CAL_MIN(range.min, 0), high = CAL_MAX(range.max, 0);
    double least = (double)grid->storage.min, most = (double)grid->storage.max;
    double zero = 0, wanted = (high - low) / (most - least);
    if (grid->symmetric) {
        zero = grid->storage.is_signed ? 0 : ceil((least + most) / 2);
        wanted = CAL_MAX(-low, high) / CAL_MAX(CAL_MIN(most - zero, zero - least), 1);
    }
    double scale = cal_grid_scale(grid, low == high ? CAL_ZEROS_SCALE : wanted);
    if (!grid->symmetric)
        zero = CAL_MIN(least + rint(-low / (float)scale), most);
    return (struct cal_qparams){scale, (int64_t)zero};
}
