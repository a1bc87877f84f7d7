/* rows.h: lets rows make up for each other's errors. The model's output is far more sensitive to
 * some blends of a layer's results than to others, above all within a head of attention. With F the
 * Fisher matrix of the results, errors E cost trace(F E H transpose(E)), as in YAQA (Tseng et al.,
 * 2025). We keep only the blocks on F's diagonal, and round a strip of rows at a time. */
#ifndef CAL_APPLY_BLOCKS_ROWS_H
#define CAL_APPLY_BLOCKS_ROWS_H

#include "solver/apply/blocks/layer.h"
#include "solver/apply/blocks/levels.h"

/* Plans `n` rows, of which the first starts a block. `fisher` has, for each, its products with the
 * rows of its block. Strips are to be rounded from the last to the first.
 *
 * `order` gets the row for each lane. `shares` holds zeros, and has a matrix of `n` by CAL_STRIP
 * for each strip. It gets how much of each lane's error the strip's lanes add to their targets.
 * Fails with CAL_EINVALID if a block is no sum of squares. */
int cal_plan_rows(const struct cal_blas *blas, const float *fisher, size_t n, uint32_t *order,
                  float *shares, struct cal_error *err);

#endif
