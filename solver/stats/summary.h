/* summary.h: a summary for those who carry it, whatever kinds of statistic it holds.
 * Each kind is a row of `cal_kinds`. */
#ifndef CAL_SUMMARY_H
#define CAL_SUMMARY_H

#include "solver/stats/slices.h"

/* The histogram is last. All the kinds before it are a `struct cal_slices`. */
enum { CAL_N_SLICED = CAL_HISTOGRAM };

struct cal_sliced_kind {
    const char *name; /* its key in a message */
    size_t member;    /* the offset of its pointer in a summary */
    unsigned holds;   /* of `enum cal_holds` */
    bool has_blocks;  /* it may be kept for blocks */
    bool of_whole;    /* it may be kept for the whole tensor, with CAL_AXIS_NONE */
    /* It tells of the model around the tensor, not of the values, and is measured seldom. So newer
     * values of a weight do not replace it, and a window without it takes an earlier one. */
    bool lasts;
    const char *count, *sum, *square; /* the keys of those arrays */
    int (*verify)(const struct cal_summary *summary, struct cal_error *err);
};

extern const struct cal_sliced_kind cal_kinds[CAL_N_SLICED];

/* Where a summary keeps one of the sliced kinds, and what it has there. */
static inline struct cal_slices **cal_summary_at(struct cal_summary *summary, int kind)
{
    return (void *)((char *)summary + cal_kinds[kind].member);
}

static inline const struct cal_slices *cal_summary_get(const struct cal_summary *summary, int kind)
{
    return *(struct cal_slices *const *)(const void *)((const char *)summary +
                                                       cal_kinds[kind].member);
}

/* Whether it holds nothing but a range and counts. */
bool cal_summary_is_bare(const struct cal_summary *summary);

/* Whether nothing was ever added. A summary of only a gain is not empty, but has no batches. */
bool cal_summary_is_empty(const struct cal_summary *summary);

/* Batches, and passes of a gain. */
uint64_t cal_summary_observations(const struct cal_summary *summary);

/* Only the kinds that last, borrowed from the summary. */
struct cal_summary cal_summary_lasting(const struct cal_summary *summary);

/* About how much memory it points to, which is also the most that this takes when packed. */
size_t cal_summary_bytes(const struct cal_summary *summary);

/* Whether a summary from outside could have come from real values. All that observing and merging
 * produce passes. Fails with CAL_EINVALID if its parts contradict each other: a solver that trusted
 * them would clip values without knowing. */
int cal_summary_verify(const struct cal_summary *summary, struct cal_error *err);

/* How each kind is sliced in a tensor's summaries, which must agree to merge. Zero it to start. */
struct cal_outline {
    struct cal_slicing of[CAL_N_SLICED];
};

/* Fails with CAL_EINVALID if a kind is sliced otherwise in the summary. */
int cal_outline_check(const struct cal_outline *outline, const struct cal_summary *summary,
                      struct cal_error *err);

/* As `cal_summary_merge`, where `other` lacks the kinds in `coming`, whose slices the caller then
 * adds to in place. They exist once this has passed. */
int cal_summary_merge_ahead(struct cal_summary *summary, const struct cal_summary *other,
                            const struct cal_outline *coming, struct cal_error *err);

/* Takes over the slicing of each kind that the summary has. Gives whether that changed any. */
bool cal_outline_add(struct cal_outline *outline, const struct cal_summary *summary);

#endif
