#include "server/store/walfile.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { WAITING_BYTES = 0x1FFFF }; /* the most that SQLite's own VFS writes at once */

struct walfile {
    sqlite3_file base;
    sqlite3_file *real; /* lies after this */
    char *waiting;
    sqlite3_int64 offset;
    int size;
};

static sqlite3_vfs vfs, *real_vfs;

#define REAL(file, method, ...) \
    ((struct walfile *)(file))  \
        ->real->pMethods->method(((struct walfile *)(file))->real, __VA_ARGS__)

/* A failure shows in the call that caused this one, and so fails the transaction. */
static int write_waiting(sqlite3_file *file)
{
    struct walfile *self = (struct walfile *)file;
    int size = self->size;
    self->size = 0;
    return size ? REAL(file, xWrite, self->waiting, size, self->offset) : SQLITE_OK;
}

static int write_bytes(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    struct walfile *self = (struct walfile *)file;
    bool joins = offset == self->offset + self->size && size <= WAITING_BYTES - self->size;
    int status = joins ? SQLITE_OK : write_waiting(file);
    if (status || size > WAITING_BYTES)
        return status ? status : REAL(file, xWrite, bytes, size, offset);
    memcpy(self->waiting + self->size, bytes, (size_t)size);
    self->offset = offset - self->size;
    self->size += size;
    return SQLITE_OK;
}

static int read_bytes(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset)
{
    int status = write_waiting(file);
    return status ? status : REAL(file, xRead, bytes, size, offset);
}

static int truncate_to(sqlite3_file *file, sqlite3_int64 size)
{
    int status = write_waiting(file);
    return status ? status : REAL(file, xTruncate, size);
}

static int sync_file(sqlite3_file *file, int flags)
{
    int status = write_waiting(file);
    return status ? status : REAL(file, xSync, flags);
}

static int find_size(sqlite3_file *file, sqlite3_int64 *size)
{
    int status = write_waiting(file);
    return status ? status : REAL(file, xFileSize, size);
}

static int control(sqlite3_file *file, int operation, void *argument)
{
    return REAL(file, xFileControl, operation, argument);
}

static int sector_size(sqlite3_file *file)
{
    sqlite3_file *real = ((struct walfile *)file)->real;
    return real->pMethods->xSectorSize(real);
}

static int characteristics(sqlite3_file *file)
{
    sqlite3_file *real = ((struct walfile *)file)->real;
    return real->pMethods->xDeviceCharacteristics(real);
}

/* What still waits belongs to a transaction that was rolled back. */
static int close_file(sqlite3_file *file)
{
    struct walfile *self = (struct walfile *)file;
    free(self->waiting);
    return self->real->pMethods ? self->real->pMethods->xClose(self->real) : SQLITE_OK;
}

/* SQLite then fills a commit's last sector with a page, which it finishes only after the sync. */
static bool pads_commits(sqlite3_file *database)
{
    int traits = database->pMethods->xDeviceCharacteristics(database);
    return !(traits & SQLITE_IOCAP_POWERSAFE_OVERWRITE);
}

static int open_file(sqlite3_vfs *unused, const char *path, sqlite3_file *file, int flags, int *out)
{
    /* SQLite takes its locks on the database, and none on the log. */
    static const sqlite3_io_methods methods = {.iVersion = 1,
                                               .xClose = close_file,
                                               .xRead = read_bytes,
                                               .xWrite = write_bytes,
                                               .xTruncate = truncate_to,
                                               .xSync = sync_file,
                                               .xFileSize = find_size,
                                               .xFileControl = control,
                                               .xSectorSize = sector_size,
                                               .xDeviceCharacteristics = characteristics};
    (void)unused;
    if (!(flags & SQLITE_OPEN_WAL) || pads_commits(sqlite3_database_file_object(path)))
        return real_vfs->xOpen(real_vfs, path, file, flags, out);
    struct walfile *self = (struct walfile *)file;
    *self = (struct walfile){{&methods}, (sqlite3_file *)(self + 1), malloc(WAITING_BYTES), 0, 0};
    self->real->pMethods = NULL;
    return self->waiting ? real_vfs->xOpen(real_vfs, path, self->real, flags, out) : SQLITE_NOMEM;
}

static void install(void)
{
    if (!(real_vfs = sqlite3_vfs_find(NULL)))
        return;
    vfs = *real_vfs;
    vfs.zName = "calibrant";
    vfs.szOsFile += (int)sizeof(struct walfile);
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, 0);
}

const char *cal_walfile_vfs(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    return vfs.zName;
}
