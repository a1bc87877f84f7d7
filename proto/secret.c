#include "proto/secret.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

enum { MOST_BYTES = 4 << 20 };

int cal_secret_read(const char *path, struct cal_buffer *out, struct cal_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return CAL_FAIL(err, CAL_EIO, "cannot read it: %s", strerror(errno));
    char chunk[4096];
    for (size_t size;
         out->size <= MOST_BYTES && !out->failed && (size = fread(chunk, 1, sizeof chunk, file));)
        cal_buffer_append(out, chunk, size);
    int problem = ferror(file) ? errno : out->size > MOST_BYTES ? EFBIG : 0;
    (void)fclose(file);
    if (problem)
        return CAL_FAIL(err, CAL_EIO, "cannot read it: %s", strerror(problem));
    return cal_buffer_string(out) ? 0 : CAL_FAIL_NOMEM(err);
}

struct cal_text cal_secret_trim(struct cal_text text)
{
    if (text.size >= 3 && memcmp(text.bytes, "\xEF\xBB\xBF", 3) == 0)
        text = (struct cal_text){text.bytes + 3, text.size - 3};
    while (text.size && isspace((unsigned char)text.bytes[0]))
        text = (struct cal_text){text.bytes + 1, text.size - 1};
    while (text.size && isspace((unsigned char)text.bytes[text.size - 1]))
        text.size--;
    return text;
}
