/* traversal.h: a tensor's elements in the order of memory, each with its slice.
 * A summary does not depend on the order of its values, so axes may be reversed, sorted by stride
 * and joined. A permuted or flipped tensor is then read as fast as a dense one. */
#ifndef CAL_TRAVERSAL_H
#define CAL_TRAVERSAL_H

#include "solver/stats/shard.h"

struct cal_dim {
    size_t n;
    ptrdiff_t stride; /* in bytes */
    ptrdiff_t step;   /* in slices; 0 if all `n` fall in the same one */
};

struct cal_traversal {
    const char *data;
    ptrdiff_t slice; /* of the element at `data` */
    int rank;
    /* Fastest first, at least one, no stride negative. Blocks make two of one axis. */
    struct cal_dim dims[CAL_MAX_RANK + 1];
};

/* A shard may begin and end inside a block, so a tensor has up to three parts: what precedes its
 * whole blocks, those, and what follows. Without blocks it has only the first. */
static inline int cal_traversal_count(const struct cal_shard *shard)
{
    return shard->slicing.block_size ? 3 : 1;
}

/* Makes the traversal of one part of a tensor that is not empty. Returns false if the part is. */
bool cal_traversal_init(struct cal_traversal *traversal, const struct cal_tensor *tensor,
                        const struct cal_shard *shard, int part);

/* Traversals leave out broadcast axes that are not sliced. This is how often the tensor holds each
 * of their elements. */
uint64_t cal_traversal_repeats(const struct cal_tensor *tensor, const struct cal_shard *shard);

#endif
