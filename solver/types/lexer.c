#include "solver/types/lexer.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/types/floats.h"

/* Not <ctype.h>, whose answers follow the host's locale. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool is_in_name(char c)
{
    return is_letter(c) || is_digit(c) || c == '_' || c == '.' || c == '$';
}

static int hex_digit(char c)
{
    return is_digit(c) ? c - '0' : is_letter(c) && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

static char peek(const struct cal_lexer *lexer, size_t ahead)
{
    size_t at = lexer->at + ahead;
    return !lexer->rc && at < lexer->text.size ? lexer->text.bytes[at] : '\0';
}

size_t cal_lexer_place(struct cal_lexer *lexer)
{
    bool in_comment = false;
    for (char c; (c = peek(lexer, 0)); lexer->at++) {
        if (c == '\n' || c == '\r')
            in_comment = false;
        else if (c == '/' && peek(lexer, 1) == '/')
            in_comment = true;
        else if (!in_comment && c != ' ' && c != '\t')
            break;
    }
    return lexer->at;
}

void cal_lexer_blame(struct cal_lexer *lexer, size_t place, int rc)
{
    if (!rc)
        return;
    lexer->rc = rc;
    size_t line = 1, line_start = 0;
    for (size_t at = 0; at < place; at++) {
        if (lexer->text.bytes[at] == '\n') {
            line++;
            line_start = at + 1;
        }
    }
    if (line > 1)
        cal_error_prefix(lexer->err, "line %zu, column %zu", line, place - line_start + 1);
    else
        cal_error_prefix(lexer->err, "column %zu", place + 1);
}

void cal_lexer_expected(struct cal_lexer *lexer, size_t place, const char *wanted)
{
    if (place == lexer->text.size) {
        CAL_LEXER_REFUSE(lexer, place, "expected %s, but the text ends", wanted);
        return;
    }
    const char *found = lexer->text.bytes + place;
    size_t size = 1, most = CAL_MIN(lexer->text.size - place, 32);
    while (size < most && is_in_name(found[0]) && is_in_name(found[size]))
        size++;
    unsigned byte = (unsigned char)*found;
    if (byte >= ' ' && byte <= '~')
        CAL_LEXER_REFUSE(lexer, place, "expected %s, but found \"%.*s\"", wanted, (int)size, found);
    else
        CAL_LEXER_REFUSE(lexer, place, "expected %s, but found the byte 0x%02X%s", wanted, byte,
                         byte > 0x7F ? ", which is not ASCII" : "");
}

bool cal_lexer_sees(struct cal_lexer *lexer, char sign)
{
    cal_lexer_place(lexer);
    return peek(lexer, 0) == sign;
}

bool cal_lexer_take(struct cal_lexer *lexer, char sign)
{
    bool seen = cal_lexer_sees(lexer, sign);
    lexer->at += seen;
    return seen;
}

void cal_lexer_need(struct cal_lexer *lexer, char sign, const char *wanted)
{
    if (!cal_lexer_take(lexer, sign))
        cal_lexer_expected(lexer, lexer->at, wanted);
}

void cal_lexer_need_end(struct cal_lexer *lexer)
{
    if (cal_lexer_place(lexer) < lexer->text.size)
        cal_lexer_expected(lexer, lexer->at, "nothing after the type");
}

static struct cal_text take_while(struct cal_lexer *lexer, bool (*belongs)(char))
{
    size_t start = lexer->at;
    while (belongs(peek(lexer, 0)))
        lexer->at++;
    return (struct cal_text){lexer->at > start ? lexer->text.bytes + start : "", lexer->at - start};
}

struct cal_text cal_lexer_name(struct cal_lexer *lexer)
{
    cal_lexer_place(lexer);
    return is_letter(peek(lexer, 0)) ? take_while(lexer, is_in_name) : cal_text_of("");
}

static int64_t value_of(struct cal_text digits)
{
    int64_t value = digits.size ? 0 : -1;
    for (size_t i = 0; i < digits.size; i++) {
        if (!is_digit(digits.bytes[i]))
            return -1;
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digits.bytes[i] - '0', &value))
            value = INT64_MAX;
    }
    return value;
}

int64_t cal_lexer_digits(struct cal_lexer *lexer)
{
    cal_lexer_place(lexer);
    return value_of(take_while(lexer, is_digit));
}

int64_t cal_width_in(struct cal_text name, const char *prefix)
{
    size_t size = strlen(prefix);
    if (name.size < size || memcmp(name.bytes, prefix, size) != 0)
        return -1;
    return value_of((struct cal_text){name.bytes + size, name.size - size});
}

static bool take_hex_prefix(struct cal_lexer *lexer)
{
    bool hex = peek(lexer, 0) == '0' && peek(lexer, 1) == 'x' && hex_digit(peek(lexer, 2)) >= 0;
    lexer->at += hex ? 2 : 0;
    return hex;
}

/* Gives false past 64 bits. */
static bool take_natural(struct cal_lexer *lexer, int base, uint64_t *out)
{
    *out = 0;
    for (int digit; (digit = hex_digit(peek(lexer, 0))) >= 0 && digit < base; lexer->at++)
        if (__builtin_mul_overflow(*out, base, out) || __builtin_add_overflow(*out, digit, out))
            return false;
    return true;
}

