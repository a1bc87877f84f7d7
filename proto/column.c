#include "proto/column.h"

#include <math.h>

#include "proto/pack.h"
#include "proto/read.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "columns are copied as they lie");

void cal_floats_pack(struct cal_buffer *out, const float *values, size_t n, enum cal_layout layout)
{
    if (layout == CAL_BINS) {
        cal_pack_bytes(out, (struct cal_text){(const char *)values, n * sizeof *values});
        return;
    }
    cal_pack_array(out, n);
    for (size_t i = 0; i < n; i++)
        cal_pack_float(out, values[i]);
}

/* Gives each loop over `copy` a constant width, which lets the compiler vectorize it. */
#define FOR_WIDTH(width, copy, ...)        \
    ((width) == 1   ? copy(1, __VA_ARGS__) \
     : (width) == 2 ? copy(2, __VA_ARGS__) \
     : (width) == 4 ? copy(4, __VA_ARGS__) \
                    : copy(8, __VA_ARGS__))

static inline void narrow(size_t width, char *restrict bytes, const uint64_t *restrict values,
                          size_t n)
{
    for (size_t i = 0; i < n; i++)
        memcpy(bytes + i * width, &values[i], width);
}

static inline void widen(size_t width, uint64_t *restrict values, const char *restrict bytes,
                         size_t n)
{
    for (size_t i = 0; i < n; i++) {
        uint64_t value = 0;
        memcpy(&value, bytes + i * width, width);
        values[i] = value;
    }
}

static uint64_t all_bits(const uint64_t *values, size_t n)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < n; i++)
        bits |= values[i];
    return bits;
}

static size_t width_for(uint64_t bits)
{
    return bits >> 32 ? 8 : bits >> 16 ? 4 : bits >> 8 ? 2 : 1;
}

/* Gives the room for the counts of a `bin`, or NULL. */
static char *open_counts(struct cal_buffer *out, size_t width, size_t n)
{
    cal_pack_bin(out, 1 + n * width);
    cal_buffer_append(out, &(char){(char)width}, 1);
    return cal_buffer_extend(out, n * width);
}

void cal_counts_pack(struct cal_buffer *out, const uint64_t *values, size_t n,
                     enum cal_layout layout)
{
    if (layout == CAL_ARRAYS) {
        cal_pack_array(out, n);
        for (size_t i = 0; i < n; i++)
            cal_pack_int(out, (int64_t)values[i]);
        return;
    }
    size_t width = width_for(all_bits(values, n));
    char *bytes = open_counts(out, width, n);
    if (bytes)
        FOR_WIDTH(width, narrow, bytes, values, n);
}

void cal_counts_pack_short(struct cal_buffer *out, const uint64_t *values, size_t n,
                           enum cal_layout layout)
{
    if (memcmp(values, values + 1, (n - 1) * sizeof *values) == 0)
        cal_pack_int(out, (int64_t)values[0]);
    else
        cal_counts_pack(out, values, n, layout);
}

void cal_ids_pack(struct cal_buffer *out, const uint32_t *restrict ids, size_t n)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < n; i++)
        bits |= ids[i];
    size_t width = width_for(bits);
    char *restrict bytes = open_counts(out, width, n);
    for (size_t i = 0; bytes && width == 1 && i < n; i++)
        bytes[i] = (char)ids[i];
    for (size_t i = 0; bytes && width == 2 && i < n; i++)
        memcpy(bytes + 2 * i, &(uint16_t){(uint16_t)ids[i]}, 2);
    if (bytes && width == 4)
        memcpy(bytes, ids, n * sizeof *ids);
}

/* The width that a `bin` of counts declares, or 0 if that does not fit it. */
static size_t width_of(msgpack_object_bin bin)
{
    size_t width = bin.size ? (unsigned char)bin.ptr[0] : 0;
    bool known = width == 1 || width == 2 || width == 4 || width == 8;
    return known && (bin.size - 1) % width == 0 ? width : 0;
}

size_t cal_floats_length(const msgpack_object *column)
{
    if (column->type == MSGPACK_OBJECT_BIN)
        return column->via.bin.size / sizeof(float);
    return column->type == MSGPACK_OBJECT_ARRAY ? column->via.array.size : 0;
}

size_t cal_counts_length(const msgpack_object *column)
{
    if (column->type != MSGPACK_OBJECT_BIN)
        return cal_floats_length(column);
    size_t width = width_of(column->via.bin);
    return width ? (column->via.bin.size - 1) / width : 0;
}

static int check_length(size_t length, size_t n, struct cal_error *err)
{
    if (length != n)
        return CAL_FAIL(err, CAL_EINVALID, "expected %zu entries, found %zu", n, length);
    return 0;
}

int cal_floats_read(const msgpack_object *column, float *values, size_t n, struct cal_error *err)
{
    bool is_bin = column->type == MSGPACK_OBJECT_BIN && column->via.bin.size % sizeof(float) == 0;
    if (!is_bin && column->type != MSGPACK_OBJECT_ARRAY)
        return cal_read_mismatch(column, "an array of numbers, or whole float32 values in bin",
                                 err);
    int rc = check_length(cal_floats_length(column), n, err);
    if (rc || n == 0)
        return rc;
    if (is_bin) {
        memcpy(values, column->via.bin.ptr, n * sizeof *values);
        return 0;
    }
    for (size_t i = 0; i < n; i++) {
        double real = 0;
        if (cal_read_real(&column->via.array.ptr[i], &real, err))
            return CAL_FAIL_AT(err, CAL_EINVALID, "entry %zu", i);
        values[i] = (float)real;
    }
    return 0;
}

static int read_packed_counts(const msgpack_object *column, uint64_t *values, size_t n,
                              struct cal_error *err)
{
    size_t width = width_of(column->via.bin);
    if (!width)
        return CAL_FAIL(err, CAL_EINVALID,
                        "bin must hold a width of 1, 2, 4 or 8, then whole counts of that width");
    int rc = check_length(cal_counts_length(column), n, err);
    if (rc)
        return rc;
    FOR_WIDTH(width, widen, values, column->via.bin.ptr + 1, n);
    if (width == 8 && all_bits(values, n) > INT64_MAX)
        return CAL_FAIL(err, CAL_EINVALID, "a count is not below 2^63");
    return 0;
}

int cal_counts_read(const msgpack_object *column, uint64_t *values, size_t n, struct cal_error *err)
{
    if (column->type == MSGPACK_OBJECT_BIN)
        return read_packed_counts(column, values, n, err);
    int64_t count = 0;
    if (column->type != MSGPACK_OBJECT_ARRAY) {
        int rc = cal_read_natural(column, &count, err);
        for (size_t i = 0; i < n; i++)
            values[i] = (uint64_t)count;
        return rc;
    }
    int rc = check_length(column->via.array.size, n, err);
    for (size_t i = 0; i < n && !rc; i++) {
        if (cal_read_natural(&column->via.array.ptr[i], &count, err))
            return CAL_FAIL_AT(err, CAL_EINVALID, "entry %zu", i);
        values[i] = (uint64_t)count;
    }
    return rc;
}
