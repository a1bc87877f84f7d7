/* float_mode.h: the thread's floating-point control register.
 * A host may flush denormals to zero, round another way or trap on NaN. Kernels run between
 * `cal_float_mode_enter` and `cal_float_mode_leave`, where none of that holds. */
#ifndef CAL_FLOAT_MODE_H
#define CAL_FLOAT_MODE_H

#include <stdint.h>

/* <fenv.h> also saves the x87 state, which takes longer than observing a small tensor. */
#if defined(__x86_64__)
#include <xmmintrin.h>

typedef uint32_t cal_float_mode;

static inline cal_float_mode cal_float_mode_enter(void)
{
    cal_float_mode host = _mm_getcsr();
    if ((host & ~(uint32_t)_MM_EXCEPT_MASK) != _MM_MASK_MASK)
        _mm_setcsr(_MM_MASK_MASK);
    return host;
}

static inline void cal_float_mode_leave(cal_float_mode host)
{
    if (_mm_getcsr() != host)
        _mm_setcsr(host);
}

#else
#include <fenv.h>

typedef fenv_t cal_float_mode;

static inline cal_float_mode cal_float_mode_enter(void)
{
    cal_float_mode host;
    (void)fegetenv(&host);
    (void)fesetenv(FE_DFL_ENV);
    return host;
}

static inline void cal_float_mode_leave(cal_float_mode host)
{
    (void)fesetenv(&host);
}

#endif
#endif
