#include "solver/base/error.h"
#include "solver/stats/count.h"
#include "solver/stats/histogram.h"
#include "solver/stats/slices.h"

void cal_summary_init(struct cal_summary *summary)
{
    *summary = (struct cal_summary){.range = CAL_RANGE_EMPTY};
}

void cal_summary_fini(struct cal_summary *summary)
{
    cal_slices_free(summary->slices);
    cal_histogram_free(summary->histogram);
    cal_summary_init(summary);
}

struct cal_slicing cal_summary_slicing(const struct cal_summary *summary)
{
    return summary->slices ? summary->slices->slicing : (struct cal_slicing){0};
}

struct cal_range cal_summary_slice(const struct cal_summary *summary, size_t index)
{
    const struct cal_slices *slices = summary->slices;
    if (!slices)
        return summary->range;
    return cal_range_hull((struct cal_range){slices->min[index], slices->max[index]},
                          slices->unsliced);
}

static bool merge_histogram(struct cal_summary *summary, const struct cal_summary *other)
{
    struct cal_histogram *histogram = summary->histogram;
    if (histogram && other->histogram)
        return cal_histogram_merge(histogram, other->histogram);
    if (histogram) {
        histogram->unbinned = cal_range_hull(histogram->unbinned, other->range);
    } else if (other->histogram) {
        histogram = cal_histogram_new();
        if (!histogram || !cal_histogram_merge(histogram, other->histogram)) {
            cal_histogram_free(histogram);
            return false;
        }
        histogram->unbinned = cal_range_hull(histogram->unbinned, summary->range);
        summary->histogram = histogram;
    }
    return true;
}

/* Merges slices and histograms. Not inlined, so that a merge of bare ranges needs no frame. */
__attribute__((noinline)) static int
merge_details(struct cal_summary *summary, const struct cal_summary *other, struct cal_error *err)
{
    struct cal_slices *fresh = NULL;
    int code = cal_slicing_match(cal_summary_slicing(summary), cal_summary_slicing(other), err);
    if (!code && other->slices && !summary->slices)
        code = cal_slices_new(other->slices->slicing, &fresh, err);
    if (code)
        return code;
    if (!merge_histogram(summary, other)) {
        cal_slices_free(fresh);
        return CAL_FAIL_NOMEM(err);
    }
    if (fresh) {
        fresh->unsliced = summary->range;
        summary->slices = fresh;
    }
    if (summary->slices && other->slices)
        cal_slices_merge(summary->slices, other->slices);
    else if (summary->slices)
        summary->slices->unsliced = cal_range_hull(summary->slices->unsliced, other->range);
    return 0;
}

int cal_summary_merge(struct cal_summary *summary, const struct cal_summary *other,
                      struct cal_error *err)
{
    if (summary->slices || summary->histogram || other->slices || other->histogram) {
        int code = merge_details(summary, other, err);
        if (code)
            return code;
    }
    summary->range = cal_range_hull(summary->range, other->range);
    summary->batches = cal_count_sum(summary->batches, other->batches);
    summary->count = cal_count_sum(summary->count, other->count);
    summary->nan = cal_count_sum(summary->nan, other->nan);
    summary->pos_inf = cal_count_sum(summary->pos_inf, other->pos_inf);
    summary->neg_inf = cal_count_sum(summary->neg_inf, other->neg_inf);
    summary->whole = other->whole > summary->whole ? other->whole : summary->whole;
    return 0;
}

int cal_summary_add_range(struct cal_summary *summary, double min, double max,
                          struct cal_error *err)
{
    struct cal_summary bare = {.batches = 1};
    int code = cal_range_make(min, max, &bare.range, err);
    return code ? code : cal_summary_merge(summary, &bare, err);
}
