/* sheet.h: the packed form of rows, in a batch and in the store. Tensors go by id. Rows that are
 * only a range and its counts lie in columns; the others follow as summaries. */
#ifndef CAL_PROTO_SHEET_H
#define CAL_PROTO_SHEET_H

#include <msgpack.h>

#include "solver/base/buffer.h"
#include "solver/steps/sheet.h"

/* Packs as many of the rows as make a part of a few megabytes, and returns how many: at least
 * one, if there is one. So no sheet is too large for a message. */
size_t cal_rows_pack(struct cal_buffer *out, struct cal_span steps, const struct cal_row *rows,
                     size_t n);

/* Appends the rows of a part. If it fails, some may have been appended; and `*at_fault` is the id
 * of the row that the error is about, or CAL_NO_ID. */
int cal_rows_read(const msgpack_object *value, struct cal_span *steps, struct cal_rows *rows,
                  uint32_t *at_fault, struct cal_error *err);

#endif
