/* A file is "\x93NUMPY", a major and a minor version, the header's length in 2 (version 1) or 4
 * little-endian bytes, the header, and the values. The header is a Python literal such as
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
 */
#include "client/cli/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "solver/base/array.h"

#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<')

struct header {
    struct cal_text descr;
    bool fortran_order;
};

static struct cal_text after(struct cal_text text, size_t n)
{
    return (struct cal_text){text.bytes + n, text.size - n};
}

static bool starts_with(struct cal_text text, const char *start)
{
    return text.size >= strlen(start) && memcmp(text.bytes, start, strlen(start)) == 0;
}

static void skip_space(struct cal_text *rest)
{
    while (rest->size && isspace((unsigned char)*rest->bytes))
        *rest = after(*rest, 1);
}

/* Each take_* removes a token from the front of `rest`, if it stands there. */
static bool take(struct cal_text *rest, const char *token)
{
    skip_space(rest);
    if (!starts_with(*rest, token))
        return false;
    *rest = after(*rest, strlen(token));
    return true;
}

static bool take_string(struct cal_text *rest, struct cal_text *out)
{
    if (!take(rest, "'") && !take(rest, "\""))
        return false;
    const char *end = memchr(rest->bytes, rest->bytes[-1], rest->size);
    if (!end)
        return false;
    *out = (struct cal_text){rest->bytes, end - rest->bytes};
    *rest = after(*rest, out->size + 1);
    return true;
}

static bool take_size(struct cal_text *rest, int64_t *out)
{
    skip_space(rest);
    size_t n = 0;
    for (*out = 0; n < rest->size && isdigit((unsigned char)rest->bytes[n]); n++)
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, rest->bytes[n] - '0', out))
            return false;
    *rest = after(*rest, n);
    take(rest, "L"); /* as Python 2 wrote it */
    return n > 0;
}

/* After an item of a tuple or dict stands a comma or the closing bracket, which this leaves. */
static bool take_separator(struct cal_text *rest, const char *closing)
{
    return take(rest, ",") || starts_with(*rest, closing);
}

static int damaged(const char *wanted, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_EINVALID, "the .npy header is damaged: expected %s", wanted);
}

static int read_shape(struct cal_text *rest, struct cal_npy *out, struct cal_error *err)
{
    if (!take(rest, "("))
        return damaged("a tuple as the shape", err);
    for (out->rank = 0; !take(rest, ")"); out->rank++) {
        if (out->rank == CAL_MAX_RANK)
            return CAL_FAIL(err, CAL_ELIMIT, "the array has over %d axes", CAL_MAX_RANK);
        if (!take_size(rest, &out->shape[out->rank]) || !take_separator(rest, ")"))
            return damaged("sizes in the shape", err);
    }
    return 0;
}

static int read_header(struct cal_text rest, struct header *header, struct cal_npy *out,
                       struct cal_error *err)
{
    static const char keys[] = "the keys descr, fortran_order and shape, once each";
    bool has_order = false, has_shape = false;
    if (!take(&rest, "{"))
        return damaged("a dict", err);
    while (!take(&rest, "}")) {
        struct cal_text key;
        if (!take_string(&rest, &key) || !take(&rest, ":"))
            return damaged(keys, err);
        if (cal_text_is(key, "descr") && !header->descr.bytes) {
            if (take(&rest, "["))
                return CAL_FAIL(err, CAL_EINVALID, "the array has named fields; save one of them");
            if (!take_string(&rest, &header->descr))
                return damaged("a string as descr", err);
        } else if (cal_text_is(key, "fortran_order") && !has_order) {
            has_order = true;
            header->fortran_order = take(&rest, "True");
            if (!header->fortran_order && !take(&rest, "False"))
                return damaged("True or False as fortran_order", err);
        } else if (cal_text_is(key, "shape") && !has_shape) {
            has_shape = true;
            int rc = read_shape(&rest, out, err);
            if (rc)
                return rc;
        } else {
            return damaged(keys, err);
        }
        if (!take_separator(&rest, "}"))
            return damaged("a comma between keys", err);
    }
    skip_space(&rest);
    if (rest.size)
        return damaged("nothing after the dict", err);
    return header->descr.bytes && has_order && has_shape ? 0 : damaged(keys, err);
}

static int split(struct cal_text bytes, struct cal_text *header, struct cal_text *values,
                 struct cal_error *err)
{
    if (starts_with(bytes, "PK"))
        return CAL_FAIL(err, CAL_EINVALID,
                        "this is a zip archive, as .npz and .pt files are; "
                        "write one array with numpy.save");
    if (!starts_with(bytes, "\x93NUMPY"))
        return CAL_FAIL(err, CAL_EINVALID, "this is not a .npy file; write it with numpy.save");
    const uint8_t *raw = (const uint8_t *)bytes.bytes;
    size_t start = bytes.size > 6 && raw[6] == 1 ? 10 : 12, size = 0;
    if (bytes.size >= start) {
        if (raw[6] < 1 || raw[6] > 3 || raw[7] != 0)
            return CAL_FAIL(err, CAL_EINVALID, "the .npy version is %d.%d; use 1.0, 2.0 or 3.0",
                            raw[6], raw[7]);
        for (size_t at = start; at-- > 8;)
            size = size << 8 | raw[at];
    }
    if (bytes.size < start || bytes.size - start < size)
        return CAL_FAIL(err, CAL_EINVALID, "the file is cut short within its header");
    *header = (struct cal_text){bytes.bytes + start, size};
    *values = after(bytes, start + size);
    return 0;
}

