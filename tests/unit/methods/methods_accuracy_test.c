/* The methods and the predicted noise, which see only histograms, against the raw values. */
#include "tests/unit/methods/distributions.h"

enum { N_VALUES = 100000 };

/* Sorted values with their running sums, so that a code's error takes one bisection. */
struct raw {
    const float *values;
    size_t n;
    double *sums, squares;
};

static int by_value(const void *a, const void *b)
{
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static struct raw raw_new(struct data *data)
{
    qsort(data->values, data->n, sizeof(float), by_value);
    struct raw raw = {data->values, data->n, test_calloc(data->n + 1, sizeof(double)), 0};
    for (size_t i = 0; i < raw.n; i++) {
        raw.sums[i + 1] = raw.sums[i] + raw.values[i];
        raw.squares += (double)raw.values[i] * raw.values[i];
    }
    return raw;
}

/* By how much the error falls when the codes reach from `from` one step further, to `to`. */
static double raw_saving(const struct raw *raw, double from, double to)
{
    size_t least = 0, most = raw->n;
    while (least < most) {
        size_t middle = (least + most) / 2;
        if (raw->values[middle] < (from + to) / 2)
            least = middle + 1;
        else
            most = middle;
    }
    double count = (double)(to > from ? raw->n - least : least);
    double sum = to > from ? raw->sums[raw->n] - raw->sums[least] : raw->sums[least];
    return (to - from) * (2 * sum - (from + to) * count);
}

/* Tries every zero point with each of 512 scales, up to that of min/max. */
static struct cal_qparams raw_search(const struct raw *raw, struct cal_grid grid)
{
    struct cal_range hull = {raw->values[0], raw->values[raw->n - 1]};
    struct cal_qparams whole = cal_grid_fit(&grid, hull), best = whole;
    int total = (int)(grid.storage.max - grid.storage.min);
    double most = 0, below[256] = {0}, above[256] = {0};
    for (int i = 0; i < (grid.power_of_two ? 8 : 512); i++) {
        double step = whole.scale * (grid.power_of_two ? ldexp(1, -i) : 1 - i / 512.0);
        for (int k = 0; k < total; k++) {
            below[k + 1] = below[k] + raw_saving(raw, -k * step, -(k + 1) * step);
            above[k + 1] = above[k] + raw_saving(raw, k * step, (k + 1) * step);
        }
        for (int k = 0; k <= total; k++) {
            int64_t zero_point = grid.storage.min + k;
            if (below[k] + above[total - k] > most && (!grid.symmetric || zero_point == 0)) {
                most = below[k] + above[total - k];
                best = (struct cal_qparams){step, zero_point};
            }
        }
    }
    return best;
}

TEST(mse_is_within_a_tenth_of_a_decibel_of_a_search_over_the_values)
{
    int misses = 0;
    for (enum shape shape = 0; shape < N_SHAPES; shape++) {
        struct data data = data_new(shape, N_VALUES);
        struct raw raw = raw_new(&data);
        for (int bits = 2; bits <= 8; bits *= 2) {
            for (int kind = 0; kind < 4; kind++) {
                struct cal_grid grid = grid_of(bits, kind & 1, kind & 2);
                double ours = true_db(&data, grid, qparams_by(CAL_METHOD_MSE, grid, &data.summary));
                double best = true_db(&data, grid, raw_search(&raw, grid));
                if (ours < best - 0.1) {
                    print_error("shape %d, %d bits, grid %d: %.3f dB, not %.3f\n", shape, bits,
                                kind, ours, best);
                    misses++;
                }
            }
        }
        test_free(raw.sums);
        data_free(&data);
    }
    assert_int_equal(misses, 0);
}

TEST(predicted_noise_is_the_true_noise)
{
    int misses = 0;
    for (enum shape shape = 0; shape < N_SHAPES; shape++) {
        struct data data = data_new(shape, N_VALUES);
        struct cal_sample sample = sample_of(&data.summary);
        for (int bits = 2; bits <= 16; bits *= 2) {
            for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++) {
                struct cal_grid grid = grid_of(bits, kind & 1, false);
                struct cal_qparams q = qparams_by(kind, grid, &data.summary);
                double said = fmin(cal_noise_db(cal_noise_predict(&sample, grid.storage, q)), 130);
                double real = true_db(&data, grid, q);
                /* Here all the noise comes from a handful of clipped values. */
                bool few = kind == CAL_METHOD_PERCENTILE && bits == 16;
                if (fabs(said - real) > (few ? 0.6 : 0.2)) {
                    print_error("shape %d, %d bits, %s: %.3f dB, not %.3f\n", shape, bits,
                                cal_method_name(kind), said, real);
                    misses++;
                }
            }
        }
        data_free(&data);
    }
    assert_int_equal(misses, 0);
}

TEST(searches_lose_nothing_to_minmax_at_any_width)
{
    for (enum shape shape = 0; shape < N_SHAPES; shape++) {
        struct data data = data_new(shape, N_VALUES / 4);
        for (int bits = 2; bits <= 16; bits++) {
            struct cal_grid grid = grid_of(bits, bits % 2, bits % 3 == 0);
            double whole = true_db(&data, grid, cal_grid_fit(&grid, data.summary.range));
            double mse = true_db(&data, grid, qparams_by(CAL_METHOD_MSE, grid, &data.summary));
            double safe = true_db(&data, grid, qparams_by(CAL_METHOD_AUTO, grid, &data.summary));
            if (mse < safe - 0.1 || safe < whole - 0.1)
                fail_msg("shape %d, %d bits: %.2f, %.2f, %.2f dB", shape, bits, whole, safe, mse);
        }
        data_free(&data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mse_is_within_a_tenth_of_a_decibel_of_a_search_over_the_values),
        cmocka_unit_test(predicted_noise_is_the_true_noise),
        cmocka_unit_test(searches_lose_nothing_to_minmax_at_any_width),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
