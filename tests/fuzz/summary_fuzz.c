/* Any bytes are refused, or give a summary that merges, and survives being stored. */
#include "proto/summary.h"

#include <math.h>

#include "proto/frame.h"
#include "tests/fuzz/fuzz.h"

static struct cal_buffer pack(const struct cal_summary *summary, enum cal_layout layout)
{
    struct cal_buffer out = {0};
    struct cal_record record = cal_record_open(&out);
    cal_summary_pack_totals(&record, summary);
    cal_summary_pack_detail(&record, summary, layout);
    return out;
}

static int read_packed(struct cal_text bytes, struct cal_summary *out, struct cal_error *err)
{
    msgpack_unpacked value;
    int rc = cal_unpack(bytes, &value, err);
    if (!rc)
        rc = cal_read_summary(&value.data, out, err);
    msgpack_unpacked_destroy(&value);
    return rc;
}

static void check_round_trip(const struct cal_summary *summary, enum cal_layout layout)
{
    struct cal_buffer first = pack(summary, layout);
    struct cal_summary copy;
    struct cal_error err = {0};
    if (read_packed(cal_buffer_text(&first), &copy, &err))
        fprintf(stderr, "%s\n", err.message);
    REQUIRE(!err.code);
    struct cal_buffer second = pack(&copy, layout);
    REQUIRE(cal_text_equal(cal_buffer_text(&first), cal_buffer_text(&second)));
    cal_buffer_fini(&second);
    cal_summary_fini(&copy);
    cal_buffer_fini(&first);
}

/* Whatever the sums hold, the solver gets numbers that could be. */
static void check_readers(const struct cal_summary *summary)
{
    for (size_t i = 0; i < cal_summary_slicing_of(summary, CAL_MOMENTS).n_channels; i++) {
        struct cal_moments m = cal_summary_moments(summary, i);
        REQUIRE(isfinite(m.mean_square) && m.mean * m.mean <= m.mean_square);
    }
    for (size_t i = 0; i < cal_summary_slicing_of(summary, CAL_GAIN).n_channels; i++) {
        struct cal_gain gain = cal_summary_gain(summary, i);
        REQUIRE(isfinite(gain.noise + gain.offset) && gain.noise >= 0 && gain.offset >= 0);
    }
    for (size_t i = 0; i < cal_summary_slicing_of(summary, CAL_PAIRS).n_channels; i++)
        REQUIRE(isfinite(cal_summary_pair_peak(summary, i)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cal_summary summary, twice;
    struct cal_error err;
    int rc = read_packed((struct cal_text){(const char *)data, size}, &summary, &err);
    if (rc) {
        REQUIRE(err.code == rc && *err.message);
        return 0;
    }
    check_round_trip(&summary, CAL_ARRAYS);
    cal_summary_init(&twice);
    for (int i = 0; i < 2; i++)
        REQUIRE(!cal_summary_merge(&twice, &summary, &err));
    REQUIRE(twice.range.min == summary.range.min && twice.range.max == summary.range.max);
    check_round_trip(&twice, CAL_BINS);
    check_readers(&twice);
    cal_summary_fini(&twice);
    cal_summary_fini(&summary);
    return 0;
}
