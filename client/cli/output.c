#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/args.h"
#include "client/cli/file.h"
#include "solver/base/array.h"

enum { MAX_LINKS = 40 };

static char partial[PATH_MAX]; /* global, for the signal handler */

static void discard_and_end(int number)
{
    unlink(partial);
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static void discard_on_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    for (size_t i = 0; i < CAL_COUNT(numbers); i++) {
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            (void)signal(numbers[i], discard_and_end);
    }
}

/* Replaces the last part of `path`, or all of it if `name` is absolute. */
static bool set_name(char path[PATH_MAX], const char *name)
{
    const char *slash = *name == '/' ? NULL : strrchr(path, '/');
    size_t kept = slash ? (size_t)(slash + 1 - path) : 0, size = strlen(name) + 1;
    if (kept + size > PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(path + kept, name, size);
    return true;
}

/* Unlike realpath, this follows a link to a file that does not exist yet. */
static bool follow_links(const char *path, char target[PATH_MAX])
{
    char link[PATH_MAX];
    for (int i = 0; i <= MAX_LINKS && set_name(target, path); i++) {
        ssize_t size = readlink(target, link, sizeof link - 1);
        if (size < 0)
            return true;
        link[size] = '\0';
        path = link;
    }
    return false;
}

static mode_t mode_of(enum cal_output_kind kind, const struct stat *old)
{
    mode_t mask = umask(0);
    umask(mask);
    return kind == CAL_OUTPUT_ARCHIVE ? 0600 : old ? old->st_mode & 0777 : 0666 & ~mask;
}

/* `old` is the regular file that stands at the path, or NULL. */
static FILE *open_partial(struct cal_output *output, enum cal_output_kind kind,
                          const struct stat *old)
{
    if ((old && access(output->path, W_OK)) || !follow_links(output->path, output->target))
        return NULL;
    memcpy(partial, output->target, sizeof partial);
    int fd = set_name(partial, "calibrant.partial-XXXXXX") ? mkostemp(partial, O_CLOEXEC) : -1;
    if (fd < 0)
        return NULL;
    discard_on_signals();
    (void)fchmod(fd, mode_of(kind, old));
    output->syncs = old || kind == CAL_OUTPUT_ARCHIVE;
    FILE *file = fdopen(fd, "wb");
    if (!file) {
        unlink(partial);
        close(fd);
    }
    return file;
}

/* A daemon whose file is replaced would go on writing to one that has no name. */
static bool is_in_use(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool in_use = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (fd >= 0)
        close(fd);
    return in_use;
}

/* /dev/stdout counts too, since the shell may have opened its file to append. */
static bool is_stdout(const char *path)
{
    struct stat file, out;
    return strcmp(path, "-") == 0 || (stat(path, &file) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
                                      out.st_dev == file.st_dev && out.st_ino == file.st_ino);
}

int cal_output_open(const char *path, enum cal_output_kind kind, struct cal_output *out,
                    struct cal_error *err)
{
    *out = (struct cal_output){.path = path};
    struct stat old;
    if (is_stdout(path))
        out->file = stdout;
    else if (stat(path, &old) != 0)
        out->file = errno == ENOENT && *path ? open_partial(out, kind, NULL) : NULL;
    else if (!S_ISREG(old.st_mode) || old.st_nlink == 0) /* a pipe, a device, a file by its fd */
        out->file = fopen(path, "wb");
    else if (is_in_use(path))
        return CAL_FAIL(err, CAL_EINVALID, "%s is in use by a daemon; name another file", path);
    else
        out->file = open_partial(out, kind, &old);
    if (!out->file)
        return cal_file_fail(path, err);
    return isatty(fileno(out->file))
               ? CAL_FAIL(err, CAL_EUSAGE, "the output is binary; name a file, or redirect it")
               : 0;
}

int cal_output_write(struct cal_output *output, struct cal_text bytes, struct cal_error *err)
{
    return fwrite(bytes.bytes, 1, bytes.size, output->file) == bytes.size
               ? 0
               : cal_file_fail(output->path, err);
}

static bool sync_folder_of(char *path)
{
    int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES;
    bool synced = fsync(fd) == 0 || errno == EINVAL;
    close(fd);
    return synced;
}

int cal_output_close(struct cal_output *output, int rc, struct cal_error *err)
{
    FILE *file = output->file;
    if (!file)
        return rc;
    if (!rc && (fflush(file) || (output->syncs && fsync(fileno(file)))))
        rc = cal_file_fail(output->path, err);
    if (file != stdout && fclose(file) && !rc)
        rc = cal_file_fail(output->path, err);
    if (!*output->target)
        return rc;
    if (!rc &&
        (rename(partial, output->target) || (output->syncs && !sync_folder_of(output->target))))
        rc = cal_file_fail(output->path, err);
    if (rc)
        unlink(partial);
    return rc;
}
