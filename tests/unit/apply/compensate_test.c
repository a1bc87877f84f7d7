#include "tests/unit/apply/layers.h"

#include <stdlib.h>

#include "client/blas/openblas.h"
#include "tests/unit/allocations.h"

enum { OUTPUTS = 300, COLUMNS = 50, ROWS = 1000 };

static float weights[OUTPUTS * COLUMNS], seen[ROWS * COLUMNS], unseen[ROWS * COLUMNS];

/* Each column is `likeness` times the one before it, plus noise, about a mean of 1. */
static void draw_all(uint64_t seed, float likeness)
{
    for (size_t i = 0; i < CAL_COUNT(weights); i++)
        weights[i] = draw(&seed);
    float last = 0;
    for (size_t i = 0; i < 2 * CAL_COUNT(seen); i++) {
        last = likeness * last + sqrtf(1 - likeness * likeness) * draw(&seed);
        (i < CAL_COUNT(seen) ? seen : unseen)[i % CAL_COUNT(seen)] = last + 1;
    }
}

static struct cal_inputs *inputs_of(struct cal_inputs_options options, struct cal_tensor batch)
{
    struct cal_inputs *inputs = NULL;
    options.blas = &cal_openblas;
    assert_int_equal(cal_inputs_new(&options, &inputs, NULL), 0);
    assert_int_equal(cal_inputs_add(inputs, &batch, NULL), 0);
    return inputs;
}

#define LAYER(...)       \
    ((struct cal_layer){ \
        {weights, SHAPE(OUTPUTS, COLUMNS)}, 0, 1, 1, .effective = true, __VA_ARGS__})

static double unseen_error(struct cal_layer layer)
{
    apply(layer);
    double total = 0;
    for (size_t i = 0; i < ROWS; i += 5) {
        for (size_t r = 0; r < OUTPUTS; r++) {
            double error = got.bias[r];
            for (size_t c = 0; c < COLUMNS; c++)
                error += (got.weight[r * COLUMNS + c] - weights[r * COLUMNS + c]) *
                         unseen[i * COLUMNS + c];
            total += error * error;
        }
    }
    return total;
}

/* Over the nearest codes with a corrected bias. */
static double gain_db(struct cal_layer layer, int64_t n_rows, int64_t block)
{
    layer.inputs = inputs_of(
        (struct cal_inputs_options){COLUMNS, 1, -1, .reading = layer.reading, .block = block},
        (struct cal_tensor){seen, SHAPE(n_rows, COLUMNS)});
    double nearest = unseen_error(layer);
    layer.rounding = CAL_WEIGHTS_COMPENSATED;
    double gain = 10 * log10(nearest / unseen_error(layer));
    cal_inputs_free(layer.inputs);
    return gain;
}

TEST(a_column_makes_up_for_its_twin)
{
    float x[2 * 100];
    for (size_t i = 0; i < CAL_COUNT(x); i++)
        x[i] = i / 2 % 2 ? 1 : -1;
    struct cal_inputs_options options = {2, 1, -1, .block = 0};
    struct cal_layer layer = {{(float[]){0.4F, 0.4F}, SHAPE(1, 2)}, 0, 1, 1, .type = UNIT,
                              .rounding = CAL_WEIGHTS_COMPENSATED};
    layer.inputs = inputs_of(options, (struct cal_tensor){x, SHAPE(100, 2)});
    apply(layer);
    ASSERT_CODES(1, 0);
    cal_inputs_free(layer.inputs);

    layer.reading.float_channels = options.reading.float_channels = INTS(1);
    layer.inputs = inputs_of(options, (struct cal_tensor){x, SHAPE(100, 2)});
    apply(layer);
    ASSERT_CODES(0, 0);
    assert_float_equal(got.float_weights[0], 0.8, 0.01);
    cal_inputs_free(layer.inputs);
}

TEST(compensation_lowers_the_error_on_unseen_inputs)
{
    /* At best a column's error is left with the share 1 - 0.9^2 of its variance, which is 7.2 dB.
     */
    draw_all(1, 0.9F);
    const struct cal_type *per_axis = OPEN_I8(.kind = CAL_TYPE_PER_AXIS);
    struct cal_type blocks = {CAL_TYPE_SUB_CHANNEL, CAL_FLOAT_F32, cal_storage_of(4, true),
                              .n_blocks = 2, .blocks = (struct cal_block[]){{0, 1}, {1, 25}}};
    float scales[COLUMNS], shifts[COLUMNS];
    for (size_t c = 0; c < COLUMNS; c++)
        shifts[c] = scales[c] = 1 + (float)c / 100;
    struct cal_reading rewritten = {
        .scales = {scales, COLUMNS}, .shifts = {shifts, COLUMNS}, .float_channels = INTS(30, 7)};
    assert_true(gain_db(LAYER(.type = per_axis), ROWS, 0) > 5);
    assert_true(gain_db(LAYER(.type = per_axis), ROWS, 20) > 4.5);
    assert_true(gain_db(LAYER(.type = per_axis, .pair_axes = INTS(1)), ROWS, 0) > 5);
    assert_true(gain_db(LAYER(.type = per_axis, .reading = rewritten), ROWS, 0) > 5);
    assert_true(gain_db(LAYER(.type = &blocks), ROWS, 0) > 3.5);
}

TEST(a_few_unrelated_rows_do_little_harm)
{
    draw_all(2, 0);
    const int64_t counts[] = {1, 2, 10, 50, 200};
    for (size_t i = 0; i < CAL_COUNT(counts); i++)
        assert_true(gain_db(LAYER(.type = OPEN_I8(.kind = CAL_TYPE_PER_AXIS)), counts[i], 0) > -1);
}

