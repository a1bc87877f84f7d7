/* formats.h: the ways in which language models' servers store a matrix: codes, and a scale for each
 * block of a row. A solution only names one, and solver/apply/blocks finds the numbers. */
#ifndef CAL_FORMATS_H
#define CAL_FORMATS_H

#include "solver/base/error.h"
#include "solver/base/text.h"
#include "solver/types/format.h"

enum { CAL_MAX_BLOCK = 128 };

/* The scales that rounding tries for a block: those that take its greatest value to `n` levels,
 * evenly spaced from `first` to `last`. If these are negative, so may a scale be. A table's two
 * sides differ, so every other try takes it as far out on the positive one. With zero points it
 * is the block's range that spans those levels, and the tries round its zero down and up by turns.
 */
struct cal_reaches {
    float first, last;
    int n;
};

struct cal_format {
    const char *name;
    struct cal_storage storage;
    int block;            /* a power of two up to CAL_MAX_BLOCK, or 0 for a whole row */
    enum cal_float scale; /* in which scales are stored; CAL_FLOAT_NONE for the tensor's own */
    struct cal_reaches reaches;
    double snr_db;     /* of Gaussian values. A test holds it to what rounding gives. */
    bool global_scale; /* one number for the whole tensor divides all its scales */
    bool zero_points;  /* each block has a code that stands for 0 */
};

/* The last has no name. */
extern const struct cal_format cal_formats[];

/* Fails with CAL_EINVALID, naming those that exist. */
int cal_format_find(struct cal_text name, const struct cal_format **out, struct cal_error *err);

/* For each value of rows of this width, scales included, in a tensor of this type. */
double cal_format_bits(const struct cal_format *format, double width, enum cal_float expressed);

/* The power of its errors over that of the values. */
static inline double cal_format_noise(const struct cal_format *format)
{
    return pow(10, -format->snr_db / 10);
}

static inline bool cal_format_fits(const struct cal_format *format, int64_t width)
{
    return !format->block || width % format->block == 0;
}

/* The global scale for values of at most this magnitude. */
double cal_format_global_scale(const struct cal_format *format, double peak);

#endif
