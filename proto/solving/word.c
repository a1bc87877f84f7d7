#include "proto/solving/word.h"

#include "solver/base/words.h"

int cal_read_word(const msgpack_object *value, void *word, struct cal_error *err)
{
    struct cal_word *out = word;
    struct cal_text given;
    int rc = cal_read_name(value, &given, err);
    if (rc)
        return rc;
    int index = cal_word_index(out->words, given);
    if (index >= 0) {
        out->index = index;
        return 0;
    }
    return CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" is not one of: %s", CAL_TEXT_ARG(given),
                    out->words);
}
