/* A sum, product or quotient of narrow floats is taken in double and rounded again. That gives the
 * narrow type's own result, since a double has over twice its digits. */
#include "solver/types/element.h"

#include <string.h>

#include "solver/kernels/halves.h"
#include "solver/types/floats.h"
#include "solver/types/type.h"

static double round_to(enum cal_float expressed, double value)
{
    return expressed == CAL_FLOAT_F32 ? (float)value : cal_float_round(expressed, value);
}

static int64_t saturate(struct cal_storage storage, double steps, int64_t zero_point)
{
    if (!(fabs(steps) < 0x1p64))
        return steps > 0 ? storage.max : storage.min;
    /* A zero point may be any int64, so the sum needs more bits. */
    __extension__ __int128 sum = zero_point;
    sum += fabs(steps) < 0x1p63 ? (int64_t)steps : (__typeof__(sum))steps;
    return sum < storage.min ? storage.min : sum > storage.max ? storage.max : (int64_t)sum;
}

/* Where MLIR's sum or difference overflows a narrow type, the exact one stands in for it. */
static double add_in(enum cal_float expressed, double a, double b)
{
    double sum = round_to(expressed, round_to(expressed, a) + round_to(expressed, b));
    return isfinite(sum) ? sum : a + b;
}

int64_t cal_element_quantize(const struct cal_type *type, size_t pair, double real,
                             enum cal_rounding rounding)
{
    enum cal_float expressed = type->expressed;
    struct cal_storage storage = type->storage;
    int64_t zero_point = type->zero_points[pair];
    double steps = round_to(expressed, real) / round_to(expressed, type->scales[pair]);
    if (!cal_storage_is_integer(storage)) {
        steps = zero_point ? steps + (double)zero_point : steps; /* so that -0 stays */
        return cal_storage_code(storage, expressed == CAL_FLOAT_F64 ? steps : (float)steps);
    }
    if (rounding == CAL_ROUND_TRUNC) {
        zero_point = cal_storage_wrap(zero_point, storage.bits, storage.is_signed);
        return saturate(storage, trunc(add_in(expressed, steps, (double)zero_point)), 0);
    }
    /* ONNX Runtime divides halves as floats. */
    steps = expressed == CAL_FLOAT_F64 ? steps : (float)steps;
    return saturate(storage, rounding == CAL_ROUND_EVEN ? rint(steps) : round(steps), zero_point);
}

double cal_element_dequantize(const struct cal_type *type, size_t pair, int64_t stored)
{
    double zero_point = (double)type->zero_points[pair];
    double steps =
        cal_storage_is_integer(type->storage)
            ? add_in(type->expressed, (double)stored, 0 - zero_point)
            : add_in(type->expressed, cal_storage_level(type->storage, stored), -zero_point);
    return round_to(type->expressed, steps * round_to(type->expressed, type->scales[pair]));
}

union number {
    double f64;
    float f32;
    int64_t i64;
    uint32_t u32;
    uint16_t u16;
    uint8_t u8;
};

/* With a constant size each copy is one move. */
static void copy_number(void *to, const void *from, size_t size)
{
    if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, 8);
}

int64_t cal_integer_load(size_t size, bool is_signed, const void *array, size_t i)
{
    union number number = {0};
    copy_number(&number, (const char *)array + i * size, size);
    if (size == 8)
        return number.i64;
    uint32_t raw = size == 4 ? number.u32 : size == 2 ? number.u16 : number.u8;
    int64_t sign = (int64_t)is_signed << (8 * size - 1);
    return (raw ^ sign) - sign;
}

void cal_integer_store(size_t size, void *array, size_t i, int64_t integer)
{
    union number number = size == 8   ? (union number){.i64 = integer}
                          : size == 4 ? (union number){.u32 = (uint32_t)integer}
                          : size == 2 ? (union number){.u16 = (uint16_t)integer}
                                      : (union number){.u8 = (uint8_t)integer};
    copy_number((char *)array + i * size, &number, size);
}

double cal_real_load(enum cal_dtype dtype, const void *array, size_t i)
{
    int64_t bits = cal_integer_load(cal_dtype_size(dtype), false, array, i);
    if (dtype == CAL_F64)
        return (union number){.i64 = bits}.f64;
    if (dtype == CAL_F16)
        return cal_f16_value((uint32_t)bits);
    return (union number){.u32 = (uint32_t)bits << (dtype == CAL_BF16 ? 16 : 0)}.f32;
}

void cal_real_store(enum cal_dtype dtype, void *array, size_t i, double real)
{
    union number rounded = {.f32 = (float)round_to(cal_float_of(dtype), real)};
    int64_t bits = dtype == CAL_F64   ? (union number){.f64 = real}.i64
                   : dtype == CAL_F16 ? cal_f16_bits(rounded.f32)
                                      : rounded.u32 >> (dtype == CAL_BF16 ? 16 : 0);
    cal_integer_store(cal_dtype_size(dtype), array, i, bits);
}

__attribute__((flatten)) void cal_elements_convert(const struct cal_type *type, size_t first,
                                                   bool quantizes,
                                                   const struct cal_conversion *conversion)
{
    const struct cal_type t = *type; /* copies, which no store can alias */
    const struct cal_conversion c = *conversion;
    for (size_t row = 0, i = 0; row < c.n_rows; row++) {
        for (size_t column = 0; column < c.length; column++, i++) {
            size_t pair = first + row * c.row_step + (c.by_column ? column : 0);
            if (quantizes) {
                double real = cal_real_load(c.dtype, c.from, i);
                cal_integer_store(c.size, c.to, i,
                                  cal_element_quantize(&t, pair, real, c.rounding));
            } else {
                int64_t stored = cal_integer_load(c.size, c.is_signed, c.from, i);
                cal_real_store(c.dtype, c.to, i, cal_element_dequantize(&t, pair, stored));
            }
        }
    }
}
