/* Writes to the log wait in memory. Whatever becomes of them, another connection and a restart must
 * find what was committed, and nothing else. */
#include "server/store/store.h"
#include "tests/unit/store/faulty_disk.h"

/* The largest does not fit SQLite's cache, so some of it goes to the log before its commit. */
enum { SMALL = 100, SEVERAL_WRITES = 500 << 10, SPILLING = 17 << 20 };

static struct cal_store *writer, *reader;
static const struct cal_key key = {CAL_KIND_GRAPH, {"r", 1}, 0};

static void open_both(void)
{
    const char *path = disk.platters[0].path;
    assert_int_equal(cal_store_open(path, 1000, CAL_WRITES, &writer, NULL), 0);
    assert_int_equal(cal_store_open(path, 1000, CAL_READS, &reader, NULL), 0);
}

static void close_both(void)
{
    cal_store_close(reader);
    cal_store_close(writer);
}

static int begin_and_put(size_t size, char fill)
{
    struct cal_buffer value = {0};
    memset(cal_buffer_extend(&value, size), fill, size);
    int rc = cal_store_begin(writer, NULL);
    if (!rc)
        rc = cal_store_put(writer, key, &value, NULL);
    cal_buffer_fini(&value);
    return rc;
}

static bool commit(size_t size, char fill)
{
    bool committed = !begin_and_put(size, fill) && !cal_store_commit(writer, NULL);
    if (!committed)
        cal_store_rollback(writer);
    return committed;
}

/* The store's checksum vouches for the other bytes. */
static void assert_holds(size_t size, char fill)
{
    struct cal_buffer value = {0};
    assert_int_equal(cal_store_get(reader, key, &value, NULL), 0);
    assert_int_equal(value.size, size);
    assert_int_equal(value.bytes[0], fill);
    cal_buffer_fini(&value);
}

static void assert_lasts(size_t size, char fill)
{
    assert_holds(size, fill);
    disk_arm(1, SQLITE_IOERR_WRITE, true);
    close_both();
    disk_arm(0, 0, false);
    disk_cut_power(0);
    open_both();
    assert_holds(size, fill);
    close_both();
    disk_wipe();
}

TEST(a_commit_follows_a_rollback_that_had_spilled)
{
    open_both();
    assert_true(commit(SMALL, 'a'));
    assert_int_equal(begin_and_put(SPILLING, 'b'), 0);
    assert_true(disk.platters[1].changes.size > 0);
    cal_store_rollback(writer);
    assert_holds(SMALL, 'a');
    assert_true(commit(SEVERAL_WRITES, 'c'));
    assert_lasts(SEVERAL_WRITES, 'c');
}

TEST(the_log_starts_over_after_a_checkpoint)
{
    open_both();
    assert_true(commit(SPILLING, 'a'));
    assert_true(disk.platters[0].synced.size > SPILLING);
    assert_holds(SPILLING, 'a');
    assert_true(commit(SMALL, 'b'));
    assert_lasts(SMALL, 'b');
}

TEST(any_failed_write_of_a_large_commit_fails_it)
{
    int n = 0;
    for (bool failed = true; failed; n++) {
        open_both();
        assert_true(commit(SMALL, 'a'));
        disk_arm(n + 1, SQLITE_FULL, false);
        failed = !commit(SEVERAL_WRITES, 'b');
        assert_int_equal(failed, disk.has_failed);
        disk_arm(0, 0, false);
        assert_holds(failed ? SMALL : SEVERAL_WRITES, failed ? 'a' : 'b');
        assert_true(commit(SEVERAL_WRITES, 'c'));
        assert_lasts(SEVERAL_WRITES, 'c');
    }
    assert_in_range(n, 5, 8); /* a few joined writes, where SQLite makes 250 */
}

TEST(a_padded_commit_is_whole_for_readers)
{
    disk.tears_sectors = true;
    open_both();
    for (const char *fill = "abcdefgh"; *fill; fill++) {
        assert_true(commit(SMALL, *fill));
        assert_holds(SMALL, *fill);
    }
    assert_lasts(SMALL, 'h');
    disk.tears_sectors = false;
}

int main(void)
{
    char folder[] = "/tmp/calibrant-walfile-XXXXXX", path[64];
    if (!mkdtemp(folder))
        return 1;
    snprintf(path, sizeof path, "%s/db", folder);
    disk_install(path);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_follows_a_rollback_that_had_spilled),
        cmocka_unit_test(the_log_starts_over_after_a_checkpoint),
        cmocka_unit_test(any_failed_write_of_a_large_commit_fails_it),
        cmocka_unit_test(a_padded_commit_is_whole_for_readers),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    disk_wipe();
    rmdir(folder);
    return n_failed;
}
