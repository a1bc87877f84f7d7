#include "tests/unit/check.h"

#include "tests/unit/kernels/kernel_checks.h"

TEST(every_variant_matches_the_naive_loop_at_every_length)
{
    assert_int_equal(check_every_length(), 0);
}

TEST(every_variant_reads_every_16_bit_value)
{
    assert_int_equal(check_every_half(), 0);
}

TEST(every_variant_matches_the_naive_loop_on_any_view)
{
    assert_int_equal(check_random_views(2000), 0);
}

TEST(every_variant_matches_the_naive_loop_on_large_matrices)
{
    assert_int_equal(check_large_matrices(), 0);
}

TEST(counts_stay_exact_past_what_one_panel_holds)
{
    enum { SIDE = 4100 }; /* rows that overlap, so that few values make many */
    static float values[2 * SIDE];
    values[SIDE - 1] = NAN; /* which every row holds */
    values[2 * SIDE - 2] = 3;
    struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){SIDE, SIDE}, (int64_t[]){1, 1}};
    struct cal_summary summary;
    cal_summary_init(&summary);
    assert_int_equal(cal_summary_add(&summary, &tensor, NULL, NULL), 0);
    assert_true(summary.count > CAL_PANEL_LIMIT);
    assert_int_equal(summary.nan, SIDE);
    assert_int_equal(summary.histogram->zeros, SIDE * SIDE - SIDE - 1);
    assert_true(summary.range.max == 3);
    cal_summary_fini(&summary);
}

TEST(the_scalar_variant_comes_last)
{
    size_t n = 0;
    while (cal_kernels_get(n))
        print_message("variant %s\n", cal_kernels_get(n++)->name);
    assert_ptr_equal(cal_kernels_get(n - 1), &cal_kernels_scalar);
}

TEST(the_hosts_float_mode_is_kept)
{
    volatile float tiny = FLT_MIN, half = 0;
    struct cal_tensor tensor = {(float[]){1}, CAL_F32, 0, NULL, NULL};
    struct cal_summary summary;
    cal_summary_init(&summary);
    disturb_float_mode();
    int code = cal_summary_add(&summary, &tensor, NULL, NULL);
    code |= cal_summary_add_range(&summary, -0x1p-140, 0, NULL);
    half = tiny / 2;
    (void)fesetenv(FE_DFL_ENV);
    assert_int_equal(code, 0);
    assert_true(half == 0);
    assert_true(summary.range.min == -0x1p-140F);
    cal_summary_fini(&summary);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_matches_the_naive_loop_at_every_length),
        cmocka_unit_test(every_variant_reads_every_16_bit_value),
        cmocka_unit_test(every_variant_matches_the_naive_loop_on_any_view),
        cmocka_unit_test(every_variant_matches_the_naive_loop_on_large_matrices),
        cmocka_unit_test(counts_stay_exact_past_what_one_panel_holds),
        cmocka_unit_test(the_scalar_variant_comes_last),
        cmocka_unit_test(the_hosts_float_mode_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
