#include "solver/stats/observe.h"

#include <stdlib.h>

#include "solver/base/error.h"
#include "solver/kernels/float_mode.h"
#include "solver/stats/channels.h"
#include "solver/stats/histogram.h"
#include "solver/stats/summary.h"

/* The bins in use of one sign, borrowed from the table. Takes what they count off `zeros`. */
static struct cal_bins used_bins(struct cal_bin_table *table, size_t side, uint64_t repeats,
                                 uint64_t *zeros)
{
    uint64_t *counts = table->counts + side, total = 0;
    size_t first = table->first, end = table->end;
    for (size_t i = first; repeats > 1 && i < end; i++)
        counts[i] *= repeats;
    for (size_t i = first; i < end; i++)
        total += counts[i];
    if (!total)
        return (struct cal_bins){0};
    *zeros -= total;
    while (!counts[first])
        first++;
    while (!counts[end - 1])
        end--;
    return (struct cal_bins){(uint32_t)first, (uint32_t)(end - first), counts + first};
}

static int merge(struct cal_summary *summary, const struct cal_summary *seen,
                 const struct cal_channels *moments, struct cal_error *err)
{
    if (!moments)
        return cal_summary_merge(summary, seen, err);
    int code = cal_summary_merge_ahead(
        summary, seen, &(struct cal_outline){.of[CAL_MOMENTS] = moments->slicing}, err);
    if (!code)
        cal_moments_add(summary->moments, moments);
    return code;
}

/* Adds the tensor's totals to `seen`, and fills its slices and `table`. Then merges that, and the
 * moments. All three may be NULL. */
static int observe(const struct cal_kernels *kernels, struct cal_summary *summary,
                   const struct cal_tensor *tensor, const struct cal_shard *shard,
                   struct cal_summary *seen, const struct cal_channels *moments,
                   struct cal_bin_table *table, struct cal_error *err)
{
    struct cal_slices *slices = seen->slices;
    if (moments && moments->all_finite && !slices && !table) { /* nothing is left to find */
        seen->range = moments->hull;
        seen->count = shard->n;
        return merge(summary, seen, moments, err);
    }
    struct cal_range only = CAL_RANGE_EMPTY;
    struct cal_scan scan;
    cal_scan_init(&scan, kernels,
                  (struct cal_scan_arrays){.min = slices ? slices->min : &only.min,
                                           .max = slices ? slices->max : &only.max});
    scan.table = table;
    cal_scan_tensor(&scan, tensor, shard);
    uint64_t repeats = cal_traversal_repeats(tensor, shard);
    seen->range = scan.tally.range;
    seen->nan = scan.tally.nan * repeats;
    seen->pos_inf = scan.tally.pos_inf * repeats;
    seen->neg_inf = scan.tally.neg_inf * repeats;
    seen->count = shard->n - seen->nan - seen->pos_inf - seen->neg_inf;
    struct cal_histogram histogram = {.zeros = seen->count, .unbinned = CAL_RANGE_EMPTY};
    if (table) {
        histogram.positive = used_bins(table, 0, repeats, &histogram.zeros);
        histogram.negative = used_bins(table, CAL_TABLE_NEGATIVE, repeats, &histogram.zeros);
        seen->histogram = &histogram;
    }
    int code = merge(summary, seen, moments, err);
    seen->histogram = NULL;
    return code;
}

int cal_summary_add_with(const struct cal_kernels *kernels, struct cal_summary *summary,
                         const struct cal_tensor *tensor, const struct cal_observe_options *options,
                         struct cal_error *err)
{
    static const struct cal_observe_options defaults = {.histogram = true};
    options = options ? options : &defaults;
    struct cal_shard shard;
    int code = cal_shard_find(tensor, options, &shard, err);
    if (!code && shard.slicing.n_channels)
        code = cal_slicing_match(cal_summary_slicing(summary), shard.slicing, err);
    if (code)
        return code;

    cal_float_mode host = cal_float_mode_enter();
    struct cal_summary seen = {.batches = 1, .whole = shard.whole, .uneven = shard.uneven};
    struct cal_channels moments;
    moments.block = NULL; /* clearing it all would take as long as observing a small tensor */
    if (options->n_pair_axes)
        code = cal_pairs_find(kernels, tensor, options, &seen.pairs, err);
    if (!code && options->moments)
        code = cal_moments_find(kernels, tensor, options, &moments, err);
    /* With no other kind the merge cannot fail, so the summary's own slices are widened in place,
     * which matters when there are few values to a slice. */
    bool in_place = summary->slices && !options->histogram && !seen.pairs && !options->moments;
    if (shard.slicing.n_channels && in_place)
        seen.slices = summary->slices;
    else if (shard.slicing.n_channels && !code)
        code = cal_slices_new(shard.slicing, &seen.slices, err);
    struct cal_bin_table *table = NULL;
    if (!code && options->histogram && !(table = malloc(sizeof *table)))
        code = CAL_FAIL_NOMEM(err);
    if (table)
        table->first = table->end = 0;
    if (!code)
        code = observe(kernels, summary, tensor, &shard, &seen, moments.block ? &moments : NULL,
                       table, err);
    cal_float_mode_leave(host);
    free(table);
    free(moments.block);
    free(seen.pairs);
    free(in_place ? NULL : seen.slices);
    return code;
}

int cal_summary_add_gain_with(const struct cal_kernels *kernels, struct cal_summary *summary,
                              const struct cal_tensor *gradient, bool has_axis, int axis,
                              struct cal_error *err)
{
    const struct cal_summary nothing = {.range = CAL_RANGE_EMPTY};
    struct cal_channels gain;
    cal_float_mode host = cal_float_mode_enter();
    int code = cal_gain_find(kernels, gradient, has_axis, axis, &gain, err);
    if (!code && gain.block &&
        !(code = cal_summary_merge_ahead(summary, &nothing,
                                         &(struct cal_outline){.of[CAL_GAIN] = gain.slicing}, err)))
        cal_gain_add(summary->gain, &gain);
    cal_float_mode_leave(host);
    free(gain.block);
    return code;
}

int cal_summary_add_gain(struct cal_summary *summary, const struct cal_tensor *gradient,
                         bool has_axis, int axis, struct cal_error *err)
{
    return cal_summary_add_gain_with(cal_kernels_get(0), summary, gradient, has_axis, axis, err);
}

int cal_summary_add(struct cal_summary *summary, const struct cal_tensor *tensor,
                    const struct cal_observe_options *options, struct cal_error *err)
{
    return cal_summary_add_with(cal_kernels_get(0), summary, tensor, options, err);
}
