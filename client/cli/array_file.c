#include "client/cli/array_file.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/cli/file.h"

#define CHANGED "the array's file changed while it was read"

static void end_at_lost_page(int number)
{
    static const char message[] = "calibrant: " CHANGED ", or its disk failed\n";
    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* Leaves what cannot be mapped to be read, which also tells why it cannot be opened. A pipe must
 * be opened only once, so the path is asked first. */
static void map(const char *path, struct cal_array_file *file)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    size_t size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    if (mapping == MAP_FAILED) {
        close(fd);
        return;
    }
    (void)signal(SIGBUS, end_at_lost_page);
    file->mapping = mapping;
    file->fd = fd;
    file->status = status;
}

/* A file that is cut within a page, or written anew, raises no signal: it gives other values. */
static bool has_changed(const struct cal_array_file *file)
{
    struct stat now;
    return fstat(file->fd, &now) != 0 || now.st_size != file->status.st_size ||
           now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec;
}

int cal_array_file_open(const char *path, enum cal_npy_numbers numbers, struct cal_array_file *out,
                        struct cal_error *err)
{
    *out = (struct cal_array_file){0};
    map(path, out);
    int rc = out->mapping ? 0 : cal_file_read(path, &out->bytes, err);
    if (rc)
        return rc;
    struct cal_text bytes = out->mapping
                                ? (struct cal_text){out->mapping, (size_t)out->status.st_size}
                                : cal_buffer_text(&out->bytes);
    rc = cal_npy_read(bytes, numbers, &out->array, err);
    return rc ? CAL_FAIL_AT(err, rc, "%s", path) : 0;
}

int cal_array_file_close(struct cal_array_file *file, int rc, struct cal_error *err)
{
    cal_npy_fini(&file->array);
    if (file->mapping) {
        if (!rc && has_changed(file))
            rc = CAL_FAIL(err, CAL_EIO, CHANGED);
        munmap(file->mapping, (size_t)file->status.st_size);
        close(file->fd);
    }
    cal_buffer_fini(&file->bytes);
    return rc;
}
