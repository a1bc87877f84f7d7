#include "server/store/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "solver/base/array.h"

#define SCRATCH_MARK "-scratch-"

/* What is held back of a disk has to take the log, and a commit or two. The least part of that is
 * kept from other programs too, and has to take a deletion. */
enum { HELD_BACK_BYTES = 256 << 20, SET_ASIDE_BYTES = 4 << 20 };

static bool find(const char *path, const char *suffix, char name[PATH_MAX], struct stat *status)
{
    return snprintf(name, PATH_MAX, "%s%s", path, suffix) < PATH_MAX && stat(name, status) == 0;
}

int64_t cal_files_size(const char *path, const char *suffix)
{
    char name[PATH_MAX];
    struct stat status;
    return find(path, suffix, name, &status) ? status.st_size : 0;
}

struct cal_files_identity cal_files_identify(const char *path)
{
    struct cal_files_identity identity = {0};
    for (int i = 0; i < 2; i++) {
        char name[PATH_MAX];
        struct stat status;
        if (find(path, i ? "-wal" : "", name, &status)) {
            identity.device[i] = status.st_dev;
            identity.inode[i] = status.st_ino;
        }
    }
    return identity;
}

/* There our lock and SQLite's block each other, and its log needs memory that hosts cannot share.
 */
static int check_disk(int fd, struct cal_error *err)
{
    struct statfs disk;
    uint32_t type = fstatfs(fd, &disk) == 0 ? (uint32_t)disk.f_type : 0;
    if (type != NFS_SUPER_MAGIC && type != CIFS_SUPER_MAGIC && type != SMB2_SUPER_MAGIC)
        return 0;
    return CAL_FAIL(err, CAL_EINVALID,
                    "it is on %s, a network file system, where SQLite is not safe; set "
                    "CALIBRANT_DB or --db to a file on a local disk",
                    type == NFS_SUPER_MAGIC ? "NFS" : "SMB");
}

/* SQLite would replay any log that it finds: onto a restored backup too, which ruins that. A file
 * that has a log of its own says so in its header, and a backup does not. */
static bool has_foreign_log(const char *path, int fd)
{
    enum { MODE_AT = 18, WAL_MODE = 2 };
    char mode = 0;
    return cal_files_size(path, "-wal") > 0 &&
           (fd < 0 || pread(fd, &mode, 1, MODE_AT) != 1 || mode != WAL_MODE);
}

int cal_files_claim(const char *path, int *fd, struct cal_error *err)
{
    int create = cal_files_size(path, "-wal") > 0 ? 0 : O_CREAT;
    *fd = open(path, O_RDWR | O_CLOEXEC | create, S_IRUSR | S_IWUSR);
    if (*fd < 0 && (create || errno != ENOENT))
        return CAL_FAIL(err, CAL_EIO, "%s", strerror(errno));
    int rc = *fd >= 0 ? check_disk(*fd, err) : 0;
    if (rc)
        return rc;
    if (*fd >= 0 && flock(*fd, LOCK_EX | LOCK_NB) != 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s",
                        errno == EWOULDBLOCK ? "another daemon is using it" : strerror(errno));
    if (has_foreign_log(path, *fd))
        return CAL_FAIL(err, CAL_EIO,
                        "the log \"%s-wal\" is not this file's; to start from a backup or afresh, "
                        "move the log away first",
                        path);
    return 0;
}

static void remove_scratch(const char *path)
{
    const char *base = strrchr(path, '/') + 1;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(base - path), path);
    DIR *folder = opendir(name);
    if (!folder)
        return;
    size_t size = (size_t)snprintf(name, sizeof name, "%s" SCRATCH_MARK, base);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *found = entry->d_name;
        if (strncmp(found, name, size) == 0 && strlen(found) >= size + 6 &&
            (!found[size + 6] || strcmp(found + size + 6, "-journal") == 0))
            unlinkat(dirfd(folder), found, 0);
    }
    closedir(folder);
}

int cal_files_adopt(const char *path, struct cal_error *err)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    for (size_t i = 0; i < CAL_COUNT(suffixes); i++) {
        char name[PATH_MAX];
        struct stat status;
        if (find(path, suffixes[i], name, &status) && (status.st_mode & (S_IRWXG | S_IRWXO)) &&
            chmod(name, S_IRUSR | S_IWUSR) != 0)
            return CAL_FAIL(err, CAL_EIO,
                            "others may use \"%s\", and it cannot be made private: %s; give it to "
                            "the daemon's user",
                            name, strerror(errno));
    }
    remove_scratch(path);
    return 0;
}

static int64_t room_of(int status, const struct statvfs *disk)
{
    if (status != 0 || disk->f_blocks == 0)
        return INT64_MAX / 2;
    int64_t size = (int64_t)(disk->f_blocks * disk->f_frsize);
    return (int64_t)(disk->f_bavail * disk->f_frsize) - CAL_MIN(size / 4, HELD_BACK_BYTES);
}

int64_t cal_files_room(int fd)
{
    struct statvfs disk;
    return room_of(fstatvfs(fd, &disk), &disk);
}

/* SQLite locks the other files and not this one, so closing it drops no lock. */
void cal_files_hold_back(const char *path)
{
    char name[PATH_MAX];
    struct stat status;
    int fd = find(path, "-wal", name, &status) ? open(name, O_WRONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    (void)fallocate(fd, FALLOC_FL_KEEP_SIZE, status.st_size, SET_ASIDE_BYTES);
    close(fd);
}

static bool is_better_elsewhere(const char *path, const char *folder, int64_t size)
{
    struct statvfs own, other;
    int64_t room = room_of(statvfs(path, &own), &own);
    return room / 2 <= size && statvfs(folder, &other) == 0 && room_of(0, &other) > room;
}

int cal_files_make_scratch(const char *path, int64_t size, struct cal_buffer *name, int *fd,
                           struct cal_error *err)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    if (path && !is_better_elsewhere(path, folder, size))
        cal_buffer_puts(name, path);
    else
        cal_buffer_printf(name, "%s/calibrant", folder);
    cal_buffer_puts(name, SCRATCH_MARK "XXXXXX");
    if (!cal_buffer_string(name))
        return CAL_FAIL_NOMEM(err);
    if ((*fd = mkostemp(name->bytes, O_CLOEXEC)) < 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot make the scratch file \"%s\": %s",
                        name->bytes, strerror(errno));
    return 0;
}

int cal_scratch_put(int fd, int64_t offset, const void *bytes, size_t size, struct cal_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pwrite(fd, (const char *)bytes + done, size - done, offset + (int64_t)done);
        if (n < 0 && errno != EINTR)
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot write the daemon's scratch file: %s",
                            strerror(errno));
        done += (size_t)CAL_MAX(n, 0);
    }
    return 0;
}

int cal_scratch_get(int fd, int64_t offset, void *bytes, size_t size, struct cal_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pread(fd, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (n == 0)
            return CAL_FAIL(err, CAL_EINVALID, "it is cut short");
        if (n < 0 && errno != EINTR)
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot read the daemon's scratch file: %s",
                            strerror(errno));
        done += (size_t)CAL_MAX(n, 0);
    }
    return 0;
}
