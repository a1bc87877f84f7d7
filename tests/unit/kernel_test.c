#include "tests/unit/check.h"

#include "tests/unit/kernel_checks.h"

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
        cmocka_unit_test(the_scalar_variant_comes_last),
        cmocka_unit_test(the_hosts_float_mode_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
