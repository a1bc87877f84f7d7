#include "client/cli/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/json.h"

enum { CHUNK_BYTES = 1 << 20 };

int cal_file_read(const char *path, struct cal_buffer *out, struct cal_error *err)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno));
    for (char *room; !feof(file) && !ferror(file) && (room = cal_buffer_extend(out, CHUNK_BYTES));)
        out->size -= CHUNK_BYTES - fread(room, 1, CHUNK_BYTES, file);
    int rc = ferror(file) ? CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno))
                          : cal_buffer_check(out, err);
    if (file != stdin)
        fclose(file);
    return rc;
}

int cal_file_read_json(const char *path, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_buffer json = {0};
    int rc = cal_file_read(path, &json, err);
    if (!rc && (rc = cal_json_read(cal_buffer_text(&json), out, err)))
        cal_error_prefix(err, "%s", path);
    cal_buffer_fini(&json);
    return rc;
}

/* Closes the file. Gives false, with errno set, if any part fails. */
static bool fill(FILE *file, struct cal_text bytes)
{
    if (!file)
        return false;
    bool written = fwrite(bytes.bytes, 1, bytes.size, file) == bytes.size;
    return (file == stdout ? fflush(file) : fclose(file)) == 0 && written;
}

/* `old` is the regular file that stands at `path`, or NULL. */
static bool replace(const char *path, const struct stat *old, struct cal_text bytes)
{
    char target[PATH_MAX], temporary[PATH_MAX + sizeof ".XXXXXX"];
    if (old && (access(path, W_OK) || !realpath(path, target)))
        return false;
    path = old ? target : path;
    (void)snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int fd = mkstemp(temporary);
    if (fd < 0)
        return false;
    mode_t mask = umask(0);
    umask(mask);
    (void)fchmod(fd, old ? old->st_mode & 0777 : 0666 & ~mask);
    if (fill(fdopen(fd, "wb"), bytes) && rename(temporary, path) == 0)
        return true;
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

int cal_file_write(const char *path, struct cal_text bytes, struct cal_error *err)
{
    struct stat old;
    bool written = strcmp(path, "-") == 0  ? fill(stdout, bytes)
                   : stat(path, &old) != 0 ? replace(path, NULL, bytes)
                   : S_ISREG(old.st_mode)  ? replace(path, &old, bytes)
                                           : fill(fopen(path, "wb"), bytes);
    return written ? 0 : CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno));
}
