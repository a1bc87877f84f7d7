/* format.h: what a number format can hold. Outside this folder, ask these and read no field of a
 * `cal_storage`, so that a format whose codes are not integers is added here alone.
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

/* The lowest and the highest level in use. */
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
    return (struct cal_storage){storage.bits, storage.is_signed, least, greatest};
}

/* Whether the formats are the same, whichever levels they use. */
static inline bool cal_storage_alike(struct cal_storage a, struct cal_storage b)
{
    return a.bits == b.bits && a.is_signed == b.is_signed;
}

static inline bool cal_storage_equal(struct cal_storage a, struct cal_storage b)
{
    return cal_storage_alike(a, b) && a.min == b.min && a.max == b.max;
}

/* Such as "i8" or "u4", without the bounds. */
struct cal_storage_name {
    char text[16];
};

struct cal_storage_name cal_storage_name(struct cal_storage storage);

#endif
