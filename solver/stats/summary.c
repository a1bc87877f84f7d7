#include "solver/stats/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "solver/base/error.h"
#include "solver/stats/count.h"
#include "solver/stats/histogram.h"
#include "solver/stats/slices.h"

static int verify_slices(const struct cal_summary *summary, struct cal_error *err)
{
    return cal_slices_verify(summary->slices, summary->range, err);
}

const struct cal_sliced_kind cal_kinds[] = {
    [CAL_SLICES] = {"slices", offsetof(struct cal_summary, slices), verify_slices},
};

void cal_summary_init(struct cal_summary *summary)
{
    *summary = (struct cal_summary){.range = CAL_RANGE_EMPTY};
}

void cal_summary_fini(struct cal_summary *summary)
{
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        free(*cal_summary_at(summary, kind));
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

/* All that can fail comes before the first change. Not inlined, so that a merge of bare summaries
 * needs no frame. */
__attribute__((noinline)) static int
merge_kinds(struct cal_summary *summary, const struct cal_summary *other, struct cal_error *err)
{
    struct cal_slices *fresh[CAL_N_SLICED] = {0};
    int code = 0;
    for (int kind = 0; kind < CAL_N_SLICED && !code; kind++) {
        const struct cal_slices *own = cal_summary_get(summary, kind),
                                *more = cal_summary_get(other, kind);
        if (more)
            code = own ? cal_slicing_match(own->slicing, more->slicing, err)
                       : cal_slices_new(more->slicing, &fresh[kind], err);
    }
    if (!code && !merge_histogram(summary, other))
        code = CAL_FAIL_NOMEM(err);
    for (int kind = 0; kind < CAL_N_SLICED; kind++) {
        struct cal_slices **own = cal_summary_at(summary, kind);
        const struct cal_slices *more = cal_summary_get(other, kind);
        if (code) {
            free(fresh[kind]);
            continue;
        }
        if (fresh[kind]) {
            fresh[kind]->unsliced = summary->range;
            *own = fresh[kind];
        }
        if (more)
            cal_slices_merge(*own, more);
        else if (*own)
            (*own)->unsliced = cal_range_hull((*own)->unsliced, other->range);
    }
    return code;
}

int cal_summary_merge(struct cal_summary *summary, const struct cal_summary *other,
                      struct cal_error *err)
{
    if (!cal_summary_is_bare(summary) || !cal_summary_is_bare(other)) {
        int code = merge_kinds(summary, other, err);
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

bool cal_summary_is_bare(const struct cal_summary *summary)
{
    bool bare = !summary->histogram;
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        bare &= !cal_summary_get(summary, kind);
    return bare;
}

size_t cal_summary_bytes(const struct cal_summary *summary)
{
    const struct cal_histogram *histogram = summary->histogram;
    size_t bytes = 0;
    if (histogram)
        bytes = 4 * sizeof *histogram +
                sizeof(uint64_t) * ((size_t)histogram->positive.n + histogram->negative.n);
    for (int kind = 0; kind < CAL_N_SLICED; kind++) {
        const struct cal_slices *slices = cal_summary_get(summary, kind);
        if (slices)
            bytes += 4 * sizeof *slices + 2 * sizeof(float) * cal_slicing_count(slices->slicing);
    }
    return bytes;
}

int cal_summary_verify(const struct cal_summary *summary, struct cal_error *err)
{
    if (summary->batches == 0)
        return CAL_FAIL(err, CAL_EINVALID, "batches is 0; a summary is of at least one");
    if (summary->count > 0 && cal_range_is_empty(summary->range))
        return CAL_FAIL(err, CAL_EINVALID, "count is %" PRIu64 ", but min and max are missing",
                        summary->count);
    int rc = 0;
    for (int kind = 0; kind < CAL_N_SLICED && !rc; kind++)
        rc = cal_summary_get(summary, kind) ? cal_kinds[kind].verify(summary, err) : 0;
    return rc || !summary->histogram ? rc : cal_histogram_verify(summary, err);
}

int cal_outline_check(const struct cal_outline *outline, const struct cal_summary *summary,
                      struct cal_error *err)
{
    int rc = 0;
    for (int kind = 0; kind < CAL_N_SLICED && !rc; kind++) {
        const struct cal_slices *slices = cal_summary_get(summary, kind);
        rc = slices ? cal_slicing_match(outline->of[kind], slices->slicing, err) : 0;
    }
    return rc;
}

bool cal_outline_add(struct cal_outline *outline, const struct cal_summary *summary)
{
    const struct cal_outline before = *outline;
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        if (cal_summary_get(summary, kind))
            outline->of[kind] = cal_summary_get(summary, kind)->slicing;
    return memcmp(&before, outline, sizeof before) != 0;
}
