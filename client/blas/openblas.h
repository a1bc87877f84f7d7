/* openblas.h: a `cal_blas` on OpenBLAS. Neither the daemon nor libcalibrant links it. */
#ifndef CAL_OPENBLAS_H
#define CAL_OPENBLAS_H

#include "solver/apply/blas.h"

extern const struct cal_blas cal_openblas;

#endif
