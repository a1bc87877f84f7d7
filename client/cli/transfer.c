/* The subcommands that move a file from or to the daemon: backup, export and import. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "proto/pack.h"
#include "proto/read.h"

enum { CHUNK_BYTES = 4 << 20 };

static int fail_file(const char *path, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno));
}

static struct cal_record start_params(struct cal_buffer *params, const char *run, int64_t offset)
{
    params->size = 0;
    struct cal_record record = cal_record_open(params);
    if (run)
        cal_pack_string(cal_record_key(&record, "run"), run);
    cal_pack_int(cal_record_key(&record, "offset"), offset);
    return record;
}

struct download {
    const char *method, *run, *path;
    FILE *file;
    int64_t offset, size;
};

static int take_chunk(struct download *download, const msgpack_object *answer,
                      struct cal_error *err)
{
    const msgpack_object *size = cal_map_find(answer, "size"), *data = cal_map_find(answer, "data");
    if (!size || cal_read_natural(size, &download->size, NULL) || !data ||
        data->type != MSGPACK_OBJECT_BIN || data->via.bin.size == 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon's answer is no part of a file");
    download->offset += data->via.bin.size;
    if (fwrite(data->via.bin.ptr, data->via.bin.size, 1, download->file) != 1)
        return fail_file(download->path, err);
    return 0;
}

static int fetch(const struct cal_args *args, struct download *download, struct cal_error *err)
{
    struct cal_client *client = NULL;
    struct cal_buffer params = {0};
    int rc = cal_daemon_open(args, &client, err);
    while (!rc && (download->offset == 0 || download->offset < download->size)) {
        struct cal_answer answer;
        start_params(&params, download->run, download->offset);
        if (!(rc = cal_call(client, download->method, &params, &answer, err)))
            rc = take_chunk(download, answer.value, err);
        cal_answer_fini(&answer);
    }
    cal_buffer_fini(&params);
    cal_client_close(client);
    return !rc && fflush(download->file) ? fail_file(download->path, err) : rc;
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

/* A daemon whose file is replaced would go on writing to one that has no name. */
static int check_unused(const char *path, struct cal_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool in_use = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (fd >= 0)
        close(fd);
    return in_use ? CAL_FAIL(err, CAL_EINVALID, "%s is in use by a daemon; name another file", path)
                  : 0;
}

/* The file is private, and gets its name only once it is whole and synced. */
static int fetch_and_replace(const struct cal_args *args, struct download *download,
                             struct cal_error *err)
{
    const char *path = download->path;
    struct cal_buffer partial = {0};
    cal_buffer_printf(&partial, "%s.partial-XXXXXX", path);
    int rc = cal_buffer_string(&partial) ? check_unused(path, err) : CAL_FAIL_NOMEM(err);
    int fd = rc ? -1 : mkostemp(partial.bytes, O_CLOEXEC);
    if (!rc && (fd < 0 || !(download->file = fdopen(fd, "wb"))))
        rc = fail_file(path, err);
    if (!rc && !(rc = fetch(args, download, err)) &&
        (fsync(fd) || rename(partial.bytes, path) || !sync_folder_of(partial.bytes)))
        rc = fail_file(path, err);
    if (rc && fd >= 0)
        unlink(partial.bytes);
    if (download->file)
        fclose(download->file);
    cal_buffer_fini(&partial);
    return rc;
}

static int save(const struct cal_args *args, struct download download, struct cal_error *err)
{
    struct stat status;
    if (strcmp(download.path, "-") == 0) {
        download.file = stdout;
        return isatty(STDOUT_FILENO)
                   ? CAL_FAIL(err, CAL_EUSAGE, "the output is binary; name a file, or redirect it")
                   : fetch(args, &download, err);
    }
    if (stat(download.path, &status) != 0 || S_ISREG(status.st_mode))
        return fetch_and_replace(args, &download, err);
    /* A pipe or a device is written to, not replaced. */
    if (!(download.file = fopen(download.path, "wb")))
        return fail_file(download.path, err);
    int rc = fetch(args, &download, err);
    fclose(download.file);
    return rc;
}

int cal_command_backup(const struct cal_args *args, struct cal_error *err)
{
    return save(args, (struct download){.method = "backup", .path = args->operands[0]}, err);
}

int cal_command_export(const struct cal_args *args, struct cal_error *err)
{
    struct download download = {
        .method = "export", .run = args->operands[0], .path = args->operands[1]};
    return save(args, download, err);
}

static int upload(struct cal_client *client, const char *run, const char *path, FILE *file,
                  struct cal_error *err)
{
    struct cal_buffer params = {0};
    char *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : CAL_FAIL_NOMEM(err);
    for (int64_t offset = 0; !rc && !feof(file); offset += CHUNK_BYTES) {
        size_t size = fread(chunk, 1, CHUNK_BYTES, file);
        struct cal_record record = start_params(&params, run, offset);
        cal_pack_bool(cal_record_key(&record, "more"), !feof(file));
        cal_pack_bin(cal_record_key(&record, "data"), size);
        cal_buffer_append(&params, chunk, size);
        struct cal_answer answer = {0};
        rc =
            ferror(file) ? fail_file(path, err) : cal_call(client, "import", &params, &answer, err);
        cal_answer_fini(&answer);
    }
    free(chunk);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_import(const struct cal_args *args, struct cal_error *err)
{
    const char *path = args->operands[1];
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return fail_file(path, err);
    struct cal_client *client = NULL;
    int rc = cal_daemon_open(args, &client, err);
    if (!rc)
        rc = upload(client, args->operands[0], path, file, err);
    cal_client_close(client);
    if (file != stdin)
        fclose(file);
    return rc;
}
