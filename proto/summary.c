#include "proto/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "solver/stats/histogram.h"
#include "solver/stats/summary.h"

static void pack_count(struct cal_record *record, const char *key, uint64_t count)
{
    cal_pack_int(cal_record_key(record, key), (int64_t)count);
}

static void pack_range_if_any(struct cal_record *record, const char *key, struct cal_range range)
{
    if (!cal_range_is_empty(range))
        cal_floats_pack(cal_record_key(record, key), (float[]){range.min, range.max}, 2,
                        CAL_ARRAYS);
}

void cal_summary_pack_totals(struct cal_record *record, const struct cal_summary *summary)
{
    if (cal_range_is_empty(summary->range)) {
        cal_pack_nil(cal_record_key(record, "min"));
        cal_pack_nil(cal_record_key(record, "max"));
    } else {
        cal_pack_float(cal_record_key(record, "min"), summary->range.min);
        cal_pack_float(cal_record_key(record, "max"), summary->range.max);
    }
    pack_count(record, "batches", summary->batches);
    pack_count(record, "count", summary->count);
    pack_count(record, "nan", summary->nan);
    pack_count(record, "pos_inf", summary->pos_inf);
    pack_count(record, "neg_inf", summary->neg_inf);
    if (summary->whole)
        pack_count(record, "whole", summary->whole);
    if (summary->uneven)
        pack_count(record, "uneven", summary->uneven);
}

static void pack_sums(struct cal_buffer *out, struct cal_sums sums, size_t n,
                      enum cal_layout layout)
{
    struct cal_record record = cal_record_open(out);
    cal_counts_pack(cal_record_key(&record, "place"), sums.place, n, layout);
    cal_counts_pack(cal_record_key(&record, "high"), sums.high, n, layout);
    cal_counts_pack(cal_record_key(&record, "low"), sums.low, n, layout);
}

static void pack_slices(struct cal_buffer *out, const struct cal_sliced_kind *kind,
                        const struct cal_slices *slices, enum cal_layout layout)
{
    struct cal_record record = cal_record_open(out);
    if (slices->slicing.axis != CAL_AXIS_NONE)
        pack_count(&record, "axis", slices->slicing.axis);
    if (slices->slicing.block_size) {
        pack_count(&record, "blocks", slices->slicing.n_blocks);
        pack_count(&record, "block_axis", slices->slicing.block_axis);
        pack_count(&record, "block_size", slices->slicing.block_size);
    }
    size_t n = cal_slicing_count(slices->slicing);
    if (slices->min) {
        cal_floats_pack(cal_record_key(&record, "min"), slices->min, n, layout);
        cal_floats_pack(cal_record_key(&record, "max"), slices->max, n, layout);
        pack_range_if_any(&record, "unsliced", slices->unsliced);
    }
    if (slices->count) {
        cal_counts_pack_short(cal_record_key(&record, kind->count), slices->count, n, layout);
        pack_sums(cal_record_key(&record, kind->sum), slices->sum, n, layout);
        pack_sums(cal_record_key(&record, kind->square), slices->square, n, layout);
    }
}

static void pack_bins(struct cal_record *record, const char *key, struct cal_bins bins,
                      enum cal_layout layout)
{
    if (bins.n == 0)
        return;
    struct cal_record side = cal_record_open(cal_record_key(record, key));
    pack_count(&side, "first", bins.first);
    cal_counts_pack(cal_record_key(&side, "counts"), bins.counts, bins.n, layout);
}

void cal_summary_pack_detail(struct cal_record *record, const struct cal_summary *summary,
                             enum cal_layout layout)
{
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        if (cal_summary_get(summary, kind))
            pack_slices(cal_record_key(record, cal_kinds[kind].name), &cal_kinds[kind],
                        cal_summary_get(summary, kind), layout);
    if (summary->histogram) {
        struct cal_record histogram = cal_record_open(cal_record_key(record, "histogram"));
        pack_count(&histogram, "zeros", summary->histogram->zeros);
        pack_bins(&histogram, "positive", summary->histogram->positive, layout);
        pack_bins(&histogram, "negative", summary->histogram->negative, layout);
        pack_range_if_any(&histogram, "unbinned", summary->histogram->unbinned);
    }
}

