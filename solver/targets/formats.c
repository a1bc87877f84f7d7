#include "solver/targets/formats.h"

#include <stdio.h>

#include "solver/types/floats.h"

/* clang-format off */
/* The levels that llama.cpp fixes for IQ4_NL. */
static const double iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

#define I4 {4, true, .min = -8, .max = 7}
#define I5 {5, true, .min = -16, .max = 15}
#define I8 {8, true, .min = -127, .max = 127}
#define E2M1 {4, true, -6, 6, .real = CAL_FLOAT_F4E2M1FN}
#define E4M3 {8, true, -448, 448, .real = CAL_FLOAT_F8E4M3FN}
#define E5M2 {8, true, -57344, 57344, .real = CAL_FLOAT_F8E5M2}
#define IQ4 {4, false, 0, 15, CAL_FLOAT_F16, iq4_levels}

const struct cal_format cal_formats[] = {
    {"int4-128", I4, 128, CAL_FLOAT_NONE, {-7.5F, -11, 8}, .snr_db = 20.3},
    {"int4-64", I4, 64, CAL_FLOAT_NONE, {-7.5F, -10, 8}, .snr_db = 20.9},
    {"int4-32", I4, 32, CAL_FLOAT_NONE, {-7, -9.5F, 16}, .snr_db = 21.8},
    {"int4-32-asymmetric", I4, 32, CAL_FLOAT_NONE, {14, 17.5F, 32}, 22.3, .zero_points = true},
    {"int8", I8, 0, CAL_FLOAT_NONE, {123, 127, 8}, .snr_db = 41.6},
    {"int8-128", I8, 128, CAL_FLOAT_NONE, {118, 127, 16}, .snr_db = 44.2},
    {"int8-64", I8, 64, CAL_FLOAT_NONE, {118, 127, 16}, .snr_db = 45.1},
    {"int8-32", I8, 32, CAL_FLOAT_NONE, {118, 127, 16}, .snr_db = 46.4},
    /* A float's precision is the same in each octave, so one octave has all the choices. */
    {"fp8", E4M3, 0, CAL_FLOAT_NONE, {232, 448, 32}, .snr_db = 31.6},
    {"fp8-e5m2", E5M2, 0, CAL_FLOAT_NONE, {29696, 57344, 32}, .snr_db = 25.6},
    {"nvfp4", E2M1, 16, CAL_FLOAT_F8E4M3FN, {3.5F, 7.4F, 14}, 21.8, .global_scale = true},
    {"mxfp4", E2M1, 32, CAL_FLOAT_F8E8M0FNU, {4, 8, 2}, .snr_db = 19.1},
    {"mxfp8", E4M3, 32, CAL_FLOAT_F8E8M0FNU, {288, 288, 1}, .snr_db = 31.5},
    {"q4_0", I4, 32, CAL_FLOAT_F16, {-7, -9.5F, 16}, .snr_db = 21.8},
    {"iq4_nl", IQ4, 32, CAL_FLOAT_F16, {-103, -147, 48}, .snr_db = 22.7},
    {"q5_0", I5, 32, CAL_FLOAT_F16, {-14.5F, -17.5F, 16}, .snr_db = 27.9},
    {"q8_0", I8, 32, CAL_FLOAT_F16, {118, 127, 16}, .snr_db = 46.4},
    {0},
};
/* clang-format on */

int cal_format_find(struct cal_text name, const struct cal_format **out, struct cal_error *err)
{
    char names[256] = "";
    for (const struct cal_format *format = cal_formats; format->name; format++) {
        if (cal_text_is(name, format->name)) {
            *out = format;
            return 0;
        }
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", format->name);
    }
    return CAL_FAIL(err, CAL_EINVALID, "there is no format \"%.*s\"; use one of:%s",
                    CAL_TEXT_ARG(name), names);
}

double cal_format_bits(const struct cal_format *format, double width, enum cal_float expressed)
{
    enum cal_float scale = format->scale ? format->scale : expressed;
    double scale_bits = scale == CAL_FLOAT_F16 || scale == CAL_FLOAT_BF16 ? 16
                        : format->scale                                   ? 8
                                                                          : 32;
    double bits = cal_storage_bits(format->storage), zero_bits = format->zero_points ? bits : 0;
    return bits + (scale_bits + zero_bits) / (format->block ? format->block : width);
}

double cal_format_global_scale(const struct cal_format *format, double peak)
{
    /* An octave is left over for coarser scales, and for values past those that were seen. It
     * costs nothing but to blocks that are 14,000 times smaller than the greatest. */
    double reach =
        cal_storage_greatest(format->storage) * cal_float_format(format->scale)->greatest;
    return (float)(peak > 0 ? reach / 2 / fmax(peak, 1e-30) : 1);
}
