#include "solver/stats/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/stats/histogram.h"

static int verify_span(const struct cal_slices *slices, struct cal_range range,
                       struct cal_error *err)
{
    struct cal_range hull;
    int rc = cal_slices_verify(slices, &hull, err);
    if (rc)
        return rc;
    if (hull.min != range.min || hull.max != range.max)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the slices span [%.9g, %.9g], not the range [%.9g, %.9g]", hull.min,
                        hull.max, range.min, range.max);
    return 0;
}

static int verify_slices(const struct cal_summary *summary, struct cal_error *err)
{
    return verify_span(summary->slices, summary->range, err);
}

/* The sums are not checked against the ranges. Readers clamp the means instead. */
static int verify_moments(const struct cal_summary *summary, struct cal_error *err)
{
    const struct cal_slices *moments = summary->moments;
    int rc = verify_span(moments, summary->range, err);
    uint64_t count = 0;
    for (size_t i = 0; i < moments->slicing.n_channels && !rc; i++) {
        if ((moments->count[i] > 0) != (moments->min[i] < INFINITY))
            return CAL_FAIL(err, CAL_EINVALID,
                            "channel %zu needs both a range and a count, or neither", i);
        count = cal_count_sum(count, moments->count[i]);
    }
    if (!rc &&
        (cal_range_is_empty(moments->unsliced) ? count != summary->count : count > summary->count))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the channels hold %" PRIu64 " values, and count is %" PRIu64, count,
                        summary->count);
    return rc;
}

static int verify_gain(const struct cal_summary *summary, struct cal_error *err)
{
    const uint64_t *passes = summary->gain->count;
    if (!passes[0] ||
        memcmp(passes, passes + 1, (summary->gain->slicing.n_channels - 1) * sizeof *passes) != 0)
        return CAL_FAIL(err, CAL_EINVALID,
                        "passes must be at least 1, and the same for each channel");
    return 0;
}

static int verify_pairs(const struct cal_summary *summary, struct cal_error *err)
{
    return cal_slices_verify(summary->pairs, &(struct cal_range){0}, err);
}

#define KIND(kind) \
    .name = #kind, .member = offsetof(struct cal_summary, kind), .verify = verify_##kind

const struct cal_sliced_kind cal_kinds[] = {
    [CAL_SLICES] = {KIND(slices), .holds = CAL_HOLDS_RANGES, .has_blocks = true},
    [CAL_MOMENTS] = {KIND(moments), .holds = CAL_HOLDS_RANGES | CAL_HOLDS_SUMS, .count = "count",
                     .sum = "sum", .square = "sum_of_squares"},
    [CAL_GAIN] = {KIND(gain), .holds = CAL_HOLDS_SUMS, .of_whole = true, .lasts = true,
                  .count = "passes", .sum = "offset", .square = "noise"},
    /* Its ranges are those of the pairs' sums. */
    [CAL_PAIRS] = {KIND(pairs), .holds = CAL_HOLDS_RANGES, .of_whole = true},
};

/* Messages about the slices themselves need no name. */
static int blame(int kind, int code, struct cal_error *err)
{
    return !code || kind == CAL_SLICES ? code : CAL_FAIL_AT(err, code, "%s", cal_kinds[kind].name);
}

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

struct cal_slicing cal_summary_slicing_of(const struct cal_summary *summary, enum cal_kind kind)
{
    const struct cal_slices *slices =
        (unsigned)kind < CAL_N_SLICED ? cal_summary_get(summary, kind) : NULL;
    return slices ? slices->slicing : (struct cal_slicing){0};
}

struct cal_slicing cal_summary_slicing(const struct cal_summary *summary)
{
    return cal_summary_slicing_of(summary, CAL_SLICES);
}

static struct cal_range range_at(const struct cal_slices *slices, size_t index)
{
    return cal_range_hull((struct cal_range){slices->min[index], slices->max[index]},
                          slices->unsliced);
}

struct cal_range cal_summary_slice(const struct cal_summary *summary, size_t index)
{
    return summary->slices ? range_at(summary->slices, index) : summary->range;
}

static double clamp(double value, double min, double max)
{
    return CAL_MAX(min, CAL_MIN(value, max));
}

struct cal_moments cal_summary_moments(const struct cal_summary *summary, size_t channel)
{
    const struct cal_slices *moments = summary->moments;
    struct cal_moments out = {.range = moments ? range_at(moments, channel) : summary->range};
    if (!moments || !(out.count = moments->count[channel]))
        return out;
    /* So that rounding leaves no constant channel with a variance, and none with one below 0. */
    double min = moments->min[channel], max = moments->max[channel], n = (double)out.count;
    out.mean = clamp(cal_sums_value(moments->sum, channel) / n, min, max);
    out.mean_square = clamp(cal_sums_value(moments->square, channel) / n, out.mean * out.mean,
                            CAL_MAX(min * min, max * max));
    return out;
}

struct cal_gain cal_summary_gain(const struct cal_summary *summary, size_t channel)
{
    const struct cal_slices *gain = summary->gain;
    if (!gain)
        return (struct cal_gain){0};
    double n = (double)gain->count[channel];
    double noise = cal_sums_value(gain->square, channel),
           offset = cal_sums_value(gain->sum, channel);
    return (struct cal_gain){gain->count[channel], CAL_MAX(noise, 0) / n, CAL_MAX(offset, 0) / n};
}

