/* tests/python/test_blocks.py judges the results. These are for the sanitizers, and for memory. */
#include <stdlib.h>

#include "client/blas/openblas.h"
#include "solver/apply/blocks/round.h"
#include "tests/unit/allocations.h"
#include "tests/unit/check.h"

/* More than one strip of rows, and than one panel of columns. */
enum { ROWS = 67, WIDTH = 384, N = ROWS * WIDTH };

static float weight[N], drift[N], gram[WIDTH * WIDTH], scales[N], rounded[N];
static float fisher[ROWS * CAL_FISHER_BLOCK];
static uint8_t codes[N];
static int8_t zeros[N];

static int round_to(const struct cal_format *format)
{
    for (int i = 0; i < N; i++) {
        weight[i] = sinf((float)i * (float)i);
        drift[i] = weight[i] / 100;
    }
    for (int i = 0; i < WIDTH; i++)
        for (int j = 0; j < WIDTH; j++)
            gram[i * WIDTH + j] = powf(0.5F, (float)abs(i - j));
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < CAL_FISHER_BLOCK; j++)
            fisher[i * CAL_FISHER_BLOCK + j] = powf(0.9F, (float)abs(i % CAL_FISHER_BLOCK - j));
    struct cal_gram_factor *factor = NULL;
    int rc =
        cal_gram_factor_new(&cal_openblas, gram, false, WIDTH, 1e4, format->block, &factor, NULL);
    struct cal_block_layer layer = {
        weight, ROWS, WIDTH, format, CAL_FLOAT_F16, 99, factor, drift, fisher, drift + WIDTH, 9};
    if (!rc)
        rc = cal_round_blocks(
            &cal_openblas, &layer,
            &(struct cal_block_codes){codes, scales, rounded, .zero_points = zeros}, NULL);
    cal_gram_factor_free(factor);
    return rc;
}

TEST(the_codes_are_those_of_the_storage)
{
    for (const struct cal_format *format = cal_formats; format->name; format++) {
        assert_int_equal(round_to(format), 0);
        bool is_signed = cal_codes_are_signed(format->storage);
        for (int i = 0; i < N; i++) {
            double level =
                cal_storage_level(format->storage, is_signed ? (int8_t)codes[i] : codes[i]);
            int block = i / (format->block ? format->block : WIDTH);
            float scale = scales[block];
            level -= format->zero_points ? zeros[block] : 0;
            assert_true(rounded[i] == (float)level * (scale / (format->global_scale ? 99.F : 1)));
        }
    }
}

TEST(each_allocation_may_fail)
{
    setenv("OMP_NUM_THREADS", "1", 1); /* as only this thread's allocations are counted */
    int n = 0;
    for (bool failed = true; failed; n++) {
        allocations_left = n;
        int rc = round_to(&cal_formats[0]);
        failed = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(rc, failed ? CAL_ENOMEM : 0);
    }
    assert_true(n > 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_codes_are_those_of_the_storage),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
