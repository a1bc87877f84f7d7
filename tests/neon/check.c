/* The kernel checks as a plain program, for a cross compiler that has no cmocka. */
#include "tests/unit/kernels/convert_checks.h"

int main(void)
{
    if (strcmp(cal_kernels_get(0)->name, "neon") != 0) {
        (void)fprintf(stderr, "the NEON kernels were not chosen\n");
        return 1;
    }
    int wrong = check_every_length() + check_every_half() + check_large_matrices() +
                check_random_views(500);
    printf("NEON and scalar on arm64: %d summaries differ from the naive loop's\n", wrong);
    int miscast = check_conversions(800);
    printf("NEON and scalar on arm64: %d conversions differ from the naive loop's\n", miscast);
    return wrong || miscast;
}
