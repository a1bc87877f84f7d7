/* library_cases NAME: one case of the client library, against the daemon at CALIBRANT_ADDR.
 * Nothing listens at UNUSED_ADDR. */
#include <calibrant.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/forking.h"
#include "tests/unit/check.h"

static struct cal_client *client;
static struct cal_run *run;
static struct cal_error err;

#define OK(call) assert_string_equal((call) == 0 ? "" : err.message, "")

static uint32_t tensor_id(struct cal_run *in, const char *name)
{
    uint32_t id = 0;
    OK(cal_run_tensor(in, name, CAL_ACTIVATION, &id, &err));
    return id;
}

/* Observes one row of `n` channels, each of them 1. */
static int observe_ones(struct cal_run *in, const char *name, int64_t n, struct cal_error *error)
{
    static const float one = 1;
    const struct cal_tensor ones = {&one, CAL_F32, 2, (int64_t[]){1, n}, (int64_t[]){0, 0}};
    const struct cal_observe_options by_channel = {.per_axis = true, .axis = 1};
    uint32_t id = 0;
    int rc = cal_run_tensor(in, name, CAL_ACTIVATION, &id, error);
    return rc ? rc : cal_run_observe(in, id, CAL_NO_STEP, &ones, &by_channel, error);
}

static uint64_t stored_count(const char *name)
{
    struct cal_summary summary;
    OK(cal_run_stats(run, name, &summary, &err));
    uint64_t count = summary.count;
    cal_summary_fini(&summary);
    return count;
}

