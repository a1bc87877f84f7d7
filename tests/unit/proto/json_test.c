#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "proto/frame.h"
#include "proto/json.h"
#include "tests/unit/check.h"

static void check_rewritten(const char *json, const char *expected)
{
    struct cal_buffer packed = {0}, text = {0};
    msgpack_unpacked value;
    assert_int_equal(cal_json_read(cal_text_of(json), &packed, NULL), 0);
    assert_int_equal(cal_unpack(cal_buffer_text(&packed), &value, NULL), 0);
    assert_int_equal(cal_json_write(&value.data, &text, NULL), 0);
    assert_string_equal(cal_buffer_string(&text), expected);
    msgpack_unpacked_destroy(&value);
    cal_buffer_fini(&text);
    cal_buffer_fini(&packed);
}

TEST(values_come_back_as_they_were_typed)
{
    static const char *const texts[] = {
        "[0.3, 2.55, 49.9, -0.0, 1.0, 1e-7, 1e300, 0.30000000000000004]",
        "[0, -1, 9223372036854775807, -9223372036854775808, true, false, null]",
        "{\"\": {}, \"a\": [[], {\"b\": \"\"}]}",
        "{\"\\\"\": \"\\\\\", \"\\n\": \"\\u001F\", \"é\": \" ~/\"}",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        check_rewritten(texts[i], texts[i]);
}

TEST(every_real_reads_back_exactly)
{
    uint64_t bits = 1;
    for (int i = 0; i < 20000; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        msgpack_object real = {.type = MSGPACK_OBJECT_FLOAT64};
        memcpy(&real.via.f64, &bits, sizeof bits);
        if (i < 2)
            real.via.f64 = i ? DBL_MAX : DBL_TRUE_MIN;
        struct cal_buffer text = {0};
        assert_int_equal(cal_json_write(&real, &text, NULL), 0);
        if (isfinite(real.via.f64))
            assert_true(strtod(cal_buffer_string(&text), NULL) == real.via.f64);
        else
            assert_string_equal(cal_buffer_string(&text), "\"nan\"");
        cal_buffer_fini(&text);
    }
}

TEST(what_json_lacks_is_refused_and_leaves_no_text)
{
    static const char *const values[] = {
        "\x91\xC4\x01\x41",                         /* bin */
        "\x81\x01\x02",                             /* a number as a key */
        "\x91\xA1\xFF",                             /* not UTF-8 */
        "\x91\xCF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF", /* past int64 */
    };
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        struct cal_buffer text = {0};
        msgpack_unpacked value;
        assert_int_equal(cal_unpack(cal_text_of(values[i]), &value, NULL), 0);
        assert_int_equal(cal_json_write(&value.data, &text, NULL), CAL_EINVALID);
        assert_int_equal(text.size, 0);
        msgpack_unpacked_destroy(&value);
        cal_buffer_fini(&text);
    }
}

TEST(a_nul_is_refused_in_plain_words)
{
    struct cal_buffer packed = {0};
    struct cal_error err;
    assert_int_equal(cal_json_read(cal_text_of("\"\\u0000\""), &packed, &err), CAL_EINVALID);
    assert_string_equal(err.message, "line 1, column 8: a string may not hold \\u0000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back_as_they_were_typed),
        cmocka_unit_test(every_real_reads_back_exactly),
        cmocka_unit_test(what_json_lacks_is_refused_and_leaves_no_text),
        cmocka_unit_test(a_nul_is_refused_in_plain_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
