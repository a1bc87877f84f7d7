/* round.h: finds a matrix's codes and scales in one of the block formats. docs/rounding.md
 * describes the method. */
#ifndef CAL_APPLY_BLOCKS_ROUND_H
#define CAL_APPLY_BLOCKS_ROUND_H

#include "solver/apply/blocks/layer.h"

/* The caller's arrays. */
struct cal_block_codes {
    uint8_t *codes;      /* as `cal_quantize` writes them */
    float *scales;       /* for each block of each row; each is a value of its stored type */
    float *weight;       /* what the codes stand for */
    int8_t *zero_points; /* laid out as the scales, if the format has them */
    double noise; /* the sum of the squared errors, under the damped matrix if there is one */
};

/* Fails with CAL_EINVALID if the parts do not fit each other, a value is not finite, no scale
 * can hold one, or the errors overflow. `out` is then undefined. */
int cal_round_blocks(const struct cal_blas *blas, const struct cal_block_layer *layer,
                     struct cal_block_codes *out, struct cal_error *err);

#endif