static void in_children(int n, int (*work)(void))
{
    for (int i = 0; i < n; i++)
        if (fork_beside(run) == 0)
            exit(work());
    for (int i = 0, status = 1; i < n; i++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
}

TEST(a_graph_is_solved_from_streamed_ranges)
{
    OK(cal_run_set_graph(run,
                         "{\"inputs\": [\"a\", \"b\"], \"outputs\": [\"y\", \"z\"], \"tensors\": "
                         "{\"a\": {}, \"b\": {},"
                         " \"y\": {}, \"z\": {}, \"w\": {\"shape\": [1, 1], \"values\": [1.27]},"
                         " \"c\": {\"shape\": [1], \"values\": [1]}}, \"ops\": ["
                         "{\"op\": \"Gemm\", \"name\": \"f\", \"inputs\": [\"a\", \"w\", \"c\"], "
                         "\"outputs\": [\"y\"]},"
                         "{\"op\": \"Gemm\", \"name\": \"g\", \"inputs\": [\"b\", \"w\", \"c\"], "
                         "\"outputs\": [\"z\"]}]}",
                         &err));
    uint32_t ids[] = {tensor_id(run, "a"), tensor_id(run, "b"), tensor_id(run, "y"),
                      tensor_id(run, "z")};
    const struct cal_range ranges[] = {{0, 2.55F}, {0, 25.5F}, {1, 5}, {1, 34}};
    OK(cal_run_add_ranges(run, ids, 3, ranges, 4, &err));
    struct cal_solution *solution = NULL;
    OK(cal_run_solve(run, "{\"method\": \"minmax\"}", &solution, &err));
    const struct cal_selected *a = cal_solution_tensor(solution, "a");
    assert_string_equal(a->type, "!quant.uniform<i8:f32, 1.000000e-02:-128>");
    assert_true(a->n == 1 && a->scales[0] == 0.01 && a->zero_points[0] == -128 && a->axis == -1);
    const char *ops[] = {"f", "g"};
    for (int i = 0; i < 2; i++) {
        const struct cal_selected *bias = cal_solution_use(solution, ops[i], 2);
        bias = bias ? bias : cal_solution_tensor(solution, "c");
        assert_true(fabs(bias->scales[0] / (i ? 1e-3 : 1e-4) - 1) < 1e-6);
    }
    assert_non_null(cal_solution_name(solution, 5));
    assert_null(cal_solution_name(solution, 6));
    assert_null(cal_solution_tensor(solution, "d"));
    cal_solution_free(solution);
}

TEST(bad_input_fails_its_own_call_and_nothing_else)
{
    OK(observe_ones(run, "x", 4, &err));
    assert_int_equal(observe_ones(run, "x", 5, &err), CAL_EINVALID);
    assert_contains(err.message, "tensor \"x\"");
    uint32_t ids[] = {tensor_id(run, "y"), tensor_id(run, "z")};
    assert_int_equal(cal_run_add_ranges(run, ids, 0, (struct cal_range[]){{0, 1}, {2, 1}}, 2, &err),
                     CAL_EINVALID);
    assert_string_equal(err.message, "tensor \"z\": min 2 is greater than max 1");
    assert_int_equal(
        cal_run_add_ranges(run, (uint32_t[]){9}, 0, &(struct cal_range){0, 1}, 1, &err),
        CAL_EINVALID);
    assert_int_equal(cal_run_tensor(run, "x", CAL_WEIGHT, ids, &err), CAL_EINVALID);
    assert_int_equal(cal_run_tensor(run, "\xFF", CAL_WEIGHT, ids, &err), CAL_EINVALID);
    assert_int_equal(stored_count("x"), 4);
    struct cal_summary summary;
    assert_int_equal(cal_run_stats(run, "y", &summary, &err), CAL_ENOTFOUND);
}

TEST(a_refused_batch_fails_the_next_flush_and_the_writer_goes_on)
{
    struct cal_run *other = NULL;
    OK(cal_run_open(client, "r", NULL, &other, &err));
    OK(observe_ones(other, "x", 4, &err));
    OK(cal_run_close(other, &err));
    OK(observe_ones(run, "x", 5, &err));
    assert_int_equal(cal_run_flush(run, &err), CAL_EINVALID);
    assert_contains(err.message, "tensor \"x\"");
    OK(observe_ones(run, "y", 3, &err));
    assert_int_equal(stored_count("x") + stored_count("y"), 7);
    struct cal_progress progress = cal_run_progress(run);
    assert_true(progress.queued == 2 && progress.stored == 1 && progress.refused == 1);
    struct cal_solution *solution = NULL;
    assert_int_equal(cal_run_solve(run, NULL, &solution, &err), CAL_EINVALID);
    assert_int_equal(cal_run_close(run, &err), CAL_EINVALID);
    assert_contains(err.message, "1 of 2 observations were not stored");
    run = NULL;
}

TEST(closing_without_a_daemon_says_what_is_lost)
{
    struct cal_client *lonely = NULL;
    struct cal_run *unheard = NULL;
    const struct cal_client_options options = {.address = getenv("UNUSED_ADDR"), .timeout_ms = 300};
    OK(cal_client_open(&options, &lonely, &err));
    OK(cal_run_open(lonely, "r", NULL, &unheard, &err));
    for (int i = 0; i < 3; i++)
        OK(observe_ones(unheard, "x", 4, &err));
    assert_int_equal(cal_run_close(unheard, &err), CAL_EUNAVAILABLE);
    assert_contains(err.message, "run \"r\": 3 of 3 observations were not stored: ");
    cal_client_close(lonely);
}

static int close_all(void)
{
    int rc = cal_run_close(run, NULL);
    cal_client_close(client);
    return rc != 0;
}

TEST(children_neither_send_nor_disturb_what_is_their_parents)
{
    OK(observe_ones(run, "earlier", 1, &err));
    assert_int_equal(stored_count("earlier"), 1);
    OK(observe_ones(run, "x", 100, &err));
    in_children(4, close_all);
    assert_int_equal(stored_count("x"), 100);
}

static int observe_and_leave_open(void)
{
    return observe_ones(run, "x", 10, NULL) != 0;
}

TEST(children_are_writers_of_their_own_and_flush_at_exit)
{
    OK(observe_ones(run, "x", 10, &err));
    in_children(3, observe_and_leave_open);
    assert_int_equal(stored_count("x"), 40);
}

static void *observe_and_query(void *failures)
{
    for (int i = 0; i < 200; i++) {
        char *runs = NULL;
        *(int *)failures += observe_ones(run, i % 2 ? "x" : "y", 2, NULL) != 0;
        if (i % 50 == 0)
            *(int *)failures +=
                cal_run_flush(run, NULL) || cal_client_call(client, "runs", NULL, &runs, NULL);
        free(runs);
    }
    return NULL;
}

TEST(threads_share_a_run)
{
    pthread_t threads[4];
    int failures[4] = {0};
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, observe_and_query, &failures[i]), 0);
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(failures[i], 0);
    }
    assert_int_equal(stored_count("x"), 4 * 100 * 2);
}

