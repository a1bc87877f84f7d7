/* type.h: what the library itself needs of quantized types, beside the public calls. */
#ifndef CAL_TYPE_H
#define CAL_TYPE_H

#include "solver/base/buffer.h"
#include "solver/types/public.h"

/* Storage with the default bounds of its width. */
struct cal_storage cal_storage_of(int bits, bool is_signed);
bool cal_storage_equal(struct cal_storage a, struct cal_storage b);

/* MLIR's name, such as "bf16". */
const char *cal_float_name(enum cal_float expressed);

/* Each appends exactly the text that MLIR prints. */
void cal_type_write(const struct cal_type *type, struct cal_buffer *out);
void cal_storage_write(struct cal_storage storage, struct cal_buffer *out);
void cal_real_write(double real, struct cal_buffer *out);

#endif
