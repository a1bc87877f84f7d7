#include "server/net/linger.h"
#include "tests/unit/check.h"

enum { SECOND_NS = 1000 * 1000 * 1000 };

static struct cal_task tasks[4];
static struct cal_queue queue;

/* Queues so many tasks, and counts those that lingering then gives. */
static size_t arrive(struct cal_linger *linger, size_t n)
{
    for (size_t i = 0; i < n; i++)
        cal_queue_add(&queue, &tasks[i]);
    size_t n_given = 0;
    for (const struct cal_task *task = cal_linger_take(linger); task; task = task->next)
        n_given++;
    cal_queue_take_all(&queue);
    return n_given;
}

TEST(it_gives_tasks_until_all_that_were_expected_have_come)
{
    struct cal_linger linger = {.queue = &queue};
    cal_linger_expect(&linger, 4, SECOND_NS);
    assert_int_equal(arrive(&linger, 3), 3);
    assert_int_equal(arrive(&linger, 1), 1);
    assert_int_equal(arrive(&linger, 1), 0);
}

TEST(it_gives_up_on_writers_that_stay_away)
{
    struct cal_linger linger = {.queue = &queue};
    cal_linger_expect(&linger, 4, SECOND_NS);
    assert_int_equal(arrive(&linger, 1), 1);
    assert_int_equal(arrive(&linger, 3), 0);
}

TEST(it_seldom_tries_while_that_is_in_vain_and_recovers)
{
    struct cal_linger linger = {.queue = &queue};
    size_t n_tries = 0;
    for (int commit = 0; commit < 100; commit++) {
        cal_linger_expect(&linger, 4, 0);
        n_tries += arrive(&linger, 1);
    }
    assert_in_range(n_tries, 5, 10);
    n_tries = 0;
    for (int commit = 0; commit < 100; commit++) {
        cal_linger_expect(&linger, 1, 0);
        n_tries += arrive(&linger, 1);
    }
    assert_in_range(n_tries, 60, 100);
}

int main(void)
{
    queue = CAL_QUEUE_EMPTY;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_gives_tasks_until_all_that_were_expected_have_come),
        cmocka_unit_test(it_gives_up_on_writers_that_stay_away),
        cmocka_unit_test(it_seldom_tries_while_that_is_in_vain_and_recovers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
