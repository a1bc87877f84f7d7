#ifndef CAL_SUMMARY_PUBLIC_H
#define CAL_SUMMARY_PUBLIC_H

#include "solver/base/public.h"

/* Summaries: what is kept of the values that a tensor took. Merging is exact, so the same
 * observations, in any order and grouping, give the same summary. */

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

/* The axis of a gain or of pairs that are kept for the whole tensor, as its one channel. */
#define CAL_AXIS_NONE UINT32_MAX

/* The kinds of statistic that a summary may hold beside its range and counts. */
enum cal_kind { CAL_SLICES, CAL_MOMENTS, CAL_GAIN, CAL_PAIRS, CAL_HISTOGRAM };

struct cal_slices;
struct cal_histogram;

/* Read the fields freely, and change them only through the calls below. */
struct cal_summary {
    struct cal_range range;
    uint64_t batches; /* observations, empty ones too */
    uint64_t count;   /* finite values; a bare range adds none */
    uint64_t nan, pos_inf, neg_inf;
    uint64_t whole;                  /* elements of the tensor that these are shards of, or 0 */
    uint64_t uneven;                 /* not 0 if its shards do not cover that tensor evenly */
    struct cal_slices *slices;       /* or NULL */
    struct cal_histogram *histogram; /* or NULL */
    struct cal_slices *moments, *gain, *pairs; /* each may be NULL */
};

enum { CAL_MAX_PAIR_AXES = 8 };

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
    bool moments; /* a range, a mean and a mean square for each index of `moments_axis` */
    int moments_axis;
    /* The axes that a product sums over, slowest first. Flattened in that order, elements 2i and
     * 2i + 1 are a pair, and the greatest sum of a pair is kept for each index of `axis`. */
    int n_pair_axes, pair_axes[CAL_MAX_PAIR_AXES];
};

CAL_API void cal_summary_init(struct cal_summary *summary);

/* Frees what the summary holds and leaves it as `cal_summary_init` does. */
CAL_API void cal_summary_fini(struct cal_summary *summary);

/* Adds one observation. NULL options keep a histogram and no slices. A double counts as the
 * nearest finite float. Fails with CAL_EINVALID if any channels differ from earlier ones. */
CAL_API int cal_summary_add(struct cal_summary *summary, const struct cal_tensor *tensor,
                            const struct cal_observe_options *options, struct cal_error *err);

/* Adds one observation of which only the ends are known. They must be finite and in order. */
CAL_API int cal_summary_add_range(struct cal_summary *summary, double min, double max,
                                  struct cal_error *err);

/* Adds one pass to the gain: `gradient` is that of a random vector at the model's output, with
 * respect to this tensor. The range and the counts stay as they are. */
CAL_API int cal_summary_add_gain(struct cal_summary *summary, const struct cal_tensor *gradient,
                                 bool has_axis, int axis, struct cal_error *err);

/* Adds all of `other`. Counts stop at INT64_MAX. Fails with CAL_EINVALID if any channels differ. */
CAL_API int cal_summary_merge(struct cal_summary *summary, const struct cal_summary *other,
                              struct cal_error *err);

/* How the summary is sliced; all zero if it is not. */
CAL_API struct cal_slicing cal_summary_slicing(const struct cal_summary *summary);

/* The same of one kind of statistic; all zero if the summary lacks it. */
CAL_API struct cal_slicing cal_summary_slicing_of(const struct cal_summary *summary,
                                                  enum cal_kind kind);

/* The range that slice `channel * n_blocks + block` must hold. Values that were observed without
 * slices may lie in any slice, so they widen each. */
CAL_API struct cal_range cal_summary_slice(const struct cal_summary *summary, size_t index);

struct cal_moments {
    struct cal_range range; /* widened by values that were observed without moments */
    uint64_t count;         /* of the finite values in the means, which are 0 while it is */
    double mean, mean_square;
};

/* Without moments it gives the summary's range and a count of 0. */
CAL_API struct cal_moments cal_summary_moments(const struct cal_summary *summary, size_t channel);

/* Means over the passes, and all 0 without any. A pass in which a channel's gradient is not finite
 * counts as 1e30 in both. */
struct cal_gain {
    uint64_t passes;
    double noise;  /* power at the output, from white noise of unit power in the channel */
    double offset; /* power at the output, from adding 1 to all of the channel */
};

CAL_API struct cal_gain cal_summary_gain(const struct cal_summary *summary, size_t channel);

/* The most that |a + b| may be for a pair in the channel. Pairs of the whole tensor serve any
 * channel. Values that were observed without pairs count as twice their magnitude. */
CAL_API double cal_summary_pair_peak(const struct cal_summary *summary, size_t channel);

#endif
