/* format.h: what a number format can hold. Outside this folder, ask these and read no field of a
 * `cal_storage`.
 * A code's level is the number that it stands for before the zero point and the scale. */
#ifndef CAL_FORMAT_H
#define CAL_FORMAT_H

#include <math.h>

#include "solver/types/public.h"

/* The room that a code takes; 0 for zeroed storage, which stands for none. */
static inline int cal_storage_bits(struct cal_storage storage)
{
    return storage.bits;
}

static inline bool cal_storage_is_signed(struct cal_storage storage)
{
    return storage.is_signed;
}

static inline bool cal_storage_is_integer(struct cal_storage storage)
{
    return !storage.real;
}

static inline bool cal_storage_is_float(struct cal_storage storage)
{
    return storage.real && !storage.table;
}

/* Whether an array of its codes has a sign. */
static inline bool cal_codes_are_signed(struct cal_storage storage)
{
    return storage.is_signed && !cal_storage_is_float(storage);
}

static inline size_t cal_table_size(struct cal_storage storage)
{
    return storage.table ? (size_t)(storage.max - storage.min + 1) : 0;
}

/* The lowest and the highest level in use; of a table, the indices. */
static inline double cal_storage_least(struct cal_storage storage)
{
    return (double)storage.min;
}

static inline double cal_storage_greatest(struct cal_storage storage)
{
    return (double)storage.max;
}

/* The zero point of a symmetric type. */
static inline double cal_storage_middle(struct cal_storage storage)
{
    return storage.is_signed ? 0 : ceil((double)(storage.min + storage.max) / 2);
}

/* The same format, with only the levels from `least` to `greatest` in use. */
static inline struct cal_storage cal_storage_within(struct cal_storage storage, int64_t least,
                                                    int64_t greatest)
{
    storage.min = least;
    storage.max = greatest;
    return storage;
}

/* Whether the formats are the same, whichever levels they use. */
static inline bool cal_storage_alike(struct cal_storage a, struct cal_storage b)
{
    return a.bits == b.bits && a.is_signed == b.is_signed && a.real == b.real &&
           !a.table == !b.table;
}

static inline bool cal_storage_equal(struct cal_storage a, struct cal_storage b)
{
    bool equal = cal_storage_alike(a, b) && a.min == b.min && a.max == b.max;
    for (size_t i = 0; equal && i < cal_table_size(a); i++)
        equal = a.table[i] == b.table[i];
    return equal;
}

/* The level of a code; NaN if it has none. */
double cal_storage_level(struct cal_storage storage, int64_t code);

/* The code of the nearest level in use, for storage that is no integer. A float's ties go to the
 * even code, and a table's to the first. */
int64_t cal_storage_code(struct cal_storage storage, double level);

/* Such as "i8", "u4" or "f8E5M2", without the bounds. A table goes by its indices. */
struct cal_storage_name {
    char text[16];
};

struct cal_storage_name cal_storage_name(struct cal_storage storage);

#endif