/* NumPy's users know dtypes by name, and "f16" is not the float16 that it seems to be. */
static const char *explain(struct cal_text descr)
{
    static const struct {
        const char *start, *meaning;
    } dtypes[] = {
        {"f16", " (longdouble, whose bits differ between machines)"},
        {"f12", " (longdouble, whose bits differ between machines)"},
        {"V", " (raw bytes, as NumPy saves bfloat16 and float8)"},
        {"f", " (floats)"},
        {"i", " (integers)"},
        {"u", " (integers)"},
        {"b", " (booleans)"},
        {"c", " (complex numbers)"},
        {"O", " (Python objects)"},
        {"U", " (text)"},
        {"S", " (text)"},
    };
    for (size_t i = 0; descr.size && i < CAL_COUNT(dtypes); i++)
        if (starts_with(after(descr, 1), dtypes[i].start))
            return dtypes[i].meaning;
    return "";
}

/* A descr is a byte order, a kind and a size, as in "<f4". A single byte has the order "|". */
static int read_element(struct cal_text descr, enum cal_npy_numbers numbers,
                        struct cal_npy_element *out, struct cal_error *err)
{
    bool floats = numbers == CAL_NPY_FLOATS;
    const char *allowed[] = {"<>=|", floats ? "f" : "iu", floats ? "248" : "1248"};
    bool known = descr.size == CAL_COUNT(allowed);
    for (size_t i = 0; known && i < descr.size; i++)
        known = descr.bytes[i] && strchr(allowed[i], descr.bytes[i]);
    if (!known)
        return CAL_FAIL(err, CAL_EINVALID, "the dtype is '%.*s'%s; use %s",
                        (int)CAL_MIN(descr.size, 32), descr.bytes, explain(descr),
                        floats ? "float16, float32 or float64" : "integers, such as int8");
    *out = (struct cal_npy_element){descr.bytes[1], (size_t)(descr.bytes[2] - '0')};
    return 0;
}

/* Sets the strides, and checks that the shape accounts for exactly `size` bytes. */
static int lay_out(struct cal_npy *array, bool fortran_order, size_t element_size, size_t size,
                   struct cal_error *err)
{
    int64_t span = (int64_t)element_size;
    bool empty = false;
    for (int i = 0; i < array->rank; i++) {
        int axis = fortran_order ? i : array->rank - 1 - i;
        array->strides[axis] = span / (int64_t)element_size;
        empty |= array->shape[axis] == 0;
        if (__builtin_mul_overflow(span, CAL_MAX(array->shape[axis], 1), &span))
            return CAL_FAIL(err, CAL_ELIMIT, "the shape is too large for any file");
    }
    size_t needed = empty ? 0 : (size_t)span;
    if (size != needed)
        return CAL_FAIL(err, CAL_EINVALID, "the shape needs %zu bytes, and the file has %zu: %s",
                        needed, size,
                        size < needed ? "it is cut short" : "it may hold several arrays");
    return 0;
}

static void swap_bytes(char *values, size_t size, size_t element_size)
{
    for (char *element = values; element < values + size; element += element_size) {
        for (char *low = element, *high = element + element_size - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
    }
}

int cal_npy_read(struct cal_text bytes, enum cal_npy_numbers numbers, struct cal_npy *out,
                 struct cal_error *err)
{
    struct cal_text text, values;
    struct header header = {0};
    struct cal_npy array = {0};
    int rc = split(bytes, &text, &values, err);
    if (rc || (rc = read_header(text, &header, &array, err)))
        return rc;
    if ((rc = read_element(header.descr, numbers, &array.element, err)) ||
        (rc = lay_out(&array, header.fortran_order, array.element.size, values.size, err)))
        return rc;

    array.n = values.size / array.element.size;
    array.data = values.size ? values.bytes : NULL;
    bool swapped = header.descr.bytes[0] == (NATIVE_ORDER == '>' ? '<' : '>');
    if (values.size && (swapped || (uintptr_t)values.bytes % array.element.size)) {
        array.copy = malloc(values.size);
        if (!array.copy)
            return CAL_FAIL_NOMEM(err);
        array.data = memcpy(array.copy, values.bytes, values.size);
        if (swapped)
            swap_bytes(array.copy, values.size, array.element.size);
    }
    *out = array;
    return 0;
}

void cal_npy_fini(struct cal_npy *array)
{
    free(array->copy);
}

void cal_npy_write_header(struct cal_npy_element element, int rank, const int64_t *shape,
                          struct cal_buffer *out)
{
    enum { START = 10, ALIGNMENT = 64 };
    cal_buffer_append(out, "\x93NUMPY\1\0\0\0", START);
    cal_buffer_printf(out, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                      element.size == 1 ? '|' : NATIVE_ORDER, element.kind, element.size);
    for (int d = 0; d < rank; d++)
        cal_buffer_printf(out, "%s%" PRId64, d ? ", " : "", shape[d]);
    cal_buffer_puts(out, rank == 1 ? ",), }" : "), }");
    cal_buffer_printf(out, "%*s", (int)(ALIGNMENT - out->size % ALIGNMENT), "\n");
    if (!out->failed) {
        out->bytes[START - 2] = (char)((out->size - START) & 0xFF);
        out->bytes[START - 1] = (char)((out->size - START) >> 8);
    }
}
