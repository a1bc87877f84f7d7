#ifndef CAL_SUMMARY_PUBLIC_H
#define CAL_SUMMARY_PUBLIC_H

#include "solver/base/public.h"

/* Summaries: what is kept of the values that a tensor took. Merging is exact, so any split of
 * the same values, in any order, gives the same summary. */

/* The least and greatest finite value. Empty while min > max; never holds -0. */
struct cal_range {
    float min, max;
};

/* How a tensor is divided into slices: one per channel, or one per block of each channel. */
struct cal_slicing {
    uint32_t n_channels; /* of the whole tensor, if this is a shard; 0 for no slices */
    uint32_t axis;
    uint32_t n_blocks;               /* in each channel; 1 without blocks */
    uint32_t block_axis, block_size; /* both 0 without blocks */
};

/* The kinds of statistic that a summary may hold beside its range and counts. */
enum cal_kind { CAL_SLICES, CAL_HISTOGRAM };

struct cal_slices;
struct cal_histogram;

/* Read the fields freely, and change them only through the calls below. */
struct cal_summary {
    struct cal_range range;
    uint64_t batches; /* observations, empty ones too */
    uint64_t count;   /* finite values; a bare range adds none */
    uint64_t nan, pos_inf, neg_inf;
    uint64_t whole;                  /* elements of the tensor that these are shards of, or 0 */
    struct cal_slices *slices;       /* or NULL */
    struct cal_histogram *histogram; /* or NULL */
};

/* What to keep beside the range and the counts. */
struct cal_observe_options {
    bool histogram;
    bool per_axis; /* a range for each index of `axis` */
    int axis;      /* a negative axis counts from the last */
    /* With `per_axis` and a `block_size`: a range for each block along `block_axis`. */
    int block_axis;
    int64_t block_size;
    /* For a shard, both of the tensor's rank: the whole tensor's shape, and the shard's first
     * index in it. NULL otherwise. */
    const int64_t *whole_shape, *offset;
};

CAL_API void cal_summary_init(struct cal_summary *summary);

/* Frees what the summary holds and leaves it as `cal_summary_init` does. */
CAL_API void cal_summary_fini(struct cal_summary *summary);

/* Adds one observation. NULL options keep a histogram and no slices. A double counts as the
 * nearest finite float. Fails with CAL_EINVALID if the slices differ from earlier ones. */
CAL_API int cal_summary_add(struct cal_summary *summary, const struct cal_tensor *tensor,
                            const struct cal_observe_options *options, struct cal_error *err);

/* Adds one observation of which only the ends are known. They must be finite and in order. */
CAL_API int cal_summary_add_range(struct cal_summary *summary, double min, double max,
                                  struct cal_error *err);

/* Adds all of `other`. Counts stop at INT64_MAX. Fails with CAL_EINVALID if the slices differ. */
CAL_API int cal_summary_merge(struct cal_summary *summary, const struct cal_summary *other,
                              struct cal_error *err);

/* How the summary is sliced; all zero if it is not. */
CAL_API struct cal_slicing cal_summary_slicing(const struct cal_summary *summary);

/* The range that slice `channel * n_blocks + block` must hold. Values that were observed without
 * slices may lie in any slice, so they widen each. */
CAL_API struct cal_range cal_summary_slice(const struct cal_summary *summary, size_t index);

#endif
