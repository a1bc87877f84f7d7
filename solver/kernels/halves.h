/* halves.h: one f16 to a float and back, with no special instruction. */
#ifndef CAL_HALVES_H
#define CAL_HALVES_H

#include <math.h>
#include <stdint.h>

union cal_pun {
    float value;
    uint32_t bits;
};

static inline float cal_f16_value(uint32_t half)
{
    /* With its fields moved into a float's, a half lacks only the difference of the biases. */
    uint32_t magnitude = half & 0x7FFF, bits = (half & 0x8000) << 16 | magnitude << 13;
    return magnitude < 0x7C00 ? (union cal_pun){.bits = bits}.value * 0x1p112F
                              : (union cal_pun){.bits = bits | 0x7F800000}.value;
}

/* Rounds to even. */
static inline uint16_t cal_f16_bits(float value)
{
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    union cal_pun magnitude = {fabsf(value)};
    if (isnan(value))
        return sign | 0x7E00;
    if (magnitude.value >= 65520)
        return sign | 0x7C00;
    if (magnitude.value < 0x1p-14F) /* beside 0.5, floats lie as far apart as subnormal halves */
        return sign | ((union cal_pun){magnitude.value + 0.5F}.bits & 0x7FFF);
    uint32_t bits = magnitude.bits - (112U << 23);
    return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

#endif
