/* Each row of the table is a string with the verdict and the text of MLIR 22.1.8. */
#include "tests/unit/check.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "solver/types/public.h"

static void check_row(const json_t *row)
{
    const char *text = json_string_value(json_object_get(row, "text"));
    bool quirk = json_object_get(row, "quirk"), valid = json_is_true(json_object_get(row, "valid"));
    struct cal_type *type, *again;
    struct cal_error err;
    if (cal_type_parse(text, strlen(text), &type, &err)) {
        if (valid && !quirk)
            fail_msg("%s: %s", text, err.message);
        assert_contains(err.message, "column ");
        return;
    }
    if (!valid)
        fail_msg("%s was accepted", text);
    char *printed;
    assert_int_equal(cal_type_print(type, &printed, &err), 0);
    if (!quirk)
        assert_string_equal(printed, json_string_value(json_object_get(row, "printed")));
    assert_int_equal(cal_type_parse(printed, strlen(printed), &again, &err), 0);
    assert_true(cal_type_equal(type, again));
    free(printed);
    cal_type_free(again);
    cal_type_free(type);
}

TEST(every_row_gets_the_verdict_and_the_text_of_mlir)
{
    FILE *file = fopen("data/mlir-types.jsonl", "r");
    assert_non_null(file);
    int n = 0;
    for (json_t *row; (row = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); n++) {
        check_row(row);
        json_decref(row);
    }
    fclose(file);
    assert_int_equal(n, 216);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_gets_the_verdict_and_the_text_of_mlir),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