enum { N_FLUSHES = 500 };

static void *observe_and_flush(void *failures)
{
    for (int i = 0; i < N_FLUSHES; i++) {
        *(int *)failures += observe_ones(run, "x", 1, NULL) != 0;
        uint64_t queued = cal_run_progress(run).queued;
        *(int *)failures += cal_run_flush(run, NULL) || cal_run_progress(run).stored < queued;
    }
    return NULL;
}

TEST(threads_may_flush_at_once)
{
    pthread_t other;
    int failures[2] = {0};
    assert_int_equal(pthread_create(&other, NULL, observe_and_flush, &failures[0]), 0);
    observe_and_flush(&failures[1]);
    pthread_join(other, NULL);
    observe_and_flush(&failures[1]);
    assert_int_equal(failures[0] + failures[1], 0);
    assert_int_equal(stored_count("x"), 3 * N_FLUSHES);
}

TEST(a_step_too_large_for_one_batch_arrives_whole)
{
    char name[] = "a";
    for (; name[0] < 'e'; name[0]++)
        OK(observe_ones(run, name, 600000, &err));
    OK(cal_run_flush(run, &err));
    char *result = NULL;
    OK(cal_client_call(client, "stats", "{\"run\": \"r\", \"tensors\": [\"d\"]}", &result, &err));
    assert_contains(result, "\"channels\": 600000");
    free(result);
    assert_int_equal(cal_run_progress(run).stored, 4);
}

TEST(any_method_can_be_called_with_json)
{
    char *result = NULL;
    assert_int_equal(cal_client_call(client, "stats", "{\"run\": \"no\"}", &result, &err),
                     CAL_ENOTFOUND);
    assert_string_equal(result,
                        "{\"code\": \"not_found\", \"message\": \"there is no run \\\"no\\\"\"}");
    free(result);
    assert_int_equal(cal_client_call(client, "stats", "{\"run\"", &result, &err), CAL_EINVALID);
    assert_null(result);
}

static int open_run(void **state)
{
    (void)state;
    return cal_client_open(NULL, &client, NULL) || cal_run_open(client, "r", NULL, &run, NULL);
}

static int close_run(void **state)
{
    (void)state;
    return close_all();
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_is_solved_from_streamed_ranges),
        cmocka_unit_test(bad_input_fails_its_own_call_and_nothing_else),
        cmocka_unit_test(a_refused_batch_fails_the_next_flush_and_the_writer_goes_on),
        cmocka_unit_test(closing_without_a_daemon_says_what_is_lost),
        cmocka_unit_test(children_neither_send_nor_disturb_what_is_their_parents),
        cmocka_unit_test(children_are_writers_of_their_own_and_flush_at_exit),
        cmocka_unit_test(threads_share_a_run),
        cmocka_unit_test(threads_may_flush_at_once),
        cmocka_unit_test(a_step_too_large_for_one_batch_arrives_whole),
        cmocka_unit_test(any_method_can_be_called_with_json),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, open_run, close_run);
}