TEST(every_rounding_keeps_the_pair_limit)
{
    draw_all(3, 0.9F);
    struct cal_layer layer = {{weights, SHAPE(OUTPUTS, 5, 10)}, 0, 1, 1, .pair_axes = INTS(2, 1)};
    layer.inputs = inputs_of((struct cal_inputs_options){5, 1, 1, INTS(10), .block = 20},
                             (struct cal_tensor){seen, SHAPE(100, 5, 100)});
    const struct cal_type *types[] = {OPEN_I8(.kind = CAL_TYPE_PER_AXIS),
                                      quantized_type("!quant.uniform<i8:f32, 0.01>")};
    for (int i = 0; i < 6; i++) {
        layer.type = types[i % 2];
        layer.rounding = (enum cal_weight_rounding)(i / 2);
        apply(layer);
        int greatest = 0;
        for (size_t r = 0; r < OUTPUTS; r++) {
            const int8_t *codes = got.codes + r * COLUMNS;
            for (size_t k = 0; k < COLUMNS; k += 2)
                greatest = CAL_MAX(greatest, abs(codes[k % 5 * 10 + k / 5] +
                                                 codes[(k + 1) % 5 * 10 + (k + 1) / 5]));
        }
        assert_int_equal(greatest, CAL_PAIR_LIMIT);
    }
    cal_inputs_free(layer.inputs);
}

static void assert_sample(struct cal_inputs *inputs, struct cal_float_list expected)
{
    assert_int_equal(inputs->n_rows * inputs->n_columns, expected.n);
    for (size_t i = 0; i < expected.n; i++) {
        uint32_t bits = (uint32_t)inputs->sample[i] << 16;
        assert_memory_equal(&bits, &expected.values[i], sizeof bits);
    }
    cal_inputs_free(inputs);
}

TEST(rows_are_what_the_product_sums)
{
    const float x[] = {1, 2, 3, 4, 5, 6};
    struct cal_inputs_options strided = {
        1, 1, 1, INTS(2), {INTS(2), INTS(3), .pads = INTS(1, 1)}, .block = 0};
    assert_sample(inputs_of(strided, (struct cal_tensor){x, SHAPE(1, 1, 6)}),
                  FLOATS(0, 3, 2, 5, 4, 0));
    struct cal_inputs_options transposed = {1, 1, 1, INTS(3),
                                            .reading = {INTS(2), .transposed = true}};
    assert_sample(inputs_of(transposed, (struct cal_tensor){x, SHAPE(1, 1, 2)}),
                  FLOATS(1, 0, 0, 0, 1, 0, 2, 0, 1, 0, 2, 0, 0, 0, 2));
    assert_sample(inputs_of((struct cal_inputs_options){1, 1, 1, INTS(2, 2), .block = 0},
                            (struct cal_tensor){x, SHAPE(1, 1, 2, 3)}),
                  FLOATS(1, 2, 4, 5, 2, 3, 5, 6));
    assert_sample(inputs_of((struct cal_inputs_options){2, 1, 0, .block = 0},
                            (struct cal_tensor){x, SHAPE(2, 3)}),
                  FLOATS(1, 4, 2, 5, 3, 6));
}

TEST(the_sample_is_of_all_batches_alike)
{
    static float x[4000];
    struct cal_tensor batch = {x, SHAPE(4000, 1)};
    struct cal_inputs *inputs =
        inputs_of((struct cal_inputs_options){1, 1, -1, .max_rows = 1000}, batch);
    for (size_t i = 0; i < CAL_COUNT(x); i++)
        x[i] = 1;
    for (int i = 0; i < 3; i++)
        assert_int_equal(cal_inputs_add(inputs, &batch, NULL), 0);
    int zeros = 0;
    for (size_t i = 0; i < 1000; i++)
        zeros += inputs->sample[i] == 0;
    assert_in_range(zeros, 210, 290);
    assert_in_range(inputs->bytes, 2000, 3000);
    cal_inputs_free(inputs);
}

TEST(each_allocation_may_fail)
{
    draw_all(4, 0.9F);
    struct cal_reading reading = {.float_channels = INTS(3), .type = UNIT};
    struct cal_layer layer = LAYER(.reading = reading, .type = OPEN_I8(.kind = CAL_TYPE_PER_AXIS),
                                   .rounding = CAL_WEIGHTS_COMPENSATED, .pair_axes = INTS(1));
    struct cal_inputs_options options = {COLUMNS, 1, -1, .reading = reading, .blas = &cal_openblas};
    struct cal_tensor batch = {seen, SHAPE(ROWS, COLUMNS), (int64_t[]){1, ROWS}};
    int n = 0;
    for (bool failed = true; failed; n++) {
        layer.inputs = NULL;
        allocations_left = n;
        int rc = cal_inputs_new(&options, &layer.inputs, NULL);
        rc = rc ? rc : cal_inputs_add(layer.inputs, &batch, NULL);
        rc = rc ? rc : try_layer(layer);
        failed = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(rc, failed ? CAL_ENOMEM : 0);
        cal_inputs_free(layer.inputs);
    }
    assert_true(n > 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_column_makes_up_for_its_twin),
        cmocka_unit_test(compensation_lowers_the_error_on_unseen_inputs),
        cmocka_unit_test(a_few_unrelated_rows_do_little_harm),
        cmocka_unit_test(every_rounding_keeps_the_pair_limit),
        cmocka_unit_test(rows_are_what_the_product_sums),
        cmocka_unit_test(the_sample_is_of_all_batches_alike),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
