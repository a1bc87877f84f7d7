/* typing.h: types from text, for tests. Each lives until the test program ends. */
#ifndef CAL_TESTS_TYPING_H
#define CAL_TESTS_TYPING_H

#include "tests/unit/check.h"

#include "solver/base/array.h"
#include "solver/types/public.h"

static inline struct cal_value_type value_type(const char *text)
{
    static struct cal_type *owned[1024];
    static size_t n;
    struct cal_value_type value = {0};
    struct cal_error err;
    assert_true(n < CAL_COUNT(owned));
    if (cal_value_type_parse(text, strlen(text), &value, &owned[n++], &err))
        fail_msg("%s: %s", text, err.message);
    return value;
}

static inline const struct cal_type *quantized_type(const char *text)
{
    return value_type(text).quantized;
}

#endif
