/* A database on NFS is refused at once, in words that name the cause and the setting. */
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "server/store/store.h"
#include "tests/unit/check.h"

static long disk_type;

/* Stands in for the C library's, since a test cannot mount a file system. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those are reserved. */
int fstatfs(int fd, struct statfs *disk)
{
    (void)fd;
    *disk = (struct statfs){.f_type = disk_type};
    return 0;
}

TEST(only_a_local_disk_will_do)
{
    char folder[] = "/tmp/calibrant-test-XXXXXX", path[sizeof folder + 8];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/c.db", folder);
    struct cal_store *store = NULL;
    struct cal_error err;

    disk_type = NFS_SUPER_MAGIC;
    assert_int_equal(cal_store_open(path, 1000, CAL_WRITES, &store, &err), CAL_EINVALID);
    assert_contains(err.message, "it is on NFS");
    assert_contains(err.message, "set CALIBRANT_DB or --db to a file on a local disk");

    disk_type = EXT4_SUPER_MAGIC;
    assert_int_equal(cal_store_open(path, 1000, CAL_WRITES, &store, &err), 0);
    cal_store_close(store);
    assert_int_equal(unlink(path) | rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_local_disk_will_do)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
