#include "tests/unit/check.h"

#include "tests/unit/allocations.h"
#include "tests/unit/stats/naive_summary.h"

/* Each bit of `kinds` asks for one. */
static int add_pair(struct cal_summary *summary, float x, int kinds)
{
    struct cal_tensor tensor = {(float[]){-x, x}, CAL_F32, 2, (int64_t[]){1, 2}, NULL};
    struct cal_observe_options options = {.histogram = kinds & 1,
                                          .per_axis = kinds & 2,
                                          .moments = kinds & 4,
                                          .n_pair_axes = kinds >> 3 & 1,
                                          .pair_axes = {1}};
    return kinds & 16 ? cal_summary_add_gain(summary, &tensor, false, 0, NULL)
                      : cal_summary_add(summary, &tensor, &options, NULL);
}

TEST(a_call_that_runs_out_of_memory_changes_nothing)
{
    int failures = 0;
    for (int kinds = 0; kinds < 17 * 17; kinds++) {
        int earlier = kinds / 17, later = kinds % 17;
        if (earlier & later & 8 && (earlier ^ later) & 2)
            continue; /* the pairs would have other channels */
        struct cal_summary summary, before;
        cal_summary_init(&summary);
        cal_summary_init(&before);
        assert_int_equal(add_pair(&summary, 1, earlier), 0);
        assert_int_equal(cal_summary_merge(&before, &summary, NULL), 0);
        for (int n = 0;; n++, failures++) {
            allocations_left = n;
            int code = add_pair(&summary, 100, later);
            allocations_left = -1;
            if (!code)
                break;
            assert_int_equal(code, CAL_ENOMEM);
            assert_true(same_summary(&summary, &before));
        }
        assert_int_equal(cal_summary_observations(&summary), 2);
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
