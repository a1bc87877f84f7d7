#include "proto/solving/word.h"

#include "solver/targets/target.h"

int cal_read_word(const msgpack_object *value, void *word, struct cal_error *err)
{
    struct cal_word *out = word;
    struct cal_text given;
    int rc = cal_read_name(value, &given, err);
    if (rc)
        return rc;
    const char *words = out->words;
    int index = 0;
    for (struct cal_text next = cal_next_word(&words); next.size; next = cal_next_word(&words)) {
        if (cal_text_equal(next, given)) {
            out->index = index;
            return 0;
        }
        index++;
    }
    return CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" is not one of: %s", CAL_TEXT_ARG(given),
                    out->words);
}