double cal_summary_pair_peak(const struct cal_summary *summary, size_t channel)
{
    const struct cal_slices *pairs = summary->pairs;
    if (!pairs)
        return 2 * cal_range_peak(summary->range);
    size_t at = pairs->slicing.axis == CAL_AXIS_NONE ? 0 : channel;
    return fmax(cal_range_peak((struct cal_range){pairs->min[at], pairs->max[at]}),
                2 * cal_range_peak(pairs->unsliced));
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
__attribute__((noinline)) static int merge_kinds(struct cal_summary *summary,
                                                 const struct cal_summary *other,
                                                 const struct cal_outline *ahead,
                                                 struct cal_error *err)
{
    struct cal_slices *fresh[CAL_N_SLICED] = {0};
    int code = 0;
    bool comes[CAL_N_SLICED] = {0};
    for (int kind = 0; kind < CAL_N_SLICED && !code; kind++) {
        const struct cal_slices *own = cal_summary_get(summary, kind);
        const struct cal_slices *more = cal_summary_get(other, kind);
        const struct cal_slicing *slicing = more ? &more->slicing : ahead ? &ahead->of[kind] : NULL;
        if ((comes[kind] = slicing && slicing->n_channels))
            code = blame(kind,
                         own ? cal_slicing_match(own->slicing, *slicing, err)
                             : cal_slices_make(*slicing, cal_kinds[kind].holds, &fresh[kind], err),
                         err);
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
        /* Values that came without a kind may lie in any of its slices. */
        struct cal_range unsliced = fresh[kind]   ? summary->range
                                    : comes[kind] ? CAL_RANGE_EMPTY
                                                  : other->range;
        if (fresh[kind])
            *own = fresh[kind];
        if (more)
            cal_slices_merge(*own, more);
        if (*own && (*own)->min)
            (*own)->unsliced = cal_range_hull((*own)->unsliced, unsliced);
    }
    return code;
}

static inline int merge(struct cal_summary *summary, const struct cal_summary *other,
                        const struct cal_outline *coming, struct cal_error *err)
{
    if (coming || !cal_summary_is_bare(summary) || !cal_summary_is_bare(other)) {
        int code = merge_kinds(summary, other, coming, err);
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
    summary->uneven = (summary->uneven + other->uneven) & INT64_MAX;
    return 0;
}

int cal_summary_merge(struct cal_summary *summary, const struct cal_summary *other,
                      struct cal_error *err)
{
    return merge(summary, other, NULL, err);
}

int cal_summary_merge_ahead(struct cal_summary *summary, const struct cal_summary *other,
                            const struct cal_outline *coming, struct cal_error *err)
{
    return merge(summary, other, coming, err);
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

bool cal_summary_is_empty(const struct cal_summary *summary)
{
    return cal_summary_observations(summary) == 0;
}

uint64_t cal_summary_observations(const struct cal_summary *summary)
{
    return cal_count_sum(summary->batches, summary->gain ? summary->gain->count[0] : 0);
}

struct cal_summary cal_summary_lasting(const struct cal_summary *summary)
{
    struct cal_summary all = *summary, lasting = {.range = CAL_RANGE_EMPTY};
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        if (cal_kinds[kind].lasts)
            *cal_summary_at(&lasting, kind) = *cal_summary_at(&all, kind);
    return lasting;
}

static bool only_lasts(const struct cal_summary *s)
{
    bool only = cal_range_is_empty(s->range) &&
                !(s->nan | s->pos_inf | s->neg_inf | s->whole | s->uneven) && !s->histogram;
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        only &= cal_kinds[kind].lasts || !cal_summary_get(s, kind);
    return only && !cal_summary_is_bare(s);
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
            bytes += cal_slices_bytes(slices);
    }
    return bytes;
}

int cal_summary_verify(const struct cal_summary *summary, struct cal_error *err)
{
    if (summary->batches == 0 && !only_lasts(summary))
        return CAL_FAIL(err, CAL_EINVALID, "batches is 0; a summary is of at least one");
    if (summary->count > 0 && cal_range_is_empty(summary->range))
        return CAL_FAIL(err, CAL_EINVALID, "count is %" PRIu64 ", but min and max are missing",
                        summary->count);
    int rc = 0;
    for (int kind = 0; kind < CAL_N_SLICED && !rc; kind++)
        rc = cal_summary_get(summary, kind) ? blame(kind, cal_kinds[kind].verify(summary, err), err)
                                            : 0;
    return rc || !summary->histogram ? rc : cal_histogram_verify(summary, err);
}

int cal_outline_check(const struct cal_outline *outline, const struct cal_summary *summary,
                      struct cal_error *err)
{
    int rc = 0;
    for (int kind = 0; kind < CAL_N_SLICED && !rc; kind++) {
        const struct cal_slices *slices = cal_summary_get(summary, kind);
        rc = slices ? blame(kind, cal_slicing_match(outline->of[kind], slices->slicing, err), err)
                    : 0;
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
