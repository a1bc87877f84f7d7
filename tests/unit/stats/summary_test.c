#include "tests/unit/check.h"

#include "tests/unit/stats/naive_summary.h"

#define INTS(...) ((int64_t[]){__VA_ARGS__})
#define FLOATS(...) ((float[]){__VA_ARGS__})
#define OPTIONS(...) (&(struct cal_observe_options){__VA_ARGS__})

static struct cal_summary empty_summary(void)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    return summary;
}

static struct cal_tensor dense(const float *values, int rank, const int64_t *shape)
{
    return (struct cal_tensor){values, CAL_F32, rank, shape, NULL};
}

static void add(struct cal_summary *summary, struct cal_tensor tensor,
                const struct cal_observe_options *options)
{
    struct cal_error err;
    if (cal_summary_add(summary, &tensor, options, &err))
        fail_msg("%s", err.message);
}

static void merge(struct cal_summary *summary, const struct cal_summary *other)
{
    assert_int_equal(cal_summary_merge(summary, other, NULL), 0);
}

static void assert_range(struct cal_range range, float min, float max)
{
    assert_memory_equal(&range, FLOATS(min, max), sizeof range);
}

static void assert_refused(struct cal_summary *summary, struct cal_tensor tensor,
                           const struct cal_observe_options *options, int code, const char *message)
{
    struct cal_summary before = empty_summary();
    merge(&before, summary);
    struct cal_error err;
    assert_int_equal(cal_summary_add(summary, &tensor, options, &err), code);
    assert_contains(err.message, message);
    assert_true(same_summary(summary, &before));
    cal_summary_fini(&before);
}

static uint64_t binned(const struct cal_summary *summary)
{
    const struct cal_histogram *histogram = summary->histogram;
    uint64_t n = histogram->zeros;
    for (size_t i = 0; i < histogram->positive.n; i++)
        n += histogram->positive.counts[i];
    for (size_t i = 0; i < histogram->negative.n; i++)
        n += histogram->negative.counts[i];
    return n;
}

TEST(nan_and_infinities_are_counted_and_left_out)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(FLOATS(NAN, INFINITY), 1, INTS(2)), NULL);
    assert_true(cal_range_is_empty(s.range));
    add(&s, dense(FLOATS(NAN, 1, -1, 3, -INFINITY, NAN, INFINITY), 1, INTS(7)), NULL);
    assert_range(s.range, -1, 3);
    assert_int_equal(s.count, 3);
    assert_int_equal(binned(&s), 3);
    assert_int_equal(s.nan, 3);
    assert_int_equal(s.pos_inf, 2);
    assert_int_equal(s.neg_inf, 1);
    cal_summary_fini(&s);
}

TEST(zeros_count_apart_and_have_no_sign)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(FLOATS(-0.0F, -0.0F), 1, INTS(2)), NULL);
    assert_range(s.range, 0, 0);
    add(&s, dense(FLOATS(0, 1, 1.03F, 1.04F), 1, INTS(4)), NULL);
    assert_int_equal(s.histogram->zeros, 3);
    assert_int_equal(s.histogram->negative.n, 0);
    assert_true(cal_bin_edge(s.histogram->positive.first) == 1);
    assert_int_equal(s.histogram->positive.n, 2); /* the second begins at 1 + 1/32 */
    assert_memory_equal(s.histogram->positive.counts, INTS(2, 1), 2 * sizeof(uint64_t));
    cal_summary_fini(&s);
}

TEST(a_narrow_batch_and_then_a_wide_one_lose_nothing)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(FLOATS(0, 1e-9F), 1, INTS(2)), NULL);
    add(&s, dense(FLOATS(-100, 155), 1, INTS(2)), NULL);
    assert_range(s.range, -100, 155);
    assert_int_equal(binned(&s), 4);
    cal_summary_fini(&s);
}

TEST(a_double_counts_as_the_nearest_finite_float)
{
    struct cal_summary s = empty_summary();
    add(&s, (struct cal_tensor){(double[]){-1e300, -1e-300, INFINITY}, CAL_F64, 1, INTS(3), NULL},
        NULL);
    assert_range(s.range, -FLT_MAX, 0);
    assert_int_equal(s.count, 2);
    assert_int_equal(s.pos_inf, 1);
    cal_summary_fini(&s);
}