static int read_small(const msgpack_object *value, void *out, struct cal_error *err)
{
    int64_t number = 0;
    if (cal_read_natural(value, &number, NULL) || number > INT32_MAX)
        return cal_read_mismatch(value, "an integer from 0 to 2^31 - 1", err);
    *(uint32_t *)out = (uint32_t)number;
    return 0;
}

static int check_slicing(struct cal_slicing slicing, size_t n, struct cal_error *err)
{
    if (slicing.axis == CAL_AXIS_NONE && n != 1)
        return CAL_FAIL(err, CAL_EINVALID, "without an axis there is 1 channel, not %zu", n);
    if ((slicing.axis >= CAL_MAX_RANK && slicing.axis != CAL_AXIS_NONE) ||
        slicing.block_axis >= CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_EINVALID, "an axis must be below %d", CAL_MAX_RANK);
    if (n == 0 || slicing.n_blocks == 0 || n % slicing.n_blocks)
        return CAL_FAIL(err, CAL_EINVALID, "%zu ranges do not make channels of %" PRIu32 " each", n,
                        slicing.n_blocks);
    if (slicing.block_size ? slicing.block_axis == slicing.axis
                           : slicing.n_blocks > 1 || slicing.block_axis)
        return CAL_FAIL(err, CAL_EINVALID,
                        "blocks need a block_size, and a block_axis other than the axis");
    return 0;
}

/* Sums are a map of columns, or an array of reals for those of one batch. */
static size_t sums_length(const msgpack_object *value)
{
    const msgpack_object *places = cal_map_find(value, "place");
    return places                                ? cal_counts_length(places)
           : value->type == MSGPACK_OBJECT_ARRAY ? value->via.array.size
                                                 : 0;
}

static int read_terms(msgpack_object_array terms, struct cal_sums sums, struct cal_error *err)
{
    for (size_t i = 0; i < terms.size; i++) {
        double term = 0;
        if (cal_read_real(&terms.ptr[i], &term, NULL) || !cal_sums_can_hold(term))
            return CAL_FAIL(err, CAL_EINVALID, "entry %zu is no number of a magnitude below 2^600",
                            i);
        cal_sums_add((struct cal_sums){sums.place + i, sums.high + i, sums.low + i}, &term, 1);
    }
    return 0;
}

static int read_sums(const msgpack_object *value, struct cal_sums sums, size_t n,
                     struct cal_error *err)
{
    if (sums_length(value) != n)
        return CAL_FAIL(err, CAL_EINVALID, "expected %zu sums, found %zu", n, sums_length(value));
    if (value->type == MSGPACK_OBJECT_ARRAY)
        return read_terms(value->via.array, sums, err);
    const msgpack_object *columns[3] = {0};
    uint64_t *const arrays[] = {sums.place, sums.high, sums.low};
    const struct cal_field fields[] = {
        {"place", cal_read_any, &columns[0], CAL_REQUIRED},
        {"high", cal_read_any, &columns[1], CAL_REQUIRED},
        {"low", cal_read_any, &columns[2], CAL_REQUIRED},
    };
    int rc = cal_read_fields(value, fields, CAL_COUNT(fields), err);
    for (size_t i = 0; i < CAL_COUNT(fields) && !rc; i++) {
        /* A lone count would let a few bytes fill much memory. */
        if (cal_counts_length(columns[i]) != n)
            return CAL_FAIL(err, CAL_EINVALID, "%s: expected a column of %zu entries",
                            fields[i].key, n);
        if ((rc = cal_counts_read(columns[i], arrays[i], n, err)))
            return CAL_FAIL_AT(err, rc, "%s", fields[i].key);
    }
    for (size_t i = 0; i < n && !rc; i++)
        if (sums.place[i] >= CAL_SUM_PLACES)
            rc = CAL_FAIL(err, CAL_EINVALID, "place %" PRIu64 " is past the last, %d",
                          sums.place[i], CAL_SUM_PLACES - 1);
    return rc;
}

static int read_ends(const msgpack_object *value, float *ends, size_t n, struct cal_error *err)
{
    int rc = cal_floats_read(value, ends, n, err);
    for (size_t i = 0; i < n && !rc; i++)
        ends[i] += 0.0F; /* turns -0 into 0 */
    return rc;
}

struct arrays {
    const msgpack_object *min, *max, *count, *sum, *square;
};

