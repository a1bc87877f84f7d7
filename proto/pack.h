/* pack.h: appends msgpack values to a buffer. Check the buffer once, at the end. */
#ifndef CAL_PACK_H
#define CAL_PACK_H

#include <msgpack.h>

#include "solver/base/buffer.h"
#include "solver/steps/span.h"

void cal_pack_nil(struct cal_buffer *out);
void cal_pack_bool(struct cal_buffer *out, bool value);
void cal_pack_int(struct cal_buffer *out, int64_t value);
void cal_pack_float(struct cal_buffer *out, float value);
void cal_pack_double(struct cal_buffer *out, double value);
void cal_pack_text(struct cal_buffer *out, struct cal_text text);
void cal_pack_string(struct cal_buffer *out, const char *string);
void cal_pack_bytes(struct cal_buffer *out, struct cal_text bytes); /* as `bin` */
void cal_pack_ints(struct cal_buffer *out, const int64_t *numbers, size_t n);

/* NULL is packed as nil. */
void cal_pack_object(struct cal_buffer *out, const msgpack_object *object);

/* [first, last], or nil for the empty span. */
void cal_pack_span(struct cal_buffer *out, struct cal_span span);

/* Each writes a header, which `size` bytes, `n` values or `n` pairs must follow. */
void cal_pack_bin(struct cal_buffer *out, size_t size);
void cal_pack_array(struct cal_buffer *out, size_t n);
void cal_pack_map(struct cal_buffer *out, size_t n);

/* A map of up to 65,535 pairs that counts them itself, for fields that may be left out:
 *
 *     struct cal_record record = cal_record_open(out);
 *     cal_pack_int(cal_record_key(&record, "count"), 3);
 */
struct cal_record {
    struct cal_buffer *out;
    size_t header_at;
    uint16_t n;
};

struct cal_record cal_record_open(struct cal_buffer *out);

/* Writes a key, and returns the buffer for its value. */
struct cal_buffer *cal_record_key(struct cal_record *record, const char *key);
struct cal_buffer *cal_record_text_key(struct cal_record *record, struct cal_text key);

/* An array that counts its items likewise. */
struct cal_list {
    struct cal_buffer *out;
    size_t header_at;
    uint32_t n;
};

struct cal_list cal_list_open(struct cal_buffer *out);

/* Returns the buffer for one more item. */
struct cal_buffer *cal_list_item(struct cal_list *list);

#endif
