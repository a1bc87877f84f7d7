/* inputs.h: what is kept of the batches that one product reads.
 * A row is what the product sums for one result: a token, or a convolution's patch. Its columns are
 * ordered as a `cal_matrix`'s, group after group. The means are of all rows. For the Gram matrix, a
 * uniform sample of bounded size is kept, so that its cost does not grow with the data and one
 * large product makes it. The same batches in the same order give the same sample. */
#ifndef CAL_APPLY_INPUTS_H
#define CAL_APPLY_INPUTS_H

#include "solver/apply/blas.h"
#include "solver/apply/reading.h"
#include "solver/base/arena.h"

enum { CAL_MAX_KERNEL_RANK = 3 };

struct cal_inputs_options {
    int64_t channels, groups;
    int channel_axis; /* negative counts from the end; a kernel's axes are those after it */
    struct cal_int_list kernel;
    struct cal_reading reading;
    const struct cal_blas *blas; /* or NULL to keep only the means */
    /* The most rows in the sample, and the most columns that make up for each other's errors.
     * 0 chooses. */
    int64_t max_rows, block;
};

struct cal_inputs {
    struct cal_inputs_options options; /* with its own copies */
    size_t n_taps, n_columns;
    size_t bytes; /* that it holds once the sample is full */

    /* Values are counted in steps of the input's type, without the zero point. */
    float step;
    float *shifts, *factors, *quantized; /* by channel; the last is 0 or 1 */
    uint64_t n_rows;
    double *sums, *errors; /* by column: of the rows as read, and of what those lack */
    uint16_t *sample;      /* in bfloat16, which holds 8-bit codes exactly */

    struct cal_factors *factored; /* see factors.h */
    struct cal_arena arena;
};

int cal_inputs_new(const struct cal_inputs_options *options, struct cal_inputs **out,
                   struct cal_error *err);
void cal_inputs_free(struct cal_inputs *inputs);

/* Adds a batch of x, as it is before the reading's rewrite. Fails with CAL_EINVALID if its shape
 * does not fit or a value is not finite. */
int cal_inputs_add(struct cal_inputs *inputs, const struct cal_tensor *batch,
                   struct cal_error *err);

#endif
