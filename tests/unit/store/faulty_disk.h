/* faulty_disk.h: a SQLite VFS that fails a chosen write, and knows what a power cut would leave.
 * Real files play the system's cache. Beside each it keeps the bytes as of the last sync, and the
 * changes since. */
#ifndef CAL_TESTS_FAULTY_DISK_H
#define CAL_TESTS_FAULTY_DISK_H

#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "solver/base/array.h"
#include "solver/base/buffer.h"
#include "tests/unit/check.h"

enum { SECTOR_BYTES = 512, TRUNCATION = -1 };

struct change {
    int64_t offset, size; /* the bytes follow, unless the size is TRUNCATION */
};

struct platter {
    char path[256];
    bool exists;
    struct cal_buffer synced, changes;
};

static struct {
    sqlite3_vfs vfs, *real;
    struct platter platters[3];
    int countdown; /* the write, truncation or sync that fails, from 1; 0 for none */
    int status;    /* with which it does */
    bool stays_down, is_down, has_failed, ignores_syncs;
    bool tears_sectors; /* it tells SQLite that a write may damage the rest of its sector */
    bool is_busy;       /* with its own bookkeeping, whose allocations must not fail */
} disk;

struct attachment {
    sqlite3_io_methods methods; /* first, so that a file's methods lead here */
    const sqlite3_io_methods *real;
    struct platter *platter;
};

static const struct attachment *attachment_of(sqlite3_file *file)
{
    return (const struct attachment *)file->pMethods;
}

static bool fails_now(void)
{
    bool fails = disk.is_down || (disk.countdown > 0 && --disk.countdown == 0);
    disk.is_down = fails && disk.stays_down;
    disk.has_failed |= fails;
    return fails;
}

static void resize(struct cal_buffer *bytes, size_t size)
{
    size_t more = size > bytes->size ? size - bytes->size : 0;
    if (more)
        memset(cal_buffer_extend(bytes, more), 0, more);
    bytes->size = size;
}

/* Each sector of each change reaches the platter with the given chance. */
static void settle(struct platter *platter, int percent)
{
    disk.is_busy = true;
    for (size_t at = 0; at < platter->changes.size;) {
        struct change change;
        memcpy(&change, platter->changes.bytes + at, sizeof change);
        at += sizeof change;
        if (change.size == TRUNCATION && rand() % 100 < percent)
            resize(&platter->synced, (size_t)change.offset);
        for (int64_t n; change.size > 0; change.size -= n, change.offset += n, at += (size_t)n) {
            n = CAL_MIN(change.size, SECTOR_BYTES - change.offset % SECTOR_BYTES);
            if (percent < 100 && rand() % 100 >= percent)
                continue;
            resize(&platter->synced, CAL_MAX(platter->synced.size, (size_t)(change.offset + n)));
            memcpy(platter->synced.bytes + change.offset, platter->changes.bytes + at, (size_t)n);
        }
    }
    platter->changes.size = 0;
    disk.is_busy = false;
}

static void note(sqlite3_file *file, struct change change, const void *bytes)
{
    disk.is_busy = true;
    struct cal_buffer *changes = &attachment_of(file)->platter->changes;
    cal_buffer_append(changes, &change, sizeof change);
    if (bytes)
        cal_buffer_append(changes, bytes, (size_t)change.size);
    disk.is_busy = false;
}

static int disk_write(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    if (fails_now())
        return disk.status;
    note(file, (struct change){offset, size}, bytes);
    return attachment_of(file)->real->xWrite(file, bytes, size, offset);
}

static int disk_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    if (fails_now())
        return disk.status;
    note(file, (struct change){size, TRUNCATION}, NULL);
    return attachment_of(file)->real->xTruncate(file, size);
}

static int disk_sync(sqlite3_file *file, int flags)
{
    (void)flags;
    if (fails_now())
        return disk.status;
    if (!disk.ignores_syncs)
        settle(attachment_of(file)->platter, 100);
    return SQLITE_OK;
}

static int disk_characteristics(sqlite3_file *file)
{
    return disk.tears_sectors ? 0 : attachment_of(file)->real->xDeviceCharacteristics(file);
}

static struct platter *platter_of(const char *path)
{
    for (size_t i = 0; path && i < CAL_COUNT(disk.platters); i++)
        if (strcmp(path, disk.platters[i].path) == 0)
            return &disk.platters[i];
    return NULL;
}

static int disk_open(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *out)
{
    (void)vfs;
    int status = disk.real->xOpen(disk.real, path, file, flags, out);
    struct platter *platter = platter_of(path);
    if (status != SQLITE_OK || !platter)
        return status;
    struct attachment *attachment = (struct attachment *)((char *)file + disk.real->szOsFile);
    *attachment = (struct attachment){*file->pMethods, file->pMethods, platter};
    attachment->methods.xWrite = disk_write;
    attachment->methods.xTruncate = disk_truncate;
    attachment->methods.xSync = disk_sync;
    attachment->methods.xDeviceCharacteristics = disk_characteristics;
    file->pMethods = &attachment->methods;
    platter->exists = true;
    return SQLITE_OK;
}

static void wipe(struct platter *platter)
{
    platter->exists = false;
    cal_buffer_fini(&platter->synced);
    cal_buffer_fini(&platter->changes);
    unlink(platter->path);
}

static int disk_delete(sqlite3_vfs *vfs, const char *path, int sync)
{
    (void)vfs, (void)sync;
    if (disk.is_down)
        return SQLITE_IOERR_DELETE;
    if (platter_of(path))
        wipe(platter_of(path));
    return SQLITE_OK;
}

static void remove_shared_memory(void)
{
    char path[sizeof disk.platters[0].path + 4];
    snprintf(path, sizeof path, "%s-shm", disk.platters[0].path);
    unlink(path);
}

/* Call these while no store is open. */
static void disk_install(const char *path)
{
    static const char *const suffixes[] = {"", "-wal", "-journal"};
    for (size_t i = 0; i < CAL_COUNT(suffixes); i++)
        snprintf(disk.platters[i].path, sizeof disk.platters[i].path, "%s%s", path, suffixes[i]);
    disk.real = sqlite3_vfs_find(NULL);
    disk.vfs = *disk.real;
    disk.vfs.zName = "faulty";
    disk.vfs.szOsFile += (int)sizeof(struct attachment);
    disk.vfs.xOpen = disk_open;
    disk.vfs.xDelete = disk_delete;
    sqlite3_vfs_register(&disk.vfs, 1);
}

static void disk_arm(int countdown, int status, bool stays_down)
{
    disk.countdown = countdown;
    disk.status = status;
    disk.stays_down = stays_down;
    disk.is_down = disk.has_failed = false;
}

static void disk_wipe(void)
{
    for (size_t i = 0; i < CAL_COUNT(disk.platters); i++)
        wipe(&disk.platters[i]);
    remove_shared_memory();
    disk_arm(0, 0, false);
}

static void disk_cut_power(int percent_kept)
{
    for (struct platter *p = disk.platters; p < disk.platters + CAL_COUNT(disk.platters); p++) {
        if (!p->exists)
            continue;
        settle(p, percent_kept);
        FILE *file = fopen(p->path, "wb");
        assert_non_null(file);
        assert_true(!p->synced.size || fwrite(p->synced.bytes, p->synced.size, 1, file) == 1);
        assert_int_equal(fclose(file), 0);
    }
    remove_shared_memory();
}

#endif
