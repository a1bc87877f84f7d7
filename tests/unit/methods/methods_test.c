/* What each range method clips, and what none may. */
#include <float.h>

#include "tests/unit/methods/distributions.h"

#define SUMMARY(...) summary_of((float[]){__VA_ARGS__}, CAL_COUNT(((float[]){__VA_ARGS__})))

static struct cal_summary summary_of(const float *values, size_t n)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    observe(&summary, values, n);
    return summary;
}

static struct cal_range range_of(enum cal_method_kind kind, int bits, const struct cal_summary *of)
{
    struct cal_sample sample = sample_of(of);
    return range_by(kind, grid_of(bits, false, false), &sample, 1);
}

static void assert_same(struct cal_range a, struct cal_range b)
{
    assert_memory_equal(&a, &b, sizeof a);
}

static void assert_fits(struct cal_summary summary, float scale, int64_t zero_point)
{
    static const enum cal_method_kind kinds[] = {CAL_METHOD_AUTO, CAL_METHOD_PERCENTILE};
    for (size_t i = 0; i < CAL_COUNT(kinds); i++) {
        struct cal_qparams q = qparams_by(kinds[i], grid_of(8, false, false), &summary);
        assert_float_equal(q.scale / scale, 1, 1e-6);
        assert_int_equal(q.zero_point, zero_point);
    }
    cal_summary_fini(&summary);
}

TEST(a_few_values_are_not_clipped)
{
    assert_fits(SUMMARY(NAN, 1, -1, 3), 4.0F / 255, -64);
    assert_fits(SUMMARY(0, 2.55F, INFINITY), 0.01F, -128);
    assert_fits(SUMMARY(0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2.55F), 0.01F, -128);
    assert_fits(SUMMARY(1000, 1020), 4, -128);
    assert_fits(SUMMARY(0, 1e-9F, -100, 155), 1, -28);
    assert_fits(SUMMARY(0, 0), (float)CAL_ZEROS_SCALE, -128);
}

TEST(extreme_values_give_a_usable_type_on_any_grid)
{
    struct cal_summary cases[] = {SUMMARY(-FLT_MAX, -2, 6, FLT_MAX),
                                  SUMMARY(-FLT_MAX, 1, 2, 3),
                                  SUMMARY(FLT_TRUE_MIN),
                                  SUMMARY(-1e-40F, 0, 3e-39F, 1e-37F),
                                  SUMMARY(-7.3F),
                                  SUMMARY(1e-9F, 3e-8F),
                                  SUMMARY(-1, 1e30F)};
    static const struct cal_storage storages[] = {
        {2, true, .min = -2, .max = 1},     {8, false, .min = 0, .max = 255},
        {8, true, .min = -127, .max = 127}, {8, true, .min = 0, .max = 127},
        {8, true, .min = 10, .max = 100},   {32, true, .min = INT32_MIN, .max = INT32_MAX}};
    static const enum cal_float floats[] = {CAL_FLOAT_F32, CAL_FLOAT_F16, CAL_FLOAT_BF16};
    for (size_t c = 0; c < CAL_COUNT(cases); c++) {
        for (size_t i = 0; i < CAL_COUNT(storages) * 12; i++) {
            struct cal_grid grid = {storages[i / 12], floats[i % 3], i & 1, i & 2};
            struct cal_sample sample = sample_of(&cases[c]);
            for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++) {
                struct cal_range range = range_by(kind, grid, &sample, 1);
                struct cal_qparams q = cal_grid_fit(&grid, range);
                assert_true(isfinite(range.min) && isfinite(range.max) && range.min <= range.max);
                assert_true(q.scale <= cal_grid_fit(&grid, sample.range).scale * (1 + 1e-6));
                assert_true(isfinite(cal_noise_db(cal_noise_predict(&sample, grid.storage, q))));
            }
        }
        cal_summary_fini(&cases[c]);
    }
}

TEST(members_in_any_order_give_the_range_of_their_union)
{
    struct data parts[] = {data_new(RELU, 9000), data_new(OUTLIERS, 10000), data_new(LAPLACE, 500)};
    struct cal_summary all;
    cal_summary_init(&all);
    for (size_t i = 0; i < 3; i++)
        for (size_t end = parts[i].n; end > 0; end -= 100)
            observe(&all, parts[i].values + end - 100, 100);
    for (size_t order = 0; order < 6; order++) {
        struct cal_sample samples[3];
        for (size_t i = 0; i < 3; i++)
            samples[i] = sample_of(&parts[(order + i * (1 + order / 3)) % 3].summary);
        for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++)
            assert_same(range_by(kind, grid_of(4, false, false), samples, 3),
                        range_of(kind, 4, &all));
    }
    for (size_t i = 0; i < 3; i++)
        data_free(&parts[i]);
    cal_summary_fini(&all);
}

