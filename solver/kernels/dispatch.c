#include "solver/kernels/kernels.h"

/* The compiler's runtime has asked the processor once, at load time, so a check is one load. */
const struct cal_kernels *cal_kernels_get(size_t index)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && index-- == 0)
        return &cal_kernels_avx512;
    /* Every processor with AVX2 has F16C too, which not every compiler can ask for. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && index-- == 0)
        return &cal_kernels_avx2;
#elif defined(__aarch64__)
    if (index-- == 0)
        return &cal_kernels_neon;
#endif
    return index == 0 ? &cal_kernels_scalar : NULL;
}