TEST(counts_are_exact_until_they_stop_at_int64_max)
{
    struct cal_summary s = empty_summary();
    struct cal_tensor broadcast = {FLOATS(0, 2), CAL_F32, 2, INTS(1LL << 61, 2), INTS(0, 1)};
    add(&s, broadcast, NULL);
    add(&s, dense(FLOATS(0), 0, NULL), NULL);
    assert_int_equal(s.count, (1ULL << 62) + 1);
    assert_int_equal(s.histogram->zeros, (1ULL << 61) + 1);
    for (int i = 0; i < 4; i++)
        merge(&s, &s);
    assert_int_equal(s.count, INT64_MAX);
    assert_int_equal(s.histogram->zeros, INT64_MAX);
    assert_int_equal(s.histogram->positive.counts[0], INT64_MAX);
    cal_summary_fini(&s);
}

TEST(other_sizes_may_change_but_not_the_channels)
{
    static const float values[3 * 19 * 4];
    const struct cal_observe_options *last =
        OPTIONS(.histogram = true, .per_axis = true, .axis = -1);
    struct cal_summary s = empty_summary();
    add(&s, dense(values, 3, INTS(1, 7, 4)), last);
    add(&s, dense(values, 3, INTS(3, 19, 4)), last);
    assert_int_equal(s.count, 256);
    assert_int_equal(cal_summary_slicing(&s).axis, 2);
    assert_refused(&s, dense(values, 3, INTS(1, 7, 1)), last, CAL_EINVALID,
                   "has 1 channel on axis 2, but had 4 channels on axis 2 before");
    assert_refused(&s, dense(values, 3, INTS(1, 7, 5)), last, CAL_EINVALID, "has 5 channels");
    assert_refused(&s, dense(values, 2, INTS(7, 4)), last, CAL_EINVALID, "4 channels on axis 1");
    assert_refused(&s, dense(values, 3, INTS(1, 7, 4)),
                   OPTIONS(.per_axis = true, .axis = 2, .block_axis = 1, .block_size = 4),
                   CAL_EINVALID, "in 2 blocks of 4 on axis 1");
    cal_summary_fini(&s);
}

TEST(an_empty_tensor_counts_a_batch_and_fixes_the_channels)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(NULL, 2, INTS(16, 0)), OPTIONS(.per_axis = true, .axis = 1));
    assert_null(s.slices);
    add(&s, dense(NULL, 2, INTS(0, 16)), OPTIONS(.per_axis = true, .axis = 1));
    assert_int_equal(s.batches, 2);
    assert_int_equal(s.count, 0);
    assert_int_equal(cal_summary_slicing(&s).n_channels, 16);
    assert_true(cal_range_is_empty(cal_summary_slice(&s, 15)));
    cal_summary_fini(&s);
}

TEST(a_bare_range_widens_each_slice_and_shows_beside_the_histogram)
{
    struct cal_summary s = empty_summary();
    assert_int_equal(cal_summary_add_range(&s, -0.0, 2, NULL), 0);
    add(&s, dense(FLOATS(-5, 5), 1, INTS(2)), OPTIONS(.histogram = true, .per_axis = true));
    assert_int_equal(cal_summary_add_range(&s, 1, 3, NULL), 0);
    assert_range(cal_summary_slice(&s, 0), -5, 3);
    assert_range(cal_summary_slice(&s, 1), 0, 5);
    assert_range(s.histogram->unbinned, 0, 3);
    assert_int_equal(s.batches, 3);
    assert_int_equal(s.count, 2);
    cal_summary_fini(&s);
}

TEST(row_shards_lie_side_by_side)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(FLOATS(5, 6, 7, 8), 2, INTS(2, 2)),
        OPTIONS(.per_axis = true, .whole_shape = INTS(4, 2), .offset = INTS(2, 0)));
    assert_true(cal_range_is_empty(cal_summary_slice(&s, 1)));
    assert_int_equal(s.whole, 8);
    assert_int_equal(s.count, 4);
    add(&s, dense(FLOATS(1, 2, 3, 4), 2, INTS(2, 2)),
        OPTIONS(.per_axis = true, .whole_shape = INTS(4, 2), .offset = INTS(0, 0)));
    assert_memory_equal(s.slices->max, FLOATS(2, 4, 6, 8), 4 * sizeof(float));
    assert_int_equal(s.count, s.whole);
    cal_summary_fini(&s);
}

