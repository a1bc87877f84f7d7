/* layer.h: a matrix to be rounded into a block format, and what is known of its use. */
#ifndef CAL_APPLY_BLOCKS_LAYER_H
#define CAL_APPLY_BLOCKS_LAYER_H

#include "solver/apply/blocks/factor.h"
#include "solver/targets/formats.h"

enum { CAL_FISHER_BLOCK = 64 };

/* Matrices are dense, with a row for each output channel. */
struct cal_block_layer {
    const float *weight;
    size_t n_rows, width;
    const struct cal_format *format;
    enum cal_float expressed; /* of the scales, unless the format says: f32, f16 or bf16 */
    double global_scale;      /* of a format that has one */
    /* Made for the format's block. Without one, each value takes its nearest level. */
    const struct cal_gram_factor *factor;
    /* NULL, or transpose(Y - X transpose(W)) X, summed as the factor's matrix was. The layer is
     * then fitted to give Y from X, which may hold the errors of earlier layers. */
    const float *drift;
    /* NULL, or the blocks on the diagonal of the Fisher matrix of its results: for each row, its
     * products with the CAL_FISHER_BLOCK rows of its block. */
    const float *fisher;
    /* The drift's first rows, if any, summed again with the signs of half of the text reversed.
     * What is left is chance, and the drift is followed only as far as it stands out from that. */
    const float *chance;
    size_t n_chance_rows;
};

#endif
