#include <stdlib.h>

#include "solver/base/array.h"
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

TEST(a_bucket_is_the_widest_that_lies_four_widths_behind)
{
    for (int64_t highest = 0; highest < INT64_MAX / 3; highest += 1 + highest / 3) {
        for (int64_t back = 0; back <= highest; back += 1 + back / 7) {
            int64_t step = highest - back, width = 1;
            while (highest / (2 * width) - step / (2 * width) >= 4)
                width *= 2;
            struct cal_span bucket = cal_bucket_of(cal_span_of(step), highest);
            assert_int_equal(bucket.first, step / width * width);
            assert_int_equal(bucket.last, bucket.first + width - 1);
        }
    }
    assert_int_equal(cal_bucket_of((struct cal_span){7, 8}, 0).last, 15);
    assert_int_equal(cal_bucket_of((struct cal_span){0, INT64_MAX}, INT64_MAX).last, INT64_MAX);
}

static void add_ranges(struct cal_sheet *sheet, const uint32_t *ids, size_t n)
{
    struct cal_rows rows = {0};
    assert_int_equal(cal_rows_reserve(&rows, n, 0, NULL), 0);
    for (size_t i = 0; i < n; i++)
        cal_columns_append(&rows.columns, ids[i], (struct cal_range){0, (float)ids[i]}, 1, 0);
    assert_int_equal(cal_sheet_add(sheet, &rows, NULL), 0);
    cal_rows_fini(&rows);
}

TEST(a_sheet_holds_each_tensor_once_in_whatever_order_they_come)
{
    enum { N_IDS = 6, APART = 100 };
    struct cal_sheet sheet = {0};
    srand(1);
    for (int round = 0; round < 2000; round++, cal_sheet_clear(&sheet)) {
        uint64_t expected[N_IDS] = {0};
        for (int batch = 0; batch < 4; batch++) {
            uint32_t ids[3];
            size_t n = 1 + (size_t)rand() % CAL_COUNT(ids);
            for (size_t i = 0; i < n; i++)
                expected[(ids[i] = (uint32_t)rand() % N_IDS * APART) / APART]++;
            add_ranges(&sheet, ids, n);
        }
        const struct cal_columns *columns = &sheet.rows.columns;
        for (size_t i = 0; i < columns->n; i++) {
            assert_int_equal(columns->batches[i], expected[columns->ids[i] / APART]);
            assert_true(columns->max[i] == (float)columns->ids[i]);
            expected[columns->ids[i] / APART] = 0;
        }
        assert_memory_equal(expected, (uint64_t[N_IDS]){0}, sizeof expected);
    }
    cal_sheet_fini(&sheet);
}

TEST(a_few_tensors_of_a_large_run_make_a_small_sheet)
{
    struct cal_sheet sheet = {0};
    add_ranges(&sheet, (uint32_t[]){100000, 7}, 2);
    assert_in_range(cal_sheet_bytes(&sheet), 1, 16 << 10);
    cal_sheet_fini(&sheet);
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
        cmocka_unit_test(a_bucket_is_the_widest_that_lies_four_widths_behind),
        cmocka_unit_test(a_sheet_holds_each_tensor_once_in_whatever_order_they_come),
        cmocka_unit_test(a_few_tensors_of_a_large_run_make_a_small_sheet),
        cmocka_unit_test(a_run_has_few_buckets_however_long_it_is),
        cmocka_unit_test(a_timeline_stays_small_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