TEST(no_method_clips_what_is_whole_or_in_no_histogram)
{
    struct data data = data_new(GAUSSIAN, 100000);
    struct cal_summary mixed = summary_of(data.values, data.n), small = SUMMARY(0.1F, 9);
    assert_int_equal(cal_summary_add_range(&mixed, -1, 9, NULL), 0);
    struct cal_sample bulk = sample_of(&data.summary), roomy = bulk;
    roomy.range.max = 9;
    struct cal_sample cases[][2] = {{bulk, sample_of(&mixed)},
                                    {bulk, {.range = {0, 9}}},
                                    {bulk, {small.range, &small, .whole = true}},
                                    {bulk, roomy}};
    for (size_t c = 0; c < CAL_COUNT(cases); c++) {
        for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++) {
            for (int symmetric = 0; symmetric < 2; symmetric++)
                assert_true(range_by(kind, grid_of(4, symmetric, false), cases[c], 2).max >= 9);
        }
        /* The other end is still free. */
        assert_true(range_by(CAL_METHOD_MSE, grid_of(4, false, false), cases[c], 2).min > -3);
    }
    cal_summary_fini(&mixed);
    cal_summary_fini(&small);
    data_free(&data);
}

TEST(values_beyond_the_range_count_as_its_ends)
{
    static const struct cal_range cuts[] = {{0, 3.7F}, {-0.7F, 1.3F}, {0.5F, 3}, {-3, -1}};
    struct cal_grid grid = grid_of(4, false, false);
    for (size_t c = 0; c < CAL_COUNT(cuts); c++) {
        struct data data = data_new(GAUSSIAN, 100000);
        for (size_t i = 0; i < data.n; i++)
            data.values[i] = (float)cal_clamp(data.values[i], cuts[c].min, cuts[c].max);
        struct cal_summary cut = summary_of(data.values, data.n);
        struct cal_sample sample = {.range = cuts[c], .summary = &data.summary};
        for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++) {
            struct cal_range range = range_by(kind, grid, &sample, 1);
            struct cal_qparams q = cal_grid_fit(&grid, range);
            assert_same(range, range_of(kind, 4, &cut));
            assert_float_equal(cal_noise_db(cal_noise_predict(&sample, grid.storage, q)),
                               true_db(&data, grid, q), 0.1);
        }
        cal_summary_fini(&cut);
        data_free(&data);
    }
}

TEST(percentile_cuts_half_from_each_end_or_all_from_the_magnitudes)
{
    static float values[10000];
    for (int i = 0; i < 10000; i++)
        values[i] = (float)(i - 2000);
    struct cal_summary summary = summary_of(values, 10000);
    struct cal_sample sample = sample_of(&summary);
    struct cal_method method = {CAL_METHOD_PERCENTILE, 98};
    for (int symmetric = 0; symmetric < 2; symmetric++) {
        struct cal_grid grid = grid_of(8, symmetric, false);
        struct cal_range range;
        assert_int_equal(cal_method_range(&method, &grid, &sample, 1, &range, NULL), 0);
        assert_float_equal(range.min, symmetric ? -2000 : -1900, 1.5);
        assert_float_equal(range.max, symmetric ? 7799 : 7899, 1.5);
    }
    cal_summary_fini(&summary);
}

TEST(percentile_of_nearly_only_zeros_holds_the_rest)
{
    static float values[100000] = {0.5F};
    assert_fits(summary_of(values, CAL_COUNT(values)), 0.5F / 255, -128);
}

TEST(entropy_drops_outliers_but_not_the_bulk)
{
    struct data outliers = data_new(OUTLIERS, 100000);
    struct cal_range range = range_of(CAL_METHOD_ENTROPY, 8, &outliers.summary);
    assert_true(range.min < -3 && range.max > 3 && range.max < 20);
    data_free(&outliers);
    static const enum shape bounded[] = {UNIFORM, CLAMPED, DISCRETE, CONSTANT, FAR_FROM_ZERO};
    for (size_t i = 0; i < CAL_COUNT(bounded); i++) {
        struct data data = data_new(bounded[i], 100000);
        range = range_of(CAL_METHOD_ENTROPY, 8, &data.summary);
        assert_true(range.max > 0.95 * data.summary.range.max);
        data_free(&data);
    }
}

TEST(auto_holds_an_outlier_channel_that_mse_gives_up)
{
    struct data data = data_new(GAUSSIAN, 1000000);
    data.values[0] = 60;
    struct cal_summary summary = summary_of(data.values, data.n);
    for (int bits = 4; bits <= 8; bits += 2) {
        assert_true(range_of(CAL_METHOD_MSE, bits, &summary).max < 30);
        assert_true(range_of(CAL_METHOD_AUTO, bits, &summary).max > 48);
    }
    cal_summary_fini(&summary);
    data_free(&data);
}