TEST(a_shard_may_begin_inside_a_block_and_the_last_block_may_be_partial)
{
    struct cal_summary s = empty_summary();
    add(&s, dense(FLOATS(2, 3, 4, 5, 6, 7), 2, INTS(1, 6)),
        OPTIONS(.per_axis = true, .block_axis = -1, .block_size = 3, .whole_shape = INTS(1, 8),
                .offset = INTS(0, 2)));
    assert_int_equal(cal_summary_slicing(&s).n_blocks, 3);
    assert_range(cal_summary_slice(&s, 0), 2, 2);
    assert_range(cal_summary_slice(&s, 1), 3, 5);
    assert_range(cal_summary_slice(&s, 2), 6, 7);
    cal_summary_fini(&s);
}

TEST(bad_input_is_refused_by_its_cause)
{
    const float *x = FLOATS(1, 2, 3, 4);
    struct cal_tensor square = dense(x, 2, INTS(2, 2));
    const struct {
        struct cal_tensor tensor;
        struct cal_observe_options options;
        int code;
        const char *message;
    } cases[] = {
        {{x, (enum cal_dtype)4, 0, NULL, NULL}, {0}, CAL_EINVALID, "element type 4"},
        {dense(x, 33, INTS(1)), {0}, CAL_EINVALID, "rank is 33; use 0 to 32"},
        {dense(x, 1, NULL), {0}, CAL_EINVALID, "the shape is NULL"},
        {dense(NULL, 1, INTS(2)), {0}, CAL_EINVALID, "the data of 2 elements is NULL"},
        {dense(x, 2, INTS(2, -1)), {0}, CAL_EINVALID, "axis 1 has the negative size -1"},
        {dense(x, 2, INTS(1LL << 32, 1LL << 32)), {0}, CAL_ELIMIT, "more than 2^63 - 1"},
        {dense(x, 1, INTS(1 << 23)), {.per_axis = true}, CAL_ELIMIT, "the limit is 4194304"},
        {square, {.per_axis = true, .axis = -3}, CAL_EINVALID, "axis -3 is out of range"},
        {square, {.block_size = 2}, CAL_EINVALID, "give an axis as well"},
        {square, {.per_axis = true, .block_size = 2}, CAL_EINVALID, "both on axis 0"},
        {square, {.per_axis = true, .block_size = -2}, CAL_EINVALID, "block size is -2"},
        {square, {.offset = INTS(0, 0)}, CAL_EINVALID, "needs both"},
        {square,
         {.whole_shape = INTS(2, 4), .offset = INTS(0, 3)},
         CAL_EINVALID,
         "axis 1: a shard of size 2 at offset 3 does not lie within the whole size 4"},
    };
    struct cal_summary s = empty_summary();
    add(&s, square, NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(&s, cases[i].tensor, &cases[i].options, cases[i].code, cases[i].message);
    assert_int_equal(cal_summary_add_range(&s, 2, 1, NULL), CAL_EINVALID);
    assert_int_equal(cal_summary_add_range(&s, NAN, 1, NULL), CAL_EINVALID);
    assert_int_equal(cal_summary_add_range(&s, 0, 1e39, NULL), CAL_EINVALID);
    assert_int_equal(s.batches, 1);
    cal_summary_fini(&s);
}

enum { ROWS = 400, CHANNELS = 5, MOST_PARTS = 12 };

/* Merges random pairs, either way round, until one summary is left. Uses the parts up. */
static struct cal_summary merge_at_random(uint64_t *seed, struct cal_summary *parts, size_t n)
{
    for (; n > 1; n--) {
        size_t from = random_below(seed, n);
        struct cal_summary taken = parts[from];
        parts[from] = parts[n - 1];
        merge(&parts[random_below(seed, n - 1)], &taken);
        cal_summary_fini(&taken);
    }
    return parts[0];
}

TEST(any_split_and_order_of_the_same_values_gives_the_same_summary)
{
    uint64_t seed = 3;
    const struct cal_observe_options *all = OPTIONS(.histogram = true, .per_axis = true, .axis = 1);
    for (int round = 0; round < 200; round++) {
        float values[ROWS][CHANNELS];
        random_fill(&seed, (enum flavour)(round % N_FLAVOURS), CAL_F32, values,
                    sizeof values / sizeof(float));
        struct cal_summary whole = empty_summary(), parts[MOST_PARTS];
        add(&whole, dense((float *)values, 2, INTS(ROWS, CHANNELS)), all);

        for (size_t i = 1; i < ROWS; i++) {
            float row[CHANNELS], *other = values[random_below(&seed, i)];
            memcpy(row, other, sizeof row);
            memcpy(other, values[i], sizeof row);
            memcpy(values[i], row, sizeof row);
        }
        for (size_t i = 0; i < MOST_PARTS; i++)
            parts[i] = empty_summary();
        whole.batches = 0;
        for (int64_t start = 0, n; start < ROWS; start += n, whole.batches++) {
            n = random_below(&seed, (uint64_t)(ROWS - start) / 3 + 2);
            add(&parts[random_below(&seed, MOST_PARTS)], dense(values[start], 2, INTS(n, CHANNELS)),
                all);
        }
        struct cal_summary merged = merge_at_random(&seed, parts, MOST_PARTS);
        assert_true(same_summary(&merged, &whole));
        cal_summary_fini(&merged);
        cal_summary_fini(&whole);
    }
}

static struct cal_summary random_part(uint64_t *seed)
{
    struct cal_summary part = empty_summary();
    float values[CHANNELS];
    random_fill(seed, (enum flavour)random_below(seed, N_FLAVOURS), CAL_F32, values, CHANNELS);
    uint32_t kind = random_below(seed, 10);
    int64_t whole[] = {1 + random_below(seed, 9), CHANNELS}, offset[] = {0, 0};
    if (kind < 8)
        add(&part, dense(values, 2, INTS(1, CHANNELS)),
            OPTIONS(.histogram = kind & 1, .per_axis = kind & 2, .axis = 1,
                    .whole_shape = kind & 4 ? whole : NULL, .offset = kind & 4 ? offset : NULL));
    if (kind == 8)
        assert_int_equal(cal_summary_add_range(&part, -1, (double)whole[0], NULL), 0);
    return part;
}

TEST(summaries_of_mixed_kinds_merge_alike_in_any_order)
{
    uint64_t order = 4;
    for (uint64_t round = 0; round < 500; round++) {
        struct cal_summary merged[2], parts[MOST_PARTS];
        size_t n = 2 + round % (MOST_PARTS - 1);
        for (int k = 0; k < 2; k++) {
            uint64_t seed = round;
            for (size_t i = 0; i < n; i++)
                parts[i] = random_part(&seed);
            merged[k] = merge_at_random(&order, parts, n);
        }
        assert_true(same_summary(&merged[0], &merged[1]));
        cal_summary_fini(&merged[0]);
        cal_summary_fini(&merged[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nan_and_infinities_are_counted_and_left_out),
        cmocka_unit_test(zeros_count_apart_and_have_no_sign),
        cmocka_unit_test(a_narrow_batch_and_then_a_wide_one_lose_nothing),
        cmocka_unit_test(a_double_counts_as_the_nearest_finite_float),
        cmocka_unit_test(counts_are_exact_until_they_stop_at_int64_max),
        cmocka_unit_test(other_sizes_may_change_but_not_the_channels),
        cmocka_unit_test(an_empty_tensor_counts_a_batch_and_fixes_the_channels),
        cmocka_unit_test(a_bare_range_widens_each_slice_and_shows_beside_the_histogram),
        cmocka_unit_test(row_shards_lie_side_by_side),
        cmocka_unit_test(a_shard_may_begin_inside_a_block_and_the_last_block_may_be_partial),
        cmocka_unit_test(bad_input_is_refused_by_its_cause),
        cmocka_unit_test(any_split_and_order_of_the_same_values_gives_the_same_summary),
        cmocka_unit_test(summaries_of_mixed_kinds_merge_alike_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
