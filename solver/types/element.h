/* element.h: quantizing and dequantizing one value, for any type. This is the definition, which the
 * kernels must match. It needs the default float mode. */
#ifndef CAL_TYPES_ELEMENT_H
#define CAL_TYPES_ELEMENT_H

#include "solver/kernels/kernels.h"

int64_t cal_element_quantize(const struct cal_type *type, size_t pair, double real,
                             enum cal_rounding rounding);
double cal_element_dequantize(const struct cal_type *type, size_t pair, int64_t stored);

/* Does a kernel's work with the type's own pairs, from the `first` on. */
void cal_elements_convert(const struct cal_type *type, size_t first, bool quantizes,
                          const struct cal_conversion *conversion);

/* Element `i` of an array that need not be aligned. Storing a real rounds it. */
double cal_real_load(enum cal_dtype dtype, const void *array, size_t i);
void cal_real_store(enum cal_dtype dtype, void *array, size_t i, double real);
int64_t cal_integer_load(size_t size, bool is_signed, const void *array, size_t i);
void cal_integer_store(size_t size, void *array, size_t i, int64_t integer);

/* The expressed type that an array of `dtype` holds. */
static inline enum cal_float cal_float_of(enum cal_dtype dtype)
{
    static const enum cal_float floats[] = {[CAL_F32] = CAL_FLOAT_F32,
                                            [CAL_F16] = CAL_FLOAT_F16,
                                            [CAL_BF16] = CAL_FLOAT_BF16,
                                            [CAL_F64] = CAL_FLOAT_F64};
    return floats[dtype];
}

/* The inverse, for one of those four types. */
static inline enum cal_dtype cal_dtype_of(enum cal_float expressed)
{
    enum cal_dtype dtype = CAL_F32;
    while (dtype < CAL_F64 && cal_float_of(dtype) != expressed)
        dtype++;
    return dtype;
}

#endif