TEST(auto_clips_a_thinning_tail_where_codes_are_scarce)
{
    struct data data = data_new(RELU, 100000);
    struct cal_grid grid = grid_of(4, false, false);
    assert_true(true_db(&data, grid, qparams_by(CAL_METHOD_AUTO, grid, &data.summary)) >
                true_db(&data, grid, cal_grid_fit(&grid, data.summary.range)) + 1);
    assert_same(range_of(CAL_METHOD_AUTO, 8, &data.summary), data.summary.range);
    data_free(&data);
}

TEST(pixels_and_binary_masks_stay_exact)
{
    static float pixels[25600], mask[1000];
    for (size_t i = 0; i < CAL_COUNT(pixels); i++)
        pixels[i] = (float)(i % 256) / 255;
    for (size_t i = 0; i < CAL_COUNT(mask); i += 3)
        mask[i] = 0.3F;
    struct cal_summary cases[] = {summary_of(pixels, 25600), summary_of(mask, 1000)};
    for (size_t c = 0; c < CAL_COUNT(cases); c++) {
        for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++)
            assert_same(range_of(kind, 8, &cases[c]), cases[c].range);
        cal_summary_fini(&cases[c]);
    }
}

static struct cal_noise noise_at_step_1(const struct cal_summary *summary)
{
    struct cal_sample sample = sample_of(summary);
    return cal_noise_predict(&sample, grid_of(8, false, false).storage, (struct cal_qparams){1, 0});
}

TEST(zeros_cost_nothing)
{
    struct cal_summary summary = SUMMARY(0, 0, 0, 2.25F);
    assert_float_equal(noise_at_step_1(&summary).noise, 0.25 * 0.25 / 4, 1e-9);
    cal_summary_fini(&summary);
}

TEST(without_a_histogram_values_are_uniform_over_each_slice_or_the_range)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    struct cal_tensor rows = {(float[]){0, 0, 0, 6}, CAL_F32, 2, (int64_t[]){2, 2}, NULL};
    struct cal_observe_options options = {.per_axis = true};
    assert_int_equal(cal_summary_add(&summary, &rows, &options, NULL), 0);
    assert_float_equal(noise_at_step_1(&summary).signal, 6, 1e-6);
    assert_float_equal(noise_at_step_1(&summary).noise, 1.0 / 24, 1e-6);
    cal_summary_fini(&summary);
    assert_int_equal(cal_summary_add_range(&summary, 0, 6, NULL), 0);
    assert_float_equal(noise_at_step_1(&summary).signal, 12, 1e-6);
    assert_float_equal(noise_at_step_1(&summary).noise, 1.0 / 12, 1e-6);
    cal_summary_fini(&summary);
}

TEST(a_bare_range_weighs_as_much_as_a_batch)
{
    struct cal_summary summary = SUMMARY(0, 0, 0, 0);
    assert_int_equal(cal_summary_add_range(&summary, 0, 6, NULL), 0);
    assert_float_equal(noise_at_step_1(&summary).signal, 6, 1e-6);
    cal_summary_fini(&summary);
}

TEST(an_unknown_method_is_refused_with_those_that_exist)
{
    enum cal_method_kind found;
    struct cal_error err;
    assert_int_equal(cal_method_find(cal_text_of("kl"), &found, &err), CAL_EINVALID);
    for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++)
        assert_contains(err.message, cal_method_name(kind));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_few_values_are_not_clipped),
        cmocka_unit_test(extreme_values_give_a_usable_type_on_any_grid),
        cmocka_unit_test(members_in_any_order_give_the_range_of_their_union),
        cmocka_unit_test(no_method_clips_what_is_whole_or_in_no_histogram),
        cmocka_unit_test(values_beyond_the_range_count_as_its_ends),
        cmocka_unit_test(percentile_cuts_half_from_each_end_or_all_from_the_magnitudes),
        cmocka_unit_test(percentile_of_nearly_only_zeros_holds_the_rest),
        cmocka_unit_test(entropy_drops_outliers_but_not_the_bulk),
        cmocka_unit_test(auto_holds_an_outlier_channel_that_mse_gives_up),
        cmocka_unit_test(auto_clips_a_thinning_tail_where_codes_are_scarce),
        cmocka_unit_test(pixels_and_binary_masks_stay_exact),
        cmocka_unit_test(zeros_cost_nothing),
        cmocka_unit_test(without_a_histogram_values_are_uniform_over_each_slice_or_the_range),
        cmocka_unit_test(a_bare_range_weighs_as_much_as_a_batch),
        cmocka_unit_test(an_unknown_method_is_refused_with_those_that_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
