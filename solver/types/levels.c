/* levels.c: the codes of small floats and of tables. A float's magnitudes are numbered upward from
 * 0, with the subnormal ones first, and its top bit is the sign. */
#include "solver/base/array.h"
#include "solver/types/floats.h"
#include "solver/types/format.h"

static double float_level(struct cal_storage storage, int64_t code)
{
    const struct cal_float_format *format = cal_float_format(storage.real);
    int64_t sign = INT64_C(1) << (storage.bits - 1), one = INT64_C(1) << (format->precision - 1);
    int64_t exponent = (code & (sign - 1)) / one, fraction = code & (one - 1);
    double magnitude =
        format->least * (double)(exponent ? (one + fraction) << (exponent - 1) : fraction);
    if (magnitude > format->greatest)
        magnitude = fraction ? NAN : INFINITY;
    return code & sign ? -magnitude : magnitude;
}

double cal_storage_level(struct cal_storage storage, int64_t code)
{
    if (storage.table)
        return code >= storage.min && code <= storage.max ? storage.table[code - storage.min] : NAN;
    return storage.real ? float_level(storage, code) : (double)code;
}

static int64_t table_code(struct cal_storage storage, double level)
{
    size_t best = 0;
    for (size_t i = 1; i < cal_table_size(storage); i++) {
        /* Midpoints tell the levels apart however far out the value lies. */
        double rival = storage.table[i], held = storage.table[best];
        double middle = rival / 2 + held / 2;
        if (rival > held ? level > middle : rival < held && level < middle)
            best = i;
    }
    return storage.min + (int64_t)best;
}

static int64_t float_code(struct cal_storage storage, double level)
{
    const struct cal_float_format *format = cal_float_format(storage.real);
    int64_t sign = INT64_C(1) << (storage.bits - 1), one = INT64_C(1) << (format->precision - 1);
    level = level < (double)storage.max ? level : (double)storage.max;
    level =
        cal_float_round(storage.real, level > (double)storage.min ? level : (double)storage.min);
    int64_t units = (int64_t)(fabs(level) / format->least);
    int shift = CAL_MAX(64 - __builtin_clzll((uint64_t)units | 1) - format->precision, 0);
    return (signbit(level) ? sign : 0) | (shift * one + (units >> shift));
}

int64_t cal_storage_code(struct cal_storage storage, double level)
{
    enum { NAN_OF_8_BITS = 0x7F };
    if (storage.table)
        return table_code(storage, level);
    if (isnan(level))
        return storage.bits == 8 ? NAN_OF_8_BITS : float_code(storage, -INFINITY);
    int64_t code = float_code(storage, level);
    /* A bound that is no value of the float may have been rounded outward. */
    double found = float_level(storage, code);
    if (found > (double)storage.max)
        return found > 0 ? code - 1 : code + 1;
    if (found < (double)storage.min)
        return found < 0 ? code - 1 : code + 1;
    return code;
}