static int read_arrays(const struct cal_sliced_kind *kind, struct arrays from,
                       struct cal_slices *slices, struct cal_error *err)
{
    size_t n = cal_slicing_count(slices->slicing);
    int rc = 0;
    if (from.min && (rc = read_ends(from.min, slices->min, n, err)))
        return CAL_FAIL_AT(err, rc, "min");
    if (from.max && (rc = read_ends(from.max, slices->max, n, err)))
        return CAL_FAIL_AT(err, rc, "max");
    if (from.count && (rc = cal_counts_read(from.count, slices->count, n, err)))
        return CAL_FAIL_AT(err, rc, "%s", kind->count);
    if (from.sum && (rc = read_sums(from.sum, slices->sum, n, err)))
        return CAL_FAIL_AT(err, rc, "%s", kind->sum);
    if (from.square && (rc = read_sums(from.square, slices->square, n, err)))
        return CAL_FAIL_AT(err, rc, "%s", kind->square);
    return 0;
}

struct slot {
    const struct cal_sliced_kind *kind;
    struct cal_slices **slices;
};

static int read_slices(const msgpack_object *value, void *out, struct cal_error *err)
{
    const struct slot *slot = out;
    const struct cal_sliced_kind *kind = slot->kind;
    struct cal_slicing slicing = {.axis = CAL_AXIS_NONE, .n_blocks = 1};
    struct cal_range unsliced = CAL_RANGE_EMPTY;
    struct arrays from = {0};
    struct cal_field fields[10] = {{"axis", read_small, &slicing.axis,
                                    kind->of_whole ? CAL_OPTIONAL : CAL_REQUIRED}},
                     *next = fields + 1;
    if (kind->holds & CAL_HOLDS_RANGES) {
        *next++ = (struct cal_field){"min", cal_read_any, &from.min, CAL_REQUIRED};
        *next++ = (struct cal_field){"max", cal_read_any, &from.max, CAL_REQUIRED};
        *next++ = (struct cal_field){"unsliced", cal_read_range, &unsliced, CAL_OPTIONAL};
    }
    if (kind->has_blocks) {
        *next++ = (struct cal_field){"blocks", read_small, &slicing.n_blocks, CAL_OPTIONAL};
        *next++ = (struct cal_field){"block_axis", read_small, &slicing.block_axis, CAL_OPTIONAL};
        *next++ = (struct cal_field){"block_size", read_small, &slicing.block_size, CAL_OPTIONAL};
    }
    if (kind->holds & CAL_HOLDS_SUMS) {
        *next++ = (struct cal_field){kind->count, cal_read_any, &from.count, CAL_REQUIRED};
        *next++ = (struct cal_field){kind->sum, cal_read_any, &from.sum, CAL_REQUIRED};
        *next++ = (struct cal_field){kind->square, cal_read_any, &from.square, CAL_REQUIRED};
    }
    int rc = cal_read_fields(value, fields, (size_t)(next - fields), err);
    size_t n = rc         ? 0
               : from.min ? cal_floats_length(from.min)
               : from.sum ? sums_length(from.sum)
                          : 0;
    if (rc || (rc = check_slicing(slicing, n, err)))
        return rc;
    slicing.n_channels = (uint32_t)(n / slicing.n_blocks);
    if ((rc = cal_slices_make(slicing, kind->holds, slot->slices, err)))
        return rc;
    (*slot->slices)->unsliced = unsliced;
    return read_arrays(kind, from, *slot->slices, err);
}

static void trim(struct cal_bins *bins)
{
    uint32_t leading = 0;
    while (bins->n > 0 && bins->counts[bins->n - 1] == 0)
        bins->n--;
    while (leading < bins->n && bins->counts[leading] == 0)
        leading++;
    bins->first += leading;
    bins->n -= leading;
    if (bins->n == 0) {
        free(bins->counts);
        *bins = (struct cal_bins){0};
    } else if (leading) {
        memmove(bins->counts, bins->counts + leading, bins->n * sizeof *bins->counts);
    }
}

