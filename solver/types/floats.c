#include "solver/types/floats.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"

static const struct cal_float_format formats[] = {
    [CAL_FLOAT_NONE] = {"", 0, 0, 0},
    [CAL_FLOAT_F32] = {"f32", 24, 0x1p-149, FLT_MAX},
    [CAL_FLOAT_F16] = {"f16", 11, 0x1p-24, 65504},
    [CAL_FLOAT_BF16] = {"bf16", 8, 0x1p-133, 0x1.FEp127},
    [CAL_FLOAT_F64] = {"f64", 53, DBL_TRUE_MIN, DBL_MAX},
    [CAL_FLOAT_TF32] = {"tf32", 11, 0x1p-136, 0x1.FFCp127},
    [CAL_FLOAT_F80] = {"f80", 64, DBL_TRUE_MIN, DBL_MAX},
    [CAL_FLOAT_F128] = {"f128", 113, DBL_TRUE_MIN, DBL_MAX},
    [CAL_FLOAT_F8E5M2] = {"f8E5M2", 3, 0x1p-16, 57344},
    [CAL_FLOAT_F8E4M3] = {"f8E4M3", 4, 0x1p-9, 240},
    [CAL_FLOAT_F8E4M3FN] = {"f8E4M3FN", 4, 0x1p-9, 448},
    [CAL_FLOAT_F8E5M2FNUZ] = {"f8E5M2FNUZ", 3, 0x1p-17, 57344},
    [CAL_FLOAT_F8E4M3FNUZ] = {"f8E4M3FNUZ", 4, 0x1p-10, 240},
    [CAL_FLOAT_F8E4M3B11FNUZ] = {"f8E4M3B11FNUZ", 4, 0x1p-13, 30},
    [CAL_FLOAT_F8E3M4] = {"f8E3M4", 5, 0x1p-6, 15.5},
    [CAL_FLOAT_F8E8M0FNU] = {"f8E8M0FNU", 1, 0x1p-127, 0x1p127},
    [CAL_FLOAT_F6E2M3FN] = {"f6E2M3FN", 4, 0.125, 7.5},
    [CAL_FLOAT_F6E3M2FN] = {"f6E3M2FN", 3, 0.0625, 28},
    [CAL_FLOAT_F4E2M1FN] = {"f4E2M1FN", 2, 0.5, 6},
};

const struct cal_float_format *cal_float_format(enum cal_float expressed)
{
    return &formats[expressed];
}

const char *cal_float_name(enum cal_float expressed)
{
    return (size_t)expressed < CAL_COUNT(formats) ? formats[expressed].name : NULL;
}

enum cal_float cal_float_named(struct cal_text name)
{
    for (size_t i = 0; i < CAL_COUNT(formats); i++)
        if (cal_text_is(name, formats[i].name))
            return (enum cal_float)i;
    return CAL_FLOAT_NONE;
}

double cal_float_read(const char *text)
{
    /* strtod follows the x87's rounding mode, which our float mode leaves alone. */
    int rounding = fegetround();
    if (rounding == FE_TONEAREST)
        return strtod(text, NULL);
    cal_float_mode mode = cal_float_mode_enter();
    (void)fesetround(FE_TONEAREST);
    double real = strtod(text, NULL);
    (void)fesetround(rounding);
    cal_float_mode_leave(mode);
    return real;
}

static uint64_t bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* In integers, so that the host's rounding mode has no say. */
double cal_float_round(enum cal_float expressed, double value)
{
    const struct cal_float_format *format = &formats[expressed];
    if (format->precision >= DBL_MANT_DIG || !isfinite(value))
        return value;
    double magnitude = fabs(value);
    if (magnitude < format->least)
        return copysign(magnitude > format->least / 2 ? format->least : 0, value);
    uint64_t bits = bits_of(magnitude);
    int above_least = (int)((bits >> 52) - (bits_of(format->least) >> 52));
    uint64_t last_place = UINT64_C(1) << (52 - CAL_MIN(format->precision - 1, above_least));
    bool odd = (bits | UINT64_C(1) << 52) & last_place;
    bits = (bits + last_place / 2 - 1 + odd) & ~(last_place - 1);
    memcpy(&magnitude, &bits, sizeof bits);
    return copysign(magnitude > format->greatest ? INFINITY : magnitude, value);
}
