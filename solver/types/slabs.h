/* slabs.h: a strided tensor's elements with the last axis fastest, a slab at a time.
 * Slabs are copied into a buffer that stays in the cache. A dense tensor is one slab, in place. */
#ifndef CAL_TYPES_SLABS_H
#define CAL_TYPES_SLABS_H

#include "solver/kernels/kernels.h"

struct cal_slab_axis {
    size_t n;
    ptrdiff_t from, to; /* strides in bytes, in the tensor and in a slab */
};

struct cal_slabs {
    const char *data; /* of the current slab, which holds `n` elements from the `start`-th on */
    size_t start, n;

    const struct cal_kernels *kernels;
    const char *tensor;
    char *buffer; /* or NULL for a dense tensor */
    size_t size, total;
    int rank, row_axis, split_axis; /* a slab has up to `depth` indices of the split axis */
    size_t depth;
    struct cal_slab_axis axes[CAL_MAX_RANK + 1]; /* fastest in a slab first */
};

/* For a verified tensor of `n` elements, at least one, of `size` bytes each. Its dtype is not
 * read. Fails with CAL_ENOMEM. */
int cal_slabs_init(struct cal_slabs *slabs, const struct cal_kernels *kernels,
                   const struct cal_tensor *tensor, size_t size, size_t n, struct cal_error *err);
void cal_slabs_fini(struct cal_slabs *slabs);

/* Moves to the next slab. After the last it gives false, and the next call starts again. */
bool cal_slabs_next(struct cal_slabs *slabs);

#endif