static int read_bins(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_bins *bins = out;
    const msgpack_object *counts = NULL;
    const struct cal_field fields[] = {
        {"first", read_small, &bins->first, CAL_REQUIRED},
        {"counts", cal_read_any, &counts, CAL_REQUIRED},
    };
    int rc = cal_read_fields(value, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    size_t n = cal_counts_length(counts);
    if (bins->first + n > CAL_BINS_A_SIDE)
        return CAL_FAIL(err, CAL_EINVALID, "%zu bins from bin %" PRIu32 " go past the last, %d", n,
                        bins->first, CAL_BINS_A_SIDE - 1);
    bins->counts = malloc((n + 1) * sizeof *bins->counts);
    if (!bins->counts)
        return CAL_FAIL_NOMEM(err);
    if ((rc = cal_counts_read(counts, bins->counts, n, err)))
        return CAL_FAIL_AT(err, rc, "counts");
    bins->n = (uint32_t)n;
    trim(bins);
    return 0;
}

static int read_histogram(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_histogram *histogram = *(struct cal_histogram **)out = cal_histogram_new();
    if (!histogram)
        return CAL_FAIL_NOMEM(err);
    const struct cal_field fields[] = {
        {"zeros", cal_read_natural, &histogram->zeros, CAL_OPTIONAL},
        {"positive", read_bins, &histogram->positive, CAL_OPTIONAL},
        {"negative", read_bins, &histogram->negative, CAL_OPTIONAL},
        {"unbinned", cal_read_range, &histogram->unbinned, CAL_OPTIONAL},
    };
    return cal_read_fields(value, fields, CAL_COUNT(fields), err);
}

static int read_map(const msgpack_object *value, bool with_histogram, struct cal_summary *summary,
                    struct cal_error *err)
{
    const msgpack_object *min = NULL, *max = NULL, *ignored = NULL;
    struct slot slots[CAL_N_SLICED];
    struct cal_field fields[] = {
        [CAL_N_SLICED] = {"min", cal_read_any, &min, CAL_OPTIONAL},
        {"max", cal_read_any, &max, CAL_OPTIONAL},
        {"batches", cal_read_natural, &summary->batches, CAL_OPTIONAL},
        {"count", cal_read_natural, &summary->count, CAL_OPTIONAL},
        {"nan", cal_read_natural, &summary->nan, CAL_OPTIONAL},
        {"pos_inf", cal_read_natural, &summary->pos_inf, CAL_OPTIONAL},
        {"neg_inf", cal_read_natural, &summary->neg_inf, CAL_OPTIONAL},
        {"uneven", cal_read_natural, &summary->uneven, CAL_OPTIONAL},
        {"whole", cal_read_natural, &summary->whole, CAL_OPTIONAL},
        with_histogram
            ? (struct cal_field){"histogram", read_histogram, &summary->histogram, CAL_OPTIONAL}
            : (struct cal_field){"histogram", cal_read_any, &ignored, CAL_OPTIONAL},
        /* `stats` adds these, and its entries are summaries too. */
        {"weight", cal_read_any, &ignored, CAL_OPTIONAL},
        {"steps", cal_read_any, &ignored, CAL_OPTIONAL},
        {"channels", cal_read_any, &ignored, CAL_OPTIONAL},
    };
    for (int kind = 0; kind < CAL_N_SLICED; kind++) {
        slots[kind] = (struct slot){&cal_kinds[kind], cal_summary_at(summary, kind)};
        fields[kind] =
            (struct cal_field){cal_kinds[kind].name, read_slices, &slots[kind], CAL_OPTIONAL};
    }
    int rc = cal_read_fields(value, fields, CAL_COUNT(fields), err);
    if (!rc && !min != !max)
        rc = CAL_FAIL(err, CAL_EINVALID, "give both min and max, or neither");
    if (!rc && min) {
        msgpack_object ends[] = {*min, *max};
        msgpack_object pair = {MSGPACK_OBJECT_ARRAY, {.array = {2, ends}}};
        rc = cal_read_range(&pair, &summary->range, err);
    }
    return rc ? rc : cal_summary_verify(summary, err);
}

static int read_summary(const msgpack_object *value, bool with_histogram,
                        struct cal_summary *summary, struct cal_error *err)
{
    cal_summary_init(summary);
    summary->batches = 1;
    int rc = value->type == MSGPACK_OBJECT_MAP ? read_map(value, with_histogram, summary, err)
                                               : cal_read_range(value, &summary->range, err);
    if (rc)
        cal_summary_fini(summary);
    return rc;
}

int cal_read_summary(const msgpack_object *value, void *out, struct cal_error *err)
{
    return read_summary(value, true, out, err);
}

int cal_read_summary_without_histogram(const msgpack_object *value, void *out,
                                       struct cal_error *err)
{
    return read_summary(value, false, out, err);
}