/* Takes a minus, and fails unless a digit follows. */
static bool take_sign(struct cal_lexer *lexer, const char *wanted)
{
    bool negative = cal_lexer_take(lexer, '-');
    size_t place = cal_lexer_place(lexer);
    if (peek(lexer, 0) == '+')
        CAL_LEXER_REFUSE(lexer, place, "%s takes no plus sign", wanted);
    else if (peek(lexer, 0) == '.')
        CAL_LEXER_REFUSE(lexer, place, "%s must start with a digit", wanted);
    else if (!is_digit(peek(lexer, 0)))
        cal_lexer_expected(lexer, place, wanted);
    return negative;
}

int64_t cal_lexer_integer(struct cal_lexer *lexer, const char *wanted)
{
    size_t place = cal_lexer_place(lexer);
    bool negative = take_sign(lexer, wanted);
    uint64_t magnitude;
    if (!take_natural(lexer, take_hex_prefix(lexer) ? 16 : 10, &magnitude) ||
        magnitude > (uint64_t)INT64_MAX + negative)
        CAL_LEXER_REFUSE(lexer, place, "%s must fit a signed 64-bit integer", wanted);
    if (peek(lexer, 0) == '.')
        CAL_LEXER_REFUSE(lexer, place, "%s must be an integer", wanted);
    return lexer->rc ? 0 : (int64_t)(negative ? -magnitude : magnitude);
}

static int64_t take_exponent(struct cal_lexer *lexer)
{
    size_t sign = peek(lexer, 1) == '-' || peek(lexer, 1) == '+';
    if ((peek(lexer, 0) | 0x20) != 'e' || !is_digit(peek(lexer, 1 + sign)))
        return 0;
    bool negative = peek(lexer, 1) == '-';
    lexer->at += 1 + sign;
    int64_t magnitude = value_of(take_while(lexer, is_digit));
    return (negative ? -1 : 1) * CAL_MIN(magnitude, INT64_MAX / 2);
}

static double take_decimal(struct cal_lexer *lexer, size_t place, const char *wanted)
{
    struct cal_text whole = take_while(lexer, is_digit);
    if (peek(lexer, 0) != '.') {
        CAL_LEXER_REFUSE(lexer, place, "%s needs a decimal point, as in 2.0 or 1.0e-3", wanted);
        return 0;
    }
    lexer->at++;
    struct cal_text fraction = take_while(lexer, is_digit);
    struct cal_buffer text = {0};
    cal_buffer_append(&text, whole.bytes, whole.size);
    cal_buffer_append(&text, fraction.bytes, fraction.size);
    cal_buffer_printf(&text, "e%" PRId64, take_exponent(lexer) - (int64_t)fraction.size);
    double real = cal_buffer_string(&text) ? cal_float_read(text.bytes) : 0;
    CAL_LEXER_CHECK(lexer, place, cal_buffer_check(&text, lexer->err));
    cal_buffer_fini(&text);
    return real;
}

double cal_lexer_real(struct cal_lexer *lexer, const char *wanted)
{
    size_t place = cal_lexer_place(lexer);
    bool negative = take_sign(lexer, wanted);
    if (!take_hex_prefix(lexer))
        return (negative ? -1 : 1) * take_decimal(lexer, place, wanted);
    uint64_t bits;
    if (!take_natural(lexer, 16, &bits) || negative || peek(lexer, 0) == '.')
        CAL_LEXER_REFUSE(lexer, place,
                         "%s in hex is the 64 bits of a double, with no minus and no point",
                         wanted);
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}
