/* The vector vocabulary with one lane, for any processor. */
#include <stdbool.h>

#define CAL_LANES 1
typedef bool cal_mask;

#include "solver/kernels/vec.h"

CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b)
{
    return (cal_vec){a[0] < b[0] ? a[0] : b[0]};
}

CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b)
{
    return (cal_vec){a[0] > b[0] ? a[0] : b[0]};
}

CAL_INLINE float cal_vec_least(cal_vec v)
{
    return v[0];
}

CAL_INLINE float cal_vec_greatest(cal_vec v)
{
    return v[0];
}

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b)
{
    return a[0] < b[0];
}

CAL_INLINE unsigned cal_mask_lanes(cal_mask mask)
{
    return mask;
}

CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no)
{
    /* A branch would be mispredicted for every other value after a ReLU. */
    uint32_t ones = 0U - mask;
    return (cal_vec)(((cal_bits)yes & ones) | ((cal_bits)no & ~ones));
}

CAL_INLINE cal_vec cal_vec_load_f16(const void *from)
{
    /* With its fields moved into a float's, a half lacks only the difference of the biases. */
    uint32_t half = ((cal_bits)cal_vec_load_bytes(from, 2))[0], magnitude = half & 0x7FFF;
    cal_bits bits = {(half & 0x8000) << 16 | magnitude << 13};
    return magnitude < 0x7C00 ? (cal_vec)bits * 0x1p112F : (cal_vec)(bits | 0x7F800000);
}

CAL_INLINE cal_vec cal_vec_load_bf16(const void *from)
{
    return (cal_vec)((cal_bits)cal_vec_load_bytes(from, 2) << 16);
}

CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size)
{
    cal_bits bits = {0};
    memcpy(&bits, from, size);
    return (cal_vec)bits;
}

CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n)
{
    memcpy(to, &v, n * sizeof *to);
}

CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler)
{
    (void)filler;
    *to = v[0];
    return keep;
}

#include "solver/kernels/variant.h"

CAL_VARIANT(scalar);
