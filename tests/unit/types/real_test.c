#include <math.h>

#include "solver/base/array.h"
#include "solver/types/type.h"
#include "tests/unit/check.h"

TEST(reals_print_as_in_mlir)
{
    static const struct {
        double real;
        const char *text;
    } cases[] = {
        {0, "0.000000e+00"},
        {-0.0, "-0.000000e+00"},
        {1, "1.000000e+00"},
        {0.1, "1.000000e-01"},
        {1e-5, "1.000000e-05"},
        {0x1p-8, "3.906250e-03"},
        {0.998, "0.998"},
        {0.7, "0.69999999999999996"},
        {1234567.5, "1234567.5"},
        {1.2345678e20, "1.2345678E+20"},
        {1.2345678e-4, "1.2345678000000001E-4"},
        {1234567.0, "0x4132D68700000000"},
        {INFINITY, "0x7FF0000000000000"},
    };
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        struct cal_buffer text = {0};
        cal_real_write(cases[i].real, &text);
        assert_string_equal(cal_buffer_string(&text), cases[i].text);
        cal_buffer_fini(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(reals_print_as_in_mlir)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
