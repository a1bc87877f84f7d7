#include "tests/unit/check.h"

#include "tests/unit/allocations.h"
#include "tests/unit/naive_summary.h"

static int add_pair(struct cal_summary *summary, float x, bool histogram, bool per_axis)
{
    struct cal_tensor tensor = {(float[]){-x, x}, CAL_F32, 1, (int64_t[]){2}, NULL};
    struct cal_observe_options options = {.histogram = histogram, .per_axis = per_axis};
    return cal_summary_add(summary, &tensor, &options, NULL);
}

TEST(a_call_that_runs_out_of_memory_changes_nothing)
{
    int failures = 0;
    for (int kinds = 0; kinds < 16; kinds++) {
        struct cal_summary summary, before;
        cal_summary_init(&summary);
        cal_summary_init(&before);
        assert_int_equal(add_pair(&summary, 1, kinds & 1, kinds & 2), 0);
        assert_int_equal(cal_summary_merge(&before, &summary, NULL), 0);
        for (int n = 0;; n++, failures++) {
            allocations_left = n;
            int code = add_pair(&summary, 100, kinds & 4, kinds & 8);
            allocations_left = -1;
            if (!code)
                break;
            assert_int_equal(code, CAL_ENOMEM);
            assert_true(same_summary(&summary, &before));
        }
        assert_true(summary.range.max == 100);
        cal_summary_fini(&before);
        cal_summary_fini(&summary);
    }
    assert_true(failures > 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_that_runs_out_of_memory_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
