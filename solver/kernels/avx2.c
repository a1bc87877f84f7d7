/* The vector vocabulary in AVX2, with FMA and F16C. */
#include "solver/kernels/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define CAL_LANES 8
typedef __m256 cal_mask;

#include "solver/kernels/vec.h"

CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b)
{
    return _mm256_min_ps(a, b);
}

CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b)
{
    return _mm256_max_ps(a, b);
}

CAL_INLINE float cal_vec_least(cal_vec v)
{
    v = cal_vec_min(v, _mm256_permute2f128_ps(v, v, 1));
    v = cal_vec_min(v, _mm256_permute_ps(v, _MM_SHUFFLE(1, 0, 3, 2)));
    return cal_vec_min(v, _mm256_movehdup_ps(v))[0];
}

CAL_INLINE float cal_vec_greatest(cal_vec v)
{
    return -cal_vec_least(-v);
}

CAL_INLINE cal_vec cal_vec_at_least(cal_vec v, cal_vec floor)
{
    return _mm256_max_ps(v, floor);
}

CAL_INLINE cal_doubles cal_doubles_clamp(cal_doubles v, cal_doubles min, cal_doubles max)
{
    return _mm256_min_pd(_mm256_max_pd(v, min), max);
}

CAL_INLINE cal_vec cal_vec_multiply_add(cal_vec a, cal_vec b, cal_vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

CAL_INLINE cal_doubles cal_doubles_multiply_add(cal_doubles a, cal_doubles b, cal_doubles c)
{
    return _mm256_fmadd_pd(a, b, c);
}

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b)
{
    return (cal_mask)(a < b);
}

CAL_INLINE cal_mask cal_ints_equal(cal_ints a, cal_ints b)
{
    return (cal_mask)(a == b);
}

CAL_INLINE unsigned cal_mask_lanes(cal_mask mask)
{
    return (unsigned)_mm256_movemask_ps(mask);
}

CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no)
{
    return _mm256_blendv_ps(no, yes, mask);
}

CAL_INLINE cal_bits cal_bits_count(cal_bits counts, cal_mask mask)
{
    return counts - (cal_bits)mask;
}

/* A shuffle works on each half of a vector alone. */
CAL_INLINE cal_vec order_pairs(cal_vec v)
{
    return (cal_vec)_mm256_permute4x64_pd((__m256d)v, _MM_SHUFFLE(3, 1, 2, 0));
}

CAL_INLINE cal_vec cal_vec_evens(cal_vec a, cal_vec b)
{
    return order_pairs(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0)));
}

CAL_INLINE cal_vec cal_vec_odds(cal_vec a, cal_vec b)
{
    return order_pairs(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1)));
}

CAL_INLINE cal_vec cal_vec_load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

CAL_INLINE cal_vec cal_vec_load_bf16(const void *from)
{
    return (cal_vec)((cal_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

CAL_INLINE cal_doubles cal_doubles_load_f32(const void *from)
{
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}

CAL_INLINE cal_ints cal_ints_load_8(const void *from)
{
    return (cal_ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

CAL_INLINE void cal_ints_store_8(void *to, cal_ints v)
{
    __m256i low = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

CAL_INLINE void cal_ints_store_8_clamped(char *to, const cal_ints v[4], cal_ints min, cal_ints max)
{
    /* Packing saturates to 0 and 255, which leaves one vector of bytes to clamp, not four. */
    __m256i ab = _mm256_packs_epi32((__m256i)(v[0] - min), (__m256i)(v[1] - min));
    __m256i cd = _mm256_packs_epi32((__m256i)(v[2] - min), (__m256i)(v[3] - min));
    __m256i zero = _mm256_setzero_si256(), order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    __m256i above = _mm256_min_epu8(_mm256_packus_epi16(ab, cd),
                                    _mm256_shuffle_epi8((__m256i)(max - min), zero));
    __m256i bytes = _mm256_add_epi8(above, _mm256_shuffle_epi8((__m256i)min, zero));
    _mm256_storeu_si256((void *)to, _mm256_permutevar8x32_epi32(bytes, order));
}

CAL_INLINE void cal_ints_store_16(void *to, cal_ints v)
{
    __m256i low = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0D0C090805040100));
    _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(low, 8)));
}

CAL_INLINE void cal_vec_store_f16(void *to, cal_vec v)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size)
{
    const cal_ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    int32_t n = (int32_t)(size / 4);
    cal_ints v = (cal_ints)_mm256_maskload_ps(from, (__m256i)(lanes < n));
    uint16_t odd = 0;
    if (size % 4)
        memcpy(&odd, (const char *)from + size - 2, sizeof odd);
    return (cal_vec)(v | ((lanes == n) & (int32_t)odd));
}

CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n)
{
    if (n == CAL_LANES)
        _mm256_storeu_ps(to, v);
    else
        _mm256_maskstore_ps(to, (__m256i)((cal_ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)n), v);
}

CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler)
{
    _mm256_storeu_ps((float *)to, cal_vec_select(keep, (cal_vec)v, (cal_vec)filler));
    return cal_mask_lanes(keep) ? CAL_LANES : 0;
}

#include "solver/kernels/variant.h"

CAL_VARIANT(avx2);
#endif
