/* rescale.h: the factors by which integer kernels reach the scales of their results. */
#ifndef CAL_RESCALE_H
#define CAL_RESCALE_H

#include "solver/solve/solver.h"

/* factor = multiplier / 2^shift, as TOSA's RESCALE takes it. */
struct cal_multiplier {
    int32_t multiplier; /* from 2^30 to 2^31 - 1, or less where the shift would pass 62 */
    int shift;
};

struct cal_multiplier cal_multiplier_of(double factor);

/* The factors `first` times `second` over `to`, one for each scale of the longest. */
struct cal_ratio {
    const struct cal_type *first, *second, *to; /* `second` may be NULL */
};

size_t cal_ratio_count(struct cal_ratio ratio);
double cal_ratio_at(struct cal_ratio ratio, size_t i);

/* Whether the kernel rescales at this use, and by what. A product rescales at operand 0. */
bool cal_kernel_ratio(const struct cal_solver *solver, uint32_t use, struct cal_ratio *out);

/* The same for requantizing a tensor to the type of this use. */
bool cal_edge_ratio(const struct cal_solver *solver, uint32_t use, struct cal_ratio *out);

#endif
