/* Any text is refused with its column, or gives a type whose printed form reads back the same. */
#include "tests/fuzz/fuzz.h"

#include <string.h>

#include "solver/types/public.h"

static void check_round_trip(const struct cal_value_type *value)
{
    char *text, *text_again;
    struct cal_value_type again;
    struct cal_type *type;
    REQUIRE(cal_value_type_print(value, &text, NULL) == 0);
    REQUIRE(cal_value_type_parse(text, strlen(text), &again, &type, NULL) == 0);
    REQUIRE(value->quantized ? type && cal_type_equal(value->quantized, type) : !type);
    REQUIRE(cal_value_type_print(&again, &text_again, NULL) == 0);
    REQUIRE(strcmp(text, text_again) == 0);
    free(text_again);
    cal_type_free(type);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cal_value_type value;
    struct cal_type *element = NULL, *bare = NULL;
    struct cal_error err;
    int rc = cal_value_type_parse((const char *)data, size, &value, &element, &err);
    if (rc) {
        REQUIRE(err.code == rc && strstr(err.message, "column "));
    } else {
        check_round_trip(&value);
        if (element && cal_type_check_shape(element, &value, &err))
            REQUIRE(err.code == CAL_EINVALID);
    }
    bool is_bare = element && value.container == CAL_SCALAR;
    REQUIRE(is_bare == (cal_type_parse((const char *)data, size, &bare, NULL) == 0));
    REQUIRE(!is_bare || cal_type_equal(bare, element));
    cal_type_free(bare);
    cal_type_free(element);
    return 0;
}
