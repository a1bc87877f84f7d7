#include "proto/pack.h"

#include <endian.h>

static int append(void *out, const char *bytes, size_t size)
{
    cal_buffer_append(out, bytes, size);
    return 0;
}

#define PACKER(out) (&(msgpack_packer){out, append})

void cal_pack_nil(struct cal_buffer *out)
{
    msgpack_pack_nil(PACKER(out));
}

void cal_pack_bool(struct cal_buffer *out, bool value)
{
    (value ? msgpack_pack_true : msgpack_pack_false)(PACKER(out));
}

void cal_pack_int(struct cal_buffer *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void cal_pack_float(struct cal_buffer *out, float value)
{
    msgpack_pack_float(PACKER(out), value);
}

void cal_pack_double(struct cal_buffer *out, double value)
{
    msgpack_pack_double(PACKER(out), value);
}

void cal_pack_text(struct cal_buffer *out, struct cal_text text)
{
    msgpack_pack_str(PACKER(out), text.size);
    cal_buffer_append(out, text.bytes, text.size);
}

void cal_pack_string(struct cal_buffer *out, const char *string)
{
    cal_pack_text(out, cal_text_of(string));
}

void cal_pack_bytes(struct cal_buffer *out, struct cal_text bytes)
{
    cal_pack_bin(out, bytes.size);
    cal_buffer_append(out, bytes.bytes, bytes.size);
}

void cal_pack_ints(struct cal_buffer *out, const int64_t *numbers, size_t n)
{
    cal_pack_array(out, n);
    for (size_t i = 0; i < n; i++)
        cal_pack_int(out, numbers[i]);
}

void cal_pack_object(struct cal_buffer *out, const msgpack_object *object)
{
    msgpack_pack_object(PACKER(out), object ? *object : (msgpack_object){0});
}

void cal_pack_span(struct cal_buffer *out, struct cal_span span)
{
    if (cal_span_is_empty(span)) {
        cal_pack_nil(out);
        return;
    }
    cal_pack_array(out, 2);
    cal_pack_int(out, span.first);
    cal_pack_int(out, span.last);
}

void cal_pack_bin(struct cal_buffer *out, size_t size)
{
    msgpack_pack_bin(PACKER(out), size);
}

void cal_pack_array(struct cal_buffer *out, size_t n)
{
    msgpack_pack_array(PACKER(out), n);
}

void cal_pack_map(struct cal_buffer *out, size_t n)
{
    msgpack_pack_map(PACKER(out), n);
}

struct cal_record cal_record_open(struct cal_buffer *out)
{
    static const unsigned char empty_map16[] = {0xDE, 0, 0};
    struct cal_record record = {out, out->size, 0};
    cal_buffer_append(out, empty_map16, sizeof empty_map16);
    return record;
}

struct cal_buffer *cal_record_key(struct cal_record *record, const char *key)
{
    return cal_record_text_key(record, cal_text_of(key));
}

struct cal_buffer *cal_record_text_key(struct cal_record *record, struct cal_text key)
{
    cal_pack_text(record->out, key);
    record->n++;
    if (!record->out->failed) {
        unsigned char *header = (unsigned char *)record->out->bytes + record->header_at;
        header[1] = record->n >> 8;
        header[2] = record->n & 0xFF;
    }
    return record->out;
}

struct cal_list cal_list_open(struct cal_buffer *out)
{
    static const unsigned char empty_array32[] = {0xDD, 0, 0, 0, 0};
    struct cal_list list = {out, out->size, 0};
    cal_buffer_append(out, empty_array32, sizeof empty_array32);
    return list;
}

struct cal_buffer *cal_list_item(struct cal_list *list)
{
    uint32_t n = htobe32(++list->n);
    if (!list->out->failed)
        memcpy(list->out->bytes + list->header_at + 1, &n, sizeof n);
    return list->out;
}
