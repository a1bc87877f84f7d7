/* The vector vocabulary in AVX-512 (F, BW, DQ and VL). */
#include "solver/kernels/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define CAL_LANES 16
typedef __mmask16 cal_mask;

#include "solver/kernels/vec.h"

CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b)
{
    return _mm512_min_ps(a, b);
}

CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b)
{
    return _mm512_max_ps(a, b);
}

CAL_INLINE float cal_vec_least(cal_vec v)
{
    return _mm512_reduce_min_ps(v);
}

CAL_INLINE float cal_vec_greatest(cal_vec v)
{
    return _mm512_reduce_max_ps(v);
}

CAL_INLINE cal_vec cal_vec_at_least(cal_vec v, cal_vec floor)
{
    return _mm512_max_ps(v, floor);
}

CAL_INLINE cal_doubles cal_doubles_clamp(cal_doubles v, cal_doubles min, cal_doubles max)
{
    return _mm512_min_pd(_mm512_max_pd(v, min), max);
}

CAL_INLINE cal_vec cal_vec_multiply_add(cal_vec a, cal_vec b, cal_vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

CAL_INLINE cal_doubles cal_doubles_multiply_add(cal_doubles a, cal_doubles b, cal_doubles c)
{
    return _mm512_fmadd_pd(a, b, c);
}

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b)
{
    return _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b);
}

CAL_INLINE cal_mask cal_ints_equal(cal_ints a, cal_ints b)
{
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}

CAL_INLINE unsigned cal_mask_lanes(cal_mask mask)
{
    return mask;
}

CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no)
{
    return _mm512_mask_blend_ps(mask, no, yes);
}

CAL_INLINE cal_bits cal_bits_count(cal_bits counts, cal_mask mask)
{
    return (cal_bits)_mm512_mask_sub_epi32((__m512i)counts, mask, (__m512i)counts,
                                           _mm512_set1_epi32(-1));
}

CAL_INLINE cal_vec cal_vec_evens(cal_vec a, cal_vec b)
{
    const cal_ints lanes = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

CAL_INLINE cal_vec cal_vec_odds(cal_vec a, cal_vec b)
{
    const cal_ints lanes = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

CAL_INLINE cal_vec cal_vec_load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

CAL_INLINE cal_vec cal_vec_load_bf16(const void *from)
{
    return (cal_vec)((cal_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

CAL_INLINE cal_doubles cal_doubles_load_f32(const void *from)
{
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

CAL_INLINE cal_ints cal_ints_load_8(const void *from)
{
    return (cal_ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

CAL_INLINE void cal_ints_store_8(void *to, cal_ints v)
{
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)v));
}

CAL_INLINE void cal_ints_store_8_clamped(char *to, const cal_ints v[4], cal_ints min, cal_ints max)
{
    for (size_t i = 0; i < 4; i++) {
        __m512i raised = _mm512_max_epi32((__m512i)v[i], (__m512i)min);
        cal_ints_store_8(to + i * CAL_LANES, (cal_ints)_mm512_min_epi32(raised, (__m512i)max));
    }
}

CAL_INLINE void cal_ints_store_16(void *to, cal_ints v)
{
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)v));
}

CAL_INLINE void cal_vec_store_f16(void *to, cal_vec v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size)
{
    return (cal_vec)_mm512_maskz_loadu_epi16((__mmask32)((1ULL << size / 2) - 1), from);
}

CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n)
{
    if (n == CAL_LANES)
        _mm512_storeu_ps(to, v);
    else
        _mm512_mask_storeu_ps(to, (__mmask16)((1U << n) - 1), v);
}

CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler)
{
    (void)filler;
    /* Compressing straight to memory takes over a hundred cycles on Zen 4. */
    _mm512_storeu_si512(to, _mm512_mask_compress_epi32((__m512i)v, keep, (__m512i)v));
    return (size_t)__builtin_popcount(keep);
}

#include "solver/kernels/variant.h"

CAL_VARIANT(avx512);
#endif
