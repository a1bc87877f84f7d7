#include "client/cli/file.h"

#include "proto/json.h"
#include "proto/pack.h"

enum { CHUNK_BYTES = 1 << 20 };

FILE *cal_file_open(const char *path)
{
    return strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
}

void cal_file_close(FILE *file)
{
    if (file != stdin)
        fclose(file);
}

int cal_file_read(const char *path, struct cal_buffer *out, struct cal_error *err)
{
    FILE *file = cal_file_open(path);
    if (!file)
        return cal_file_fail(path, err);
    for (char *room; !feof(file) && !ferror(file) && (room = cal_buffer_extend(out, CHUNK_BYTES));)
        out->size -= CHUNK_BYTES - fread(room, 1, CHUNK_BYTES, file);
    int rc = ferror(file) ? cal_file_fail(path, err) : cal_buffer_check(out, err);
    cal_file_close(file);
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

/* No built-in target has a dot or a slash in its name. */
int cal_file_read_target(const char *target, struct cal_buffer *out, struct cal_error *err)
{
    if (strpbrk(target, "./") || strcmp(target, "-") == 0)
        return cal_file_read_json(target, out, err);
    cal_pack_string(out, target);
    return 0;
}
