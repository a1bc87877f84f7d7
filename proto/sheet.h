/* sheet.h: the packed form of rows, in a batch and in the store. Tensors go by id. Rows that are
 * only a range and its counts lie in columns; the others follow as summaries. */
#ifndef CAL_PROTO_SHEET_H
#define CAL_PROTO_SHEET_H

#include <msgpack.h>

#include "solver/base/buffer.h"
#include "solver/steps/sheet.h"

/* Packs a part of a few megabytes, so that no sheet is too large for a message: the items from
 * `first` on, as many as fit, and the columns if `first` is 0. Returns where the next part starts,
 * which is `rows->n` after the last. */
size_t cal_rows_pack(struct cal_buffer *out, struct cal_span steps, const struct cal_rows *rows,
                     size_t first);

/* Reads a part into empty `rows`. If it fails, some may have been read; and `*at_fault` is the id
 * of the row that the error is about, or CAL_NO_ID. */
int cal_rows_read(const msgpack_object *value, struct cal_span *steps, struct cal_rows *rows,
                  uint32_t *at_fault, struct cal_error *err);

/* What to leave undecoded. The columns are cheap, and stay whole. */
struct cal_row_filter {
    bool (*wants)(void *context, uint32_t id); /* asked of each summary; NULL wants all */
    void *context;
    bool skips_histograms;
};

/* Reads a stored part into empty `rows`. If it fails, some may have been read. */
int cal_rows_read_some(const msgpack_object *value, const struct cal_row_filter *filter,
                       struct cal_rows *rows, struct cal_error *err);

#endif
