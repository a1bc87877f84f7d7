#include "solver/stats/observe.h"

#include <stdlib.h>

#include "solver/base/error.h"
#include "solver/kernels/float_mode.h"
#include "solver/stats/histogram.h"
#include "solver/stats/scan.h"
#include "solver/stats/slices.h"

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

static void scan_tensor(struct cal_scan *scan, const struct cal_tensor *tensor,
                        const struct cal_site *site)
{
    cal_float_mode host = cal_float_mode_enter();
    for (int part = 0; part < cal_traversal_count(site); part++) {
        struct cal_traversal traversal;
        if (cal_traversal_init(&traversal, tensor, site, part))
            cal_scan_view(scan, &traversal);
    }
    cal_float_mode_leave(host);
}

/* Summarizes the tensor in `slices` and `table`, which may be NULL, and merges that. */
static int observe(const struct cal_kernels *kernels, struct cal_summary *summary,
                   const struct cal_tensor *tensor, const struct cal_site *site,
                   struct cal_slices *slices, struct cal_bin_table *table, struct cal_error *err)
{
    struct cal_range only = CAL_RANGE_EMPTY;
    struct cal_scan scan = {.kernels = kernels,
                            .dtype = tensor->dtype,
                            .sliced = slices != NULL,
                            .min = slices ? slices->min : &only.min,
                            .max = slices ? slices->max : &only.max,
                            .table = table,
                            .tally = {.range = CAL_RANGE_EMPTY}};
    if (site->n)
        scan_tensor(&scan, tensor, site);
    uint64_t repeats = cal_traversal_repeats(tensor, site);
    struct cal_summary seen = {.range = scan.tally.range,
                               .batches = 1,
                               .nan = scan.tally.nan * repeats,
                               .pos_inf = scan.tally.pos_inf * repeats,
                               .neg_inf = scan.tally.neg_inf * repeats,
                               .whole = site->whole,
                               .slices = slices};
    seen.count = site->n - seen.nan - seen.pos_inf - seen.neg_inf;
    struct cal_histogram histogram = {.zeros = seen.count, .unbinned = CAL_RANGE_EMPTY};
    if (table) {
        histogram.positive = used_bins(table, 0, repeats, &histogram.zeros);
        histogram.negative = used_bins(table, CAL_TABLE_NEGATIVE, repeats, &histogram.zeros);
        seen.histogram = &histogram;
    }
    return cal_summary_merge(summary, &seen, err);
}

int cal_summary_add_with(const struct cal_kernels *kernels, struct cal_summary *summary,
                         const struct cal_tensor *tensor, const struct cal_observe_options *options,
                         struct cal_error *err)
{
    static const struct cal_observe_options defaults = {.histogram = true};
    options = options ? options : &defaults;
    struct cal_site site;
    int code = cal_site_find(tensor, options, &site, err);
    if (!code && site.slicing.n_channels)
        code = cal_slicing_match(cal_summary_slicing(summary), site.slicing, err);
    if (code)
        return code;

    /* Only a growing histogram can make the merge fail. Without one, the summary's own slices
     * are widened in place, which matters when there are few values to a slice. */
    struct cal_slices *slices = site.slicing.n_channels ? summary->slices : NULL, *fresh = NULL;
    if (site.slicing.n_channels && (!slices || options->histogram)) {
        code = cal_slices_new(site.slicing, &fresh, err);
        if (code)
            return code;
        slices = fresh;
    }
    struct cal_bin_table *table = options->histogram ? malloc(sizeof *table) : NULL;
    if (table)
        table->first = table->end = 0;
    if (options->histogram && !table)
        code = CAL_FAIL_NOMEM(err);
    else
        code = observe(kernels, summary, tensor, &site, slices, table, err);
    free(table);
    free(fresh);
    return code;
}

int cal_summary_add(struct cal_summary *summary, const struct cal_tensor *tensor,
                    const struct cal_observe_options *options, struct cal_error *err)
{
    return cal_summary_add_with(cal_kernels_get(0), summary, tensor, options, err);
}
