/* threads.h: spreads jobs over the cores. No thread outlives a call, so a process may fork. */
#ifndef CAL_BLAS_THREADS_H
#define CAL_BLAS_THREADS_H

#include <stddef.h>

/* The cores that this process may use, or OMP_NUM_THREADS if that is fewer. */
size_t cal_count_threads(void);

/* Calls `job` once for each index below `n`, and returns when all have ended. */
void cal_run_each(size_t n, void (*job)(void *context, size_t index), void *context);

#endif
