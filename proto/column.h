/* column.h: many numbers as one msgpack value, either an array or little-endian `bin`.
 * Floats in `bin` are float32. Counts in `bin` follow one byte that gives their width: 1, 2, 4
 * or 8. A lone count stands for a column in which every entry is the same. */
#ifndef CAL_COLUMN_H
#define CAL_COLUMN_H

#include <msgpack.h>

#include "solver/base/buffer.h"

/* Arrays convert to JSON; `bin` is smaller and quicker. */
enum cal_layout { CAL_ARRAYS, CAL_BINS };

void cal_floats_pack(struct cal_buffer *out, const float *values, size_t n, enum cal_layout layout);
void cal_counts_pack(struct cal_buffer *out, const uint64_t *values, size_t n,
                     enum cal_layout layout);

/* As a lone count, if all are the same. There is at least one. */
void cal_counts_pack_short(struct cal_buffer *out, const uint64_t *values, size_t n,
                           enum cal_layout layout);

/* As counts in `bin`. */
void cal_ids_pack(struct cal_buffer *out, const uint32_t *ids, size_t n);

/* The number of entries, or 0 for what is neither an array nor `bin`. */
size_t cal_floats_length(const msgpack_object *column);
size_t cal_counts_length(const msgpack_object *column);

/* Each reads exactly `n` entries. Counts are below 2^63. */
int cal_floats_read(const msgpack_object *column, float *values, size_t n, struct cal_error *err);
int cal_counts_read(const msgpack_object *column, uint64_t *values, size_t n,
                    struct cal_error *err);

#endif
