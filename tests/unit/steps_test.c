#include "solver/steps/bucket.h"
#include "solver/steps/timeline.h"
#include "tests/unit/check.h"

static size_t count_buckets(int64_t highest)
{
    size_t n = 1;
    for (struct cal_span bucket = cal_bucket_of(cal_span_of(0), highest); bucket.last < highest;
         n++)
        bucket = cal_bucket_of(cal_span_of(bucket.last + 1), highest);
    return n;
}

TEST(buckets_tile_the_steps_and_only_ever_merge)
{
    for (int64_t highest = 0; highest < 600; highest++) {
        for (int64_t step = 0; step <= highest; step++) {
            struct cal_span bucket = cal_bucket_of(cal_span_of(step), highest);
            assert_true(cal_span_holds(bucket, cal_span_of(step)) && bucket.last <= highest);
            assert_int_equal(cal_bucket_compare(bucket, cal_bucket_of(bucket, highest)), 0);
            assert_true(cal_span_holds(cal_bucket_of(cal_span_of(step), highest + 1), bucket));
        }
    }
}

TEST(a_run_has_few_buckets_however_long_it_is)
{
    assert_int_equal(count_buckets(7), 8);
    assert_in_range(count_buckets(1000), 28, 38);
    assert_in_range(count_buckets(1000000), 60, 75);
    assert_in_range(count_buckets(INT64_MAX), 200, 256);
}

TEST(a_timeline_stays_small_and_loses_nothing)
{
    struct cal_timeline timeline = {0};
    for (int64_t step = 0; step < 100000; step++) {
        struct cal_row row = {.id = step % 3, .summary = {{0, (float)step}, .batches = 1}};
        const struct cal_rows rows = {.items = &row, .n = 1};
        assert_int_equal(cal_timeline_add(&timeline, cal_span_of(step), &rows, NULL), 0);
        assert_true(timeline.n <= 1024);
    }
    assert_int_equal(cal_timeline_coarsen(&timeline, NULL), 0);
    assert_int_equal(timeline.n, count_buckets(99999));
    for (size_t i = 0; i < timeline.n; i++) {
        const struct cal_sheet *sheet = &timeline.sheets[i];
        uint64_t batches = 0;
        for (size_t r = 0; r < sheet->rows.columns.n; r++)
            batches += sheet->rows.columns.batches[r];
        assert_int_equal(batches, sheet->steps.last - sheet->steps.first + 1);
    }
    cal_timeline_fini(&timeline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_tile_the_steps_and_only_ever_merge),
        cmocka_unit_test(a_run_has_few_buckets_however_long_it_is),
        cmocka_unit_test(a_timeline_stays_small_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
