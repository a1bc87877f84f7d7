/* scaling.h: the best step for each channel of the input of some layers.
 *
 * A channel with the step u costs gain * u^2 / 12, and must hold its range with a margin for values
 * that were not seen. Its weights grow by u, which coarsens the scale of each output channel as a
 * soft maximum does, and their errors are multiplied by its variance over u^2:
 *
 *     noise = sum(gain * u^2) / 12  +  B * sum(row * u^6)^(1/3) * sum(variance / u^2)
 *
 * This is convex in log u. With the two sums held, each channel's best u solves a quadratic in
 * u^4, and a few such sweeps settle. SmoothQuant and cross-layer equalization are special cases. */
#ifndef CAL_PASSES_GOAL_SCALING_H
#define CAL_PASSES_GOAL_SCALING_H

#include "solver/passes/parts/layers.h"
#include "solver/passes/parts/profile.h"
#include "solver/passes/parts/sites.h"

struct cal_scaling {
    const struct cal_profile *profile;
    const struct cal_choice *choice; /* without a rewrite; the rewritten values keep its scale */
    const double *rows;              /* from `cal_scaling_add_rows` */
    double weight_noise;             /* of the layers, without a rewrite */
    bool centred;                    /* their biases are corrected even without a shift */
    bool may_shift, may_split;
};

/* Adds a layer's sixth moments to `rows`, so that they sum to its noise. `width` weights read each
 * channel. */
void cal_scaling_add_rows(const struct cal_weight_row *own, size_t n, double width, double noise,
                          double *rows);

enum { CAL_MAX_SCALINGS = 12 };

/* Fills in the rewrites, but for their time, and gives their number. */
size_t cal_list_scalings(struct cal_solver *s, const struct cal_scaling *problem,
                         struct cal_rewrite out[CAL_MAX_SCALINGS]);

#endif
