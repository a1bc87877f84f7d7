/* The subcommands that move a file from or to the daemon: backup, export and import. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/file.h"
#include "client/cli/output.h"
#include "proto/pack.h"
#include "proto/read.h"

enum { CHUNK_BYTES = 4 << 20 };

/* A backup is of no run, and its only operand is the file. */
static struct cal_record start_params(const struct cal_args *args, struct cal_buffer *params,
                                      int64_t offset)
{
    params->size = 0;
    struct cal_record record =
        args->n_operands > 1 ? cal_daemon_params(args, params) : cal_record_open(params);
    cal_pack_int(cal_record_key(&record, "offset"), offset);
    return record;
}

struct download {
    const char *method, *path;
    struct cal_output output;
    int64_t offset, size;
};

static int take_chunk(struct download *download, const msgpack_object *answer,
                      struct cal_error *err)
{
    const msgpack_object *size = cal_map_find(answer, "size"), *data = cal_map_find(answer, "data");
    struct cal_text bytes = {0};
    if (!size || cal_read_natural(size, &download->size, NULL) || !data ||
        cal_read_bytes(data, &bytes, NULL) || bytes.size == 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon's answer is no part of a file");
    download->offset += (int64_t)bytes.size;
    return cal_output_write(&download->output, bytes, err);
}

static int fetch(const struct cal_args *args, struct download *download, struct cal_error *err)
{
    struct cal_client *client = NULL;
    struct cal_buffer params = {0};
    int rc = cal_daemon_open(args, &client, err);
    while (!rc && (download->offset == 0 || download->offset < download->size)) {
        struct cal_answer answer;
        start_params(args, &params, download->offset);
        if (!(rc = cal_call(client, download->method, &params, &answer, err)))
            rc = take_chunk(download, answer.value, err);
        cal_answer_fini(&answer);
    }
    cal_buffer_fini(&params);
    cal_client_close(client);
    return rc;
}

static int save(const struct cal_args *args, struct download download, struct cal_error *err)
{
    int rc = cal_output_open(download.path, CAL_OUTPUT_ARCHIVE, &download.output, err);
    return cal_output_close(&download.output, rc ? rc : fetch(args, &download, err), err);
}

int cal_command_backup(const struct cal_args *args, struct cal_error *err)
{
    return save(args, (struct download){.method = "backup", .path = args->operands[0]}, err);
}

int cal_command_export(const struct cal_args *args, struct cal_error *err)
{
    return save(args, (struct download){.method = "export", .path = args->operands[1]}, err);
}

static int upload(const struct cal_args *args, struct cal_client *client, const char *path,
                  FILE *file, struct cal_error *err)
{
    struct cal_buffer params = {0};
    char *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : CAL_FAIL_NOMEM(err);
    for (int64_t offset = 0; !rc && !feof(file); offset += CHUNK_BYTES) {
        size_t size = fread(chunk, 1, CHUNK_BYTES, file);
        struct cal_record record = start_params(args, &params, offset);
        cal_pack_bool(cal_record_key(&record, "more"), !feof(file));
        cal_pack_bytes(cal_record_key(&record, "data"), (struct cal_text){chunk, size});
        struct cal_answer answer = {0};
        rc = ferror(file) ? cal_file_fail(path, err)
                          : cal_call(client, "import", &params, &answer, err);
        cal_answer_fini(&answer);
    }
    free(chunk);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_import(const struct cal_args *args, struct cal_error *err)
{
    const char *path = args->operands[1];
    FILE *file = cal_file_open(path);
    if (!file)
        return cal_file_fail(path, err);
    struct cal_client *client = NULL;
    int rc = cal_daemon_open(args, &client, err);
    if (!rc)
        rc = upload(args, client, path, file, err);
    cal_client_close(client);
    cal_file_close(file);
    return rc;
}
