/* real.c: prints a real number with the digits that MLIR gives it.
 * MLIR tries 6 digits, then all that the float type needs, then the bit pattern. It truncates the
 * exact decimal expansion short before it rounds, so printf's correctly rounded digits differ for
 * about a third of all doubles.
 */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"
#include "solver/types/floats.h"
#include "solver/types/type.h"

/* Room for the 36 digits of an f128. */
__extension__ typedef unsigned __int128 wide;

/* Room for 2^53 * 5^1074, the longest exact expansion. Least significant limb first. */
struct natural {
    uint32_t limbs[84];
    int n;
};

/* digits * 10^exponent, where `digits` does not end in 0. */
struct decimal {
    wide digits;
    int exponent;
};

static wide power_of(wide base, int exponent)
{
    static const uint64_t tens[] = {1,
                                    10,
                                    100,
                                    1000,
                                    10000,
                                    100000,
                                    1000000,
                                    10000000,
                                    100000000,
                                    1000000000,
                                    10000000000,
                                    100000000000,
                                    1000000000000,
                                    10000000000000,
                                    100000000000000,
                                    1000000000000000,
                                    10000000000000000,
                                    100000000000000000,
                                    1000000000000000000,
                                    10000000000000000000U};
    if (base == 10 && (unsigned)exponent < CAL_COUNT(tens))
        return tens[exponent];
    wide power = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        power *= exponent % 2 ? base : 1;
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

static unsigned take_digit(wide *number)
{
    wide rest = *number >> 64 ? *number / 10 : (uint64_t)*number / 10;
    unsigned digit = (unsigned)*number - 10 * (unsigned)rest;
    *number = rest;
    return digit;
}

static int digits_to_drop(int bits, int precision)
{
    return CAL_MAX(0, bits - (196 * precision + 58) / 59) * 59 / 196;
}

/* The expansion of odd * 2^twos, truncated as MLIR does it. */
static struct decimal cut_expansion(uint64_t odd, int twos, int precision)
{
    struct natural exact = {{(uint32_t)odd, (uint32_t)(odd >> 32)}, odd >> 32 ? 2 : 1};
    multiply(&exact, twos < 0 ? 5 : 2, abs(twos));
    int dropped = digits_to_drop(32 * exact.n - __builtin_clz(exact.limbs[exact.n - 1]), precision);
    drop_digits(&exact, dropped);
    struct decimal d = {0, CAL_MIN(twos, 0) + dropped};
    for (int i = exact.n - 1; i >= 0; i--)
        d.digits = d.digits << 32 | exact.limbs[i];
    return d;
}

/* The same without a division, for the magnitudes that scales have; a model has thousands.
 * Dropping d digits of odd * 5^k leaves odd * 5^(k - d) / 2^d. Gives false outside its reach. */
static bool cut_quickly(uint64_t odd, int k, int precision, struct decimal *out)
{
    static const uint64_t fives[] = {1,
                                     5,
                                     25,
                                     125,
                                     625,
                                     3125,
                                     15625,
                                     78125,
                                     390625,
                                     1953125,
                                     9765625,
                                     48828125,
                                     244140625,
                                     1220703125,
                                     6103515625,
                                     30517578125,
                                     152587890625,
                                     762939453125,
                                     3814697265625,
                                     19073486328125,
                                     95367431640625,
                                     476837158203125,
                                     2384185791015625,
                                     11920928955078125,
                                     59604644775390625,
                                     298023223876953125,
                                     1490116119384765625,
                                     7450580596923828125};
    const int most = (int)CAL_COUNT(fives) - 1;
    if (k < 0 || k > 3 * most)
        return false;
    /* Only the length of odd * 5^k is needed, and a double has it unless it is near a power of 2.
     */
    int third = k / 3, half = (k - third) / 2;
    double near =
        (double)odd * (double)fives[third] * (double)fives[half] * (double)fives[k - third - half];
    uint64_t pattern;
    memcpy(&pattern, &near, sizeof pattern);
    int dropped = digits_to_drop((int)(pattern >> 52) - 1022, precision);
    if ((pattern + 16) << 12 >> 12 < 32 || dropped > k || k - dropped > most)
        return false;
    *out = (struct decimal){(wide)odd * fives[k - dropped] >> dropped, dropped - k};
    return true;
}

static struct decimal decimal_of(double magnitude, int precision)
{
    int twos = 0;
    uint64_t odd = (uint64_t)(int64_t)(frexp(magnitude, &twos) * 0x1p53);
    twos += __builtin_ctzll(odd) - 53;
    odd >>= __builtin_ctzll(odd);
    struct decimal d;
    if (!cut_quickly(odd, -twos, precision, &d))
        d = cut_expansion(odd, twos, precision);
    unsigned last = 0;
    for (wide limit = power_of(10, precision); d.digits >= limit; d.exponent++)
        last = take_digit(&d.digits);
    d.digits += last >= 5;
    for (wide rest = d.digits; take_digit(&rest) == 0; d.exponent++)
        d.digits = rest;
    return d;
}

enum { MAX_DIGITS = 40 };

static struct cal_text spell(wide number, char room[MAX_DIGITS])
{
    size_t at = MAX_DIGITS;
    for (; number > UINT64_MAX; number /= 10)
        room[--at] = (char)('0' + number % 10);
    uint64_t narrow = (uint64_t)number;
    /* Four digits a step, as each division waits for the one before. */
    for (; narrow >= 10000; narrow /= 10000) {
        unsigned four = (unsigned)(narrow % 10000);
        room[--at] = (char)('0' + four % 10);
        room[--at] = (char)('0' + four / 10 % 10);
        room[--at] = (char)('0' + four / 100 % 10);
        room[--at] = (char)('0' + four / 1000);
    }
    do {
        room[--at] = (char)('0' + narrow % 10);
    } while (narrow /= 10);
    return (struct cal_text){room + at, MAX_DIGITS - at};
}

static double nearest_double(struct decimal d)
{
    /* Both operands are exact here, so the one rounding is the one that strtod makes. */
    if (abs(d.exponent) <= 19 && d.digits >> DBL_MANT_DIG == 0) {
        double power = (double)(uint64_t)power_of(10, abs(d.exponent));
        double digits = (double)(uint64_t)d.digits;
        return d.exponent < 0 ? digits / power : digits * power;
    }
    char room[MAX_DIGITS], text[2 * MAX_DIGITS];
    struct cal_text digits = spell(d.digits, room);
    (void)snprintf(text, sizeof text, "%.*se%d", CAL_TEXT_ARG(digits), d.exponent);
    return cal_float_read(text);
}

/* Whether `d` is nearer to `magnitude` than to any other float of `expressed`. */
static bool reads_back(struct decimal d, double magnitude, enum cal_float expressed)
{
    if (cal_float_round(expressed, nearest_double(d)) != magnitude)
        return false;
    int precision = cal_float_format(expressed)->precision, twos;
    if (precision <= DBL_MANT_DIG)
        return true;
    /* No C type has these floats everywhere, so the distance is measured in decimals. */
    struct decimal fine = decimal_of(magnitude, 37);
    int exponent = CAL_MIN(d.exponent, fine.exponent);
    wide a = d.digits * power_of(10, d.exponent - exponent);
    wide b = fine.digits * power_of(10, fine.exponent - exponent);
    double fraction = frexp(magnitude, &twos);
    return (double)(a > b ? a - b : b - a) / (double)b * fraction < ldexp(1, -precision - 1);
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

static void write_short(struct decimal d, struct cal_buffer *out)
{
    char room[MAX_DIGITS];
    struct cal_text digits = spell(d.digits, room);
    write_with_point(digits, 1, out);
    cal_buffer_append(out, "000000", 7 - digits.size);
    write_exponent("e", d.exponent + (int)digits.size - 1, 2, out);
}

/* Gives false for a whole number, whose text would have no point. */
static bool write_long(struct decimal d, int precision, bool negative, struct cal_buffer *out)
{
    char room[MAX_DIGITS];
    struct cal_text digits = spell(d.digits, room);
    int whole = d.exponent + (int)digits.size;
    bool scientific = d.exponent < 0 ? whole < -2 : d.exponent > 3 || whole > precision;
    if (!scientific && d.exponent >= 0)
        return false;
    cal_buffer_puts(out, negative ? "-" : "");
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

/* MLIR reads every real as a double, and refuses a scale outside the range of its type. */
static bool is_readable(struct decimal d, const struct cal_float_format *format)
{
    if (format->precision >= DBL_MANT_DIG)
        return true;
    double read = nearest_double(d);
    return read >= format->least && read <= format->greatest;
}

/* 6 digits can denote a double only if its digits 7 to 14 are all 0 or all 9. */
static bool may_be_short(struct decimal seventeen)
{
    const uint64_t unit = 100000000000;
    uint64_t digits = (uint64_t)seventeen.digits;
    while (digits < unit * 100000)
        digits *= 10;
    return (digits + 1000) % unit < 2000;
}

static bool write_decimal(double real, enum cal_float expressed, struct cal_buffer *out)
{
    const struct cal_float_format *format = cal_float_format(expressed);
    int precision = 2 + format->precision * 59 / 196;
    struct decimal full = real == 0 ? (struct decimal){0, 0} : decimal_of(fabs(real), precision);
    if (expressed == CAL_FLOAT_F64 && isnormal(real) && !may_be_short(full))
        return write_long(full, precision, real < 0, out);
    struct decimal d = real == 0 ? full : decimal_of(fabs(real), 6);
    if (reads_back(d, fabs(real), expressed)) {
        if (!is_readable(d, format))
            return false;
        cal_buffer_puts(out, signbit(real) ? "-" : "");
        write_short(d, out);
        return true;
    }
    return is_readable(full, format) && write_long(full, precision, real < 0, out);
}

void cal_scale_write(double scale, enum cal_float expressed, struct cal_buffer *out)
{
    cal_float_mode host = cal_float_mode_enter();
    bool written = isfinite(scale) &&
                   (write_decimal(scale, expressed, out) ||
                    (expressed != CAL_FLOAT_F64 && write_decimal(scale, CAL_FLOAT_F64, out)));
    cal_float_mode_leave(host);
    if (written)
        return;
    uint64_t bits;
    memcpy(&bits, &scale, sizeof bits);
    cal_buffer_printf(out, "0x%" PRIX64, bits);
}

void cal_real_write(double real, struct cal_buffer *out)
{
    cal_scale_write(real, CAL_FLOAT_F64, out);
}
