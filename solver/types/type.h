/* type.h: what the library itself needs of quantized types, beside the public calls. */
#ifndef CAL_TYPE_H
#define CAL_TYPE_H

#include "solver/base/buffer.h"
#include "solver/types/format.h"

enum { CAL_MAX_TABLE_BITS = 8 };

/* The integer or float that is stored, with its default bounds and without a table. */
static inline struct cal_storage cal_storage_whole(struct cal_storage storage)
{
    return cal_storage_is_float(storage) ? cal_storage_of_float(storage.real)
                                         : cal_storage_of(storage.bits, storage.is_signed);
}

/* Whether the storage's width holds `value`, whatever its bounds. */
bool cal_storage_fits(struct cal_storage storage, int64_t value);

/* The low `bits` of `value`, read with or without a sign. */
int64_t cal_storage_wrap(int64_t value, int bits, bool is_signed);

/* The form in which a sub-channel zero point is printed. MLIR's has a sign, so 200 in u8 is -56.
 * With one bit MLIR prints -1 but reads that as 0, so there it has none. */
static inline int64_t cal_storage_spell(struct cal_storage storage, int64_t zero_point)
{
    return cal_storage_wrap(zero_point, storage.bits, storage.bits > 1);
}

static inline bool cal_type_is_uniform(const struct cal_type *type)
{
    return type->kind != CAL_TYPE_ANY && type->kind != CAL_TYPE_CALIBRATED;
}

/* Each appends exactly the text that MLIR prints. */
void cal_type_write(const struct cal_type *type, struct cal_buffer *out);
void cal_storage_write(struct cal_storage storage, struct cal_buffer *out);
void cal_real_write(double real, struct cal_buffer *out);

/* The same for a scale that is rounded to `expressed`, except where MLIR could not read its own
 * text back. */
void cal_scale_write(double scale, enum cal_float expressed, struct cal_buffer *out);

/* Hands the text over to the caller, or frees it if it has failed. */
int cal_text_give(struct cal_buffer *text, char **out, struct cal_error *err);

#endif
