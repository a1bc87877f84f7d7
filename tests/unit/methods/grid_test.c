/* The loops over many channels, beside the same work done for one at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "solver/methods/noise.h"
#include "tests/unit/check.h"

enum { N = 1003 };

static float random_magnitude(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return ldexpf((float)(*seed >> 8 | 1), (int)(*seed >> 12 & 63) - 64);
}

TEST(a_short_decimal_is_the_one_that_printf_gives)
{
    uint32_t seed = 1;
    for (int round = 0; round < 50; round++) {
        double values[N], expected[N];
        for (size_t i = 0; i < N; i++) {
            char text[32];
            float value = random_magnitude(&seed) * (round % 2 ? 1e9F : 1e-2F);
            (void)snprintf(text, sizeof text, "%.6g", value);
            double decimal = strtod(text, NULL);
            values[i] = i % 2 ? value : (float)decimal;
            expected[i] = (float)decimal == values[i] ? decimal : values[i];
        }
        cal_short_decimals(values, N);
        for (size_t i = 0; i < N; i++)
            assert_true(values[i] == expected[i] || expected[i] < 1e-15);
    }
}

TEST(channels_get_the_pairs_and_the_noise_of_single_ranges)
{
    float min[N], max[N];
    uint32_t seed = 2;
    for (size_t i = 0; i < N; i++) {
        max[i] = i % 100 ? fmodf(random_magnitude(&seed), 9) : 0;
        min[i] = i % 3 ? -max[i] * (float)(i % 5) / 2 : max[i];
    }
    for (int kind = 0; kind < 16; kind++) {
        struct cal_grid grid = {cal_storage_of(8, kind & 1),
                                kind & 2 ? CAL_FLOAT_F16 : CAL_FLOAT_F32, kind & 4, kind & 8};
        double scales[N];
        int64_t zero_points[N] = {0};
        cal_grid_fit_each(&grid, (struct cal_ranges){min, max}, N, scales, zero_points);
        double noise = 0;
        for (size_t i = 0; i < N; i++) {
            struct cal_sample sample = {.range = {min[i], max[i]}};
            struct cal_qparams pair = cal_grid_fit(&grid, sample.range);
            assert_true(pair.scale == scales[i] && pair.zero_point == zero_points[i]);
            noise += cal_noise_predict(&sample, grid.storage, pair).noise;
        }
        struct cal_type type = {.storage = grid.storage, .n = N, scales, zero_points};
        struct cal_noise all = cal_noise_predict_pairs(&type, (struct cal_ranges){min, max});
        assert_true(fabs(all.noise / noise - 1) < 1e-12);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_decimal_is_the_one_that_printf_gives),
        cmocka_unit_test(channels_get_the_pairs_and_the_noise_of_single_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
