/* No acknowledged batch is lost or counted twice: through power cuts, and with each write and each
 * allocation of a commit failed in turn. CALIBRANT_POWER_CUTS says how many cuts. */
#include "proto/frame.h"
#include "proto/json.h"
#include "proto/rpc.h"
#include "server/net/committer.h"
#include "tests/unit/store/faulty_disk.h"

enum { N_WRITERS = 3, WINDOW = 3, NOW = 1800000000 };

static int allocations_left; /* until one fails, from 1; 0 for none */

static bool allocation_fails(void)
{
    return !disk.is_busy && allocations_left > 0 && --allocations_left == 0;
}

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t n, size_t size), *__wrap_calloc(size_t n, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
static sqlite3_mem_methods sqlite_memory;

void *__wrap_malloc(size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t n, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(n, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return allocation_fails() ? NULL : __real_realloc(old, size);
}

static void *sqlite_malloc(int size)
{
    return allocation_fails() ? NULL : sqlite_memory.xMalloc(size);
}

static void *sqlite_realloc(void *old, int size)
{
    return allocation_fails() ? NULL : sqlite_memory.xRealloc(old, size);
}

/* A daemon without its sockets and threads, and its writers. */
struct world {
    struct cal_transaction tx;
    struct cal_session session;
    int acknowledged[N_WRITERS], sent[N_WRITERS];
};

static bool start(struct world *world)
{
    world->tx = (struct cal_transaction){0};
    struct cal_error err;
    int rc = cal_store_open(disk.platters[0].path, 1000, CAL_WRITES, &world->tx.store, &err);
    if (rc && !disk.has_failed && !disk.ignores_syncs)
        fail_msg("%s", err.message);
    return rc == 0;
}

static void stop(struct world *world)
{
    cal_session_fini(&world->session);
    cal_transaction_fini(&world->tx);
    cal_store_close(world->tx.store);
}

static struct cal_task *new_task(struct world *world, const char *method, const char *json)
{
    struct cal_buffer message = {0};
    cal_request_pack(&message, 0, method);
    assert_int_equal(cal_json_read(cal_text_of(json), &message, NULL), 0);
    struct cal_task *task = cal_task_new(&message);
    cal_task_unpack(task);
    task->call.session = &world->session;
    return task;
}

/* The last writer has a run of its own. Tensor "w<writer>" counts a writer's batches. */
static struct cal_task *new_batch(struct world *world, int writer, int seq)
{
    char json[512];
    snprintf(json, sizeof json,
             "{\"run\": \"r%d\", \"writer\": \"w%d\", \"seq\": %d, \"sent\": %d, \"step\": %d,"
             " \"attempt\": \"a\", \"ranges\": {\"w%d\": [0, %d], \"t%d\": [-%d, %d]},"
             " \"summaries\": {\"h\": {\"min\": 0, \"max\": 1, \"count\": 3, \"histogram\":"
             "   {\"zeros\": 1, \"positive\": {\"first\": 4064, \"counts\": [2]}}}},"
             " \"weights\": {\"weight\": [-%d, %d]}}",
             writer == N_WRITERS - 1, writer, seq, NOW, seq / 2, writer, seq, seq % 16, seq, writer,
             writer, seq);
    return new_task(world, "observe", json);
}

/* Commits what the writers have not had acknowledged, up to batch `last`, as one group. */
static bool send_up_to(struct world *world, int last, int failing_allocation)
{
    struct cal_task *tasks = NULL, **end = &tasks;
    for (int writer = 0; writer < N_WRITERS; writer++) {
        for (int seq = world->acknowledged[writer] + 1; seq <= last; seq++, end = &(*end)->next)
            *end = new_batch(world, writer, seq);
        world->sent[writer] = last;
    }
    struct cal_error err;
    allocations_left = failing_allocation;
    int rc = cal_group_write(&world->tx, tasks, NULL, NOW, &err);
    disk.has_failed |= failing_allocation && allocations_left == 0;
    allocations_left = 0;
    for (struct cal_task *next; tasks; tasks = next) {
        next = tasks->next;
        if (tasks->error.code != (rc ? CAL_EUNAVAILABLE : 0))
            fail_msg("code %d: %s", tasks->error.code, tasks->error.message);
        cal_task_free(tasks);
    }
    for (int writer = 0; writer < N_WRITERS && !rc; writer++)
        world->acknowledged[writer] = last;
    return rc == 0;
}

/* Appends the answer, or nothing if there is no such run. */
static void ask_stats(struct world *world, int run, struct cal_buffer *out)
{
    struct cal_task *task = new_task(world, "stats",
                                     run ? "{\"run\": \"r1\", \"detail\": true}"
                                         : "{\"run\": \"r0\", \"detail\": true}");
    struct cal_store *reader = NULL;
    assert_int_equal(cal_store_open(disk.platters[0].path, 1000, CAL_READS, &reader, NULL), 0);
    int rc = cal_query_stats(reader, &task->call, &task->error);
    if (rc && rc != CAL_ENOTFOUND)
        fail_msg("%s", task->error.message);
    if (!rc)
        cal_buffer_append(out, task->call.result.bytes, task->call.result.size);
    cal_store_close(reader);
    cal_task_free(task);
}

static int64_t count_stored(struct world *world, int writer)
{
    struct cal_buffer answer = {0};
    msgpack_unpacked stats = {0};
    ask_stats(world, writer == N_WRITERS - 1, &answer);
    int64_t n = 0;
    if (answer.size && cal_unpack(cal_buffer_text(&answer), &stats, NULL) == 0) {
        const char name[] = {'w', (char)('0' + writer), 0};
        const msgpack_object *tensor = cal_map_find(cal_map_find(&stats.data, "tensors"), name);
        assert_int_equal(cal_read_int(cal_map_find(tensor, "batches"), &n, NULL), 0);
    }
    msgpack_unpacked_destroy(&stats);
    cal_buffer_fini(&answer);
    return n;
}

static bool holds_what_it_acknowledged(struct world *world)
{
    bool holds = true;
    for (int writer = 0; writer < N_WRITERS; writer++) {
        int64_t n = count_stored(world, writer);
        holds &= n == world->acknowledged[writer] || n == world->sent[writer];
    }
    return holds;
}

static struct cal_buffer finish(struct world *world, int last)
{
    assert_true(send_up_to(world, last, 0));
    struct cal_buffer stats = {0};
    ask_stats(world, 0, &stats);
    ask_stats(world, 1, &stats);
    stop(world);
    disk_wipe();
    return stats;
}

static struct cal_buffer unbroken(int last)
{
    struct world world = {0};
    assert_true(start(&world));
    return finish(&world, last);
}

static void assert_same(struct cal_buffer found, const struct cal_buffer *expected)
{
    assert_true(found.size > 0 &&
                cal_text_equal(cal_buffer_text(&found), cal_buffer_text(expected)));
    cal_buffer_fini(&found);
}

/* A crash may also come while starting or stopping. Some leave the cache intact, so that a later
 * cut finds commits that were visible but never synced. Gives false if something was lost. */
static bool survive_cuts(struct world *world, int n_cuts)
{
    while (n_cuts > 0) {
        disk_arm(1 + rand() % (rand() % 2 ? 30 : 400), SQLITE_IOERR_WRITE, true);
        if (start(world)) {
            for (int n = rand() % 20; n > 0; n--)
                if (!send_up_to(world, world->acknowledged[0] + WINDOW, 0))
                    break;
            disk.is_down |= rand() % 4 > 0;
            stop(world);
        }
        disk_arm(0, 0, false);
        if (rand() % 3 == 0)
            continue;
        disk_cut_power((int[]){0, 0, 50, 98}[rand() % 4]);
        n_cuts--;
        if (!start(world))
            return false;
        bool holds = holds_what_it_acknowledged(world);
        disk_arm(1, SQLITE_IOERR_WRITE, true); /* so that the check tidies nothing up */
        stop(world);
        if (!holds)
            return false;
    }
    return true;
}

TEST(power_cuts_lose_nothing)
{
    const char *wanted = getenv("CALIBRANT_POWER_CUTS");
    int n_cuts = wanted ? (int)strtol(wanted, NULL, 10) : 60;
    struct world world = {0};
    srand(1);
    assert_true(survive_cuts(&world, n_cuts));
    disk_arm(0, 0, false);
    assert_true(start(&world));
    int last = world.acknowledged[0] + WINDOW;
    assert_true(last > n_cuts);
    struct cal_buffer found = finish(&world, last), expected = unbroken(last);
    assert_same(found, &expected);
    cal_buffer_fini(&expected);
    print_message("%d power cuts, %d batches\n", n_cuts, last * N_WRITERS);
}

TEST(the_simulation_notices_a_disk_that_ignores_syncs)
{
    struct world world = {0};
    assert_true(start(&world));
    stop(&world);
    assert_true(start(&world));
    disk.ignores_syncs = true;
    assert_true(send_up_to(&world, WINDOW, 0));
    assert_true(send_up_to(&world, 2 * WINDOW, 0));
    disk_arm(1, SQLITE_IOERR_WRITE, true);
    stop(&world);
    disk_arm(0, 0, false);
    disk_cut_power(0);
    disk.ignores_syncs = false;
    assert_true(start(&world));
    assert_false(holds_what_it_acknowledged(&world));
    stop(&world);
    disk_wipe();
}

/* The first commit creates the runs; a later one also reads them back, and folds their pieces. */
static void fail_each_in_turn(const char *what, int status)
{
    for (int n_before = 0; n_before <= 12; n_before += 12) {
        int last = n_before + 12, n = 0;
        struct cal_buffer expected = unbroken(last);
        for (bool failed = true; failed; n++) {
            struct world world = {0};
            assert_true(start(&world));
            for (int seq = 1; seq <= n_before; seq++)
                assert_true(send_up_to(&world, seq, 0));
            stop(&world);
            assert_true(start(&world));
            disk_arm(status ? n + 1 : 0, status, false);
            bool committed = send_up_to(&world, last, status ? 0 : n + 1);
            assert_true(committed || disk.has_failed);
            assert_true(holds_what_it_acknowledged(&world));
            if (committed) { /* go on into the checkpoint */
                stop(&world);
                assert_true(start(&world));
            }
            failed = disk.has_failed;
            disk_arm(0, 0, false);
            assert_same(finish(&world, last), &expected);
        }
        assert_true(n > 5);
        print_message("%d %s failed in turn\n", n - 1, what);
        cal_buffer_fini(&expected);
    }
}

TEST(each_failed_write_is_refused_and_heals)
{
    fail_each_in_turn("writes (disk full)", SQLITE_FULL);
    fail_each_in_turn("writes (I/O error)", SQLITE_IOERR_WRITE);
}

TEST(each_failed_allocation_is_refused_and_heals)
{
    fail_each_in_turn("allocations", 0);
}

int main(void)
{
    char folder[] = "/tmp/calibrant-faults-XXXXXX", path[64];
    if (!mkdtemp(folder))
        return 1;
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory);
    sqlite3_mem_methods failing = sqlite_memory;
    failing.xMalloc = sqlite_malloc;
    failing.xRealloc = sqlite_realloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &failing);
    snprintf(path, sizeof path, "%s/db", folder);
    disk_install(path);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(power_cuts_lose_nothing),
        cmocka_unit_test(the_simulation_notices_a_disk_that_ignores_syncs),
        cmocka_unit_test(each_failed_write_is_refused_and_heals),
        cmocka_unit_test(each_failed_allocation_is_refused_and_heals),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    disk_wipe();
    rmdir(folder);
    return n_failed;
}
