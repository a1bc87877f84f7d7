/* real.c: prints a real number with the digits that MLIR gives it.
 * MLIR tries 6 digits, then 17, then the bit pattern. It cuts the exact decimal expansion short
 * before it rounds, so printf's correctly rounded digits differ for about a third of all doubles.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/types/type.h"

/* Room for 2^53 * 5^1074, the longest exact expansion. Least significant limb first. */
struct natural {
    uint32_t limbs[84];
    int n;
};

/* digits * 10^exponent, where `digits` does not end in 0. */
struct decimal {
    uint64_t digits;
    int exponent;
};

static uint64_t power_of(uint64_t base, int exponent)
{
    uint64_t power = 1;
    while (exponent-- > 0)
        power *= base;
    return power;
}

static void multiply(struct natural *x, uint32_t base, int exponent)
{
    for (; exponent > 0; exponent -= 13) {
        uint64_t factor = power_of(base, CAL_MIN(exponent, 13)), carry = 0;
        for (int i = 0; i < x->n; i++) {
            carry += x->limbs[i] * factor;
            x->limbs[i] = (uint32_t)carry;
            carry >>= 32;
        }
        if (carry)
            x->limbs[x->n++] = (uint32_t)carry;
    }
}

static void drop_digits(struct natural *x, int n_digits)
{
    for (; n_digits > 0; n_digits -= 9) {
        uint64_t divisor = power_of(10, CAL_MIN(n_digits, 9)), rest = 0;
        for (int i = x->n - 1; i >= 0; i--) {
            rest = rest << 32 | x->limbs[i];
            x->limbs[i] = (uint32_t)(rest / divisor);
            rest %= divisor;
        }
        x->n -= x->limbs[x->n - 1] == 0;
    }
}

static struct decimal decimal_of(double magnitude, int precision)
{
    int twos = 0;
    uint64_t odd = (uint64_t)(frexp(magnitude, &twos) * 0x1p53);
    twos += __builtin_ctzll(odd) - 53;
    odd >>= __builtin_ctzll(odd);
    struct natural exact = {{(uint32_t)odd, (uint32_t)(odd >> 32)}, odd >> 32 ? 2 : 1};
    multiply(&exact, twos < 0 ? 5 : 2, abs(twos));

    int bits = 32 * exact.n - __builtin_clz(exact.limbs[exact.n - 1]);
    int dropped = CAL_MAX(0, bits - (196 * precision + 58) / 59) * 59 / 196;
    drop_digits(&exact, dropped);
    struct decimal d = {(uint64_t)exact.limbs[1] << 32 | exact.limbs[0],
                        CAL_MIN(twos, 0) + dropped};
    bool round_up = false;
    for (uint64_t limit = power_of(10, precision); d.digits >= limit; d.digits /= 10, d.exponent++)
        round_up = d.digits % 10 >= 5;
    for (d.digits += round_up; d.digits % 10 == 0; d.digits /= 10)
        d.exponent++;
    return d;
}

static bool reads_back(struct decimal d, double magnitude)
{
    /* Both operands are exact here, so the one rounding is the one that strtod makes. */
    if (abs(d.exponent) <= 19) {
        double power = (double)power_of(10, abs(d.exponent)), digits = (double)d.digits;
        return (d.exponent < 0 ? digits / power : digits * power) == magnitude;
    }
    char text[32];
    (void)snprintf(text, sizeof text, "%" PRIu64 "e%d", d.digits, d.exponent);
    return strtod(text, NULL) == magnitude;
}

enum { MAX_DIGITS = 20 };

static struct cal_text spell(uint64_t number, char room[MAX_DIGITS])
{
    size_t at = MAX_DIGITS;
    do {
        room[--at] = (char)('0' + number % 10);
    } while (number /= 10);
    return (struct cal_text){room + at, MAX_DIGITS - at};
}

static void write_with_point(struct cal_text digits, size_t before, struct cal_buffer *out)
{
    cal_buffer_append(out, digits.bytes, before);
    cal_buffer_puts(out, ".");
    cal_buffer_append(out, digits.bytes + before, digits.size - before);
}

static void write_exponent(const char *letter, int exponent, size_t width, struct cal_buffer *out)
{
    char room[MAX_DIGITS];
    struct cal_text digits = spell((uint64_t)abs(exponent), room);
    cal_buffer_puts(out, letter);
    cal_buffer_append(out, exponent < 0 ? "-0" : "+0", digits.size < width ? 2 : 1);
    cal_buffer_append(out, digits.bytes, digits.size);
}

static bool write_short(double real, struct cal_buffer *out)
{
    struct decimal d = real == 0 ? (struct decimal){0, 0} : decimal_of(fabs(real), 6);
    if (!reads_back(d, fabs(real)))
        return false;
    char room[MAX_DIGITS];
    struct cal_text digits = spell(d.digits, room);
    cal_buffer_puts(out, signbit(real) ? "-" : "");
    write_with_point(digits, 1, out);
    cal_buffer_append(out, "000000", 7 - digits.size);
    write_exponent("e", d.exponent + (int)digits.size - 1, 2, out);
    return true;
}

/* Gives false for a whole number, whose text would have no point. */
static bool write_long(double real, int precision, struct cal_buffer *out)
{
    struct decimal d = decimal_of(fabs(real), precision);
    char room[MAX_DIGITS];
    struct cal_text digits = spell(d.digits, room);
    int whole = d.exponent + (int)digits.size;
    bool scientific = d.exponent < 0 ? whole < -2 : d.exponent > 3 || whole > precision;
    if (!scientific && d.exponent >= 0)
        return false;
    cal_buffer_puts(out, real < 0 ? "-" : "");
    if (scientific) {
        write_with_point(digits, 1, out);
        cal_buffer_puts(out, digits.size == 1 ? "0" : "");
        write_exponent("E", whole - 1, 1, out);
    } else if (whole > 0) {
        write_with_point(digits, (size_t)whole, out);
    } else {
        cal_buffer_append(out, "0.00", (size_t)(2 - whole));
        cal_buffer_append(out, digits.bytes, digits.size);
    }
    return true;
}

void cal_real_write(double real, struct cal_buffer *out)
{
    if (isfinite(real) && (write_short(real, out) || write_long(real, 17, out)))
        return;
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    cal_buffer_printf(out, "0x%" PRIX64, bits);
}
