/* factors.h: the Cholesky factors of the inputs' centred Gram matrix. Each group's columns are cut
 * into blocks, and what columns of different blocks have in common is ignored. */
#ifndef CAL_APPLY_FACTORS_H
#define CAL_APPLY_FACTORS_H

#include "solver/apply/inputs.h"

struct cal_factor {
    size_t width;
    /* Its columns within the group, in the reverse of the order in which they are rounded. */
    uint32_t *columns;
    /* `width` squared. The `k`-th column makes up for `shares[k * width + j]` of the error of the
     * `j`-th, for each j > k. */
    float *shares;
};

struct cal_factors {
    size_t n_blocks, most_width; /* of one group */
    float *variances;            /* by column; only those of one block compare */
    struct cal_factor blocks[];
};

/* Sets `inputs->factored`, unless it is set. The inputs must have a sample. */
int cal_inputs_factor(struct cal_inputs *inputs, struct cal_error *err);

#endif
