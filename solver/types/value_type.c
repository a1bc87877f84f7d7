/* value_type.c: the text and the rules of scalar, tensor, vector and memref types. */
#include "solver/types/value_type.h"

#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/types/floats.h"
#include "solver/types/lexer.h"

enum { MAX_INTEGER_BITS = (1 << 24) - 1 }; /* MLIR's limit */

static const char *const containers[] = {[CAL_SCALAR] = "",
                                         [CAL_RANKED_TENSOR] = "tensor",
                                         [CAL_UNRANKED_TENSOR] = "tensor",
                                         [CAL_VECTOR] = "vector",
                                         [CAL_MEMREF] = "memref"};
static const char *const integers[] = {
    [CAL_ELEMENT_SIGNLESS] = "i", [CAL_ELEMENT_SIGNED] = "si", [CAL_ELEMENT_UNSIGNED] = "ui"};

int cal_value_type_verify_shape(const struct cal_value_type *value, struct cal_error *err)
{
    if ((size_t)value->container >= CAL_COUNT(containers))
        return CAL_FAIL(err, CAL_EINVALID, "%d is no kind of container", value->container);
    bool ranked = value->container != CAL_SCALAR && value->container != CAL_UNRANKED_TENSOR;
    if (value->rank < 0 || value->rank > (ranked ? CAL_MAX_RANK : 0))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the rank is %d; use 0 to %d, and 0 for a scalar or an unranked tensor",
                        value->rank, CAL_MAX_RANK);
    for (int d = 0; d < value->rank; d++) {
        if (value->container == CAL_VECTOR && value->shape[d] < 1)
            return CAL_FAIL(err, CAL_EINVALID, "a vector's sizes must be static and positive");
        if (value->shape[d] < CAL_DYNAMIC)
            return CAL_FAIL(err, CAL_EINVALID, "axis %d has size %" PRId64, d, value->shape[d]);
    }
    return 0;
}

int cal_value_type_verify(const struct cal_value_type *value, struct cal_error *err)
{
    int rc = cal_value_type_verify_shape(value, err);
    if (rc)
        return rc;
    if (value->element == CAL_ELEMENT_QUANTIZED && value->quantized)
        return cal_type_verify(value->quantized, err);
    bool valid = value->element == CAL_ELEMENT_FLOAT
                     ? value->real && cal_float_name(value->real)
                     : (size_t)value->element < CAL_COUNT(integers) && value->bits >= 0 &&
                           value->bits <= MAX_INTEGER_BITS;
    return valid ? 0
                 : CAL_FAIL(err, CAL_EINVALID,
                            "the element must be a float, an integer of up to %d bits or a "
                            "quantized type",
                            MAX_INTEGER_BITS);
}

static void write_value_type(const struct cal_value_type *value, struct cal_buffer *out)
{
    if (value->container != CAL_SCALAR)
        cal_buffer_printf(out, "%s<%s", containers[value->container],
                          value->container == CAL_UNRANKED_TENSOR ? "*x" : "");
    for (int d = 0; d < value->rank; d++) {
        if (value->shape[d] == CAL_DYNAMIC)
            cal_buffer_puts(out, "?x");
        else
            cal_buffer_printf(out, "%" PRId64 "x", value->shape[d]);
    }
    if (value->element == CAL_ELEMENT_QUANTIZED)
        cal_type_write(value->quantized, out);
    else if (value->element == CAL_ELEMENT_FLOAT)
        cal_buffer_puts(out, cal_float_name(value->real));
    else
        cal_buffer_printf(out, "%s%d", integers[value->element], value->bits);
    cal_buffer_puts(out, value->container != CAL_SCALAR ? ">" : "");
}

int cal_value_type_print(const struct cal_value_type *value, char **out, struct cal_error *err)
{
    int rc = cal_value_type_verify(value, err);
    if (rc)
        return rc;
    struct cal_buffer text = {0};
    write_value_type(value, &text);
    return cal_text_give(&text, out, err);
}

static void read_shape(struct cal_lexer *lexer, struct cal_value_type *value)
{
    if (value->container == CAL_RANKED_TENSOR && cal_lexer_take(lexer, '*')) {
        value->container = CAL_UNRANKED_TENSOR;
        cal_lexer_need(lexer, 'x', "\"x\" after \"*\"");
        return;
    }
    if (cal_lexer_sees(lexer, '*'))
        CAL_LEXER_REFUSE(lexer, lexer->at, "only a tensor may be unranked here; give the sizes");
    while (!lexer->rc) {
        if (value->container == CAL_VECTOR && cal_lexer_sees(lexer, '['))
            CAL_LEXER_REFUSE(lexer, lexer->at, "scalable sizes are not read; drop the brackets");
        size_t place = cal_lexer_place(lexer);
        int64_t size = cal_lexer_digits(lexer);
        if (size < 0 && !cal_lexer_take(lexer, '?'))
            return;
        if (size == INT64_MAX || value->rank == CAL_MAX_RANK)
            CAL_LEXER_CHECK(lexer, place,
                            CAL_FAIL(lexer->err, CAL_ELIMIT,
                                     "use up to %d sizes, each below %" PRId64, CAL_MAX_RANK,
                                     INT64_MAX));
        else
            value->shape[value->rank++] = size < 0 ? CAL_DYNAMIC : size;
        CAL_LEXER_CHECK(lexer, place, cal_value_type_verify_shape(value, lexer->err));
        cal_lexer_need(lexer, 'x', "\"x\" after a size");
    }
}

static struct cal_type *read_element(struct cal_lexer *lexer, struct cal_value_type *value)
{
    if (cal_lexer_sees(lexer, '!')) {
        value->element = CAL_ELEMENT_QUANTIZED;
        return cal_type_read(lexer);
    }
    size_t place = lexer->at;
    struct cal_text name = cal_lexer_name(lexer);
    value->real = cal_float_named(name);
    for (size_t i = CAL_ELEMENT_SIGNLESS; i < CAL_COUNT(integers); i++) {
        int64_t bits = cal_width_in(name, integers[i]);
        if (bits >= 0 && bits <= MAX_INTEGER_BITS) {
            value->element = (enum cal_element)i;
            value->bits = (int)bits;
        }
    }
    if (value->element == CAL_ELEMENT_FLOAT && !value->real)
        cal_lexer_expected(lexer, place, "a float, an integer or a \"!quant\" type");
    return NULL;
}

int cal_value_type_parse(const char *text, size_t size, struct cal_value_type *out,
                         struct cal_type **owned, struct cal_error *err)
{
    struct cal_lexer lexer = {.text = {text, size}, .err = err};
    struct cal_value_type value = {0};
    struct cal_text name = cal_lexer_name(&lexer);
    for (size_t i = CAL_RANKED_TENSOR; !value.container && i < CAL_COUNT(containers); i++)
        if (cal_text_is(name, containers[i]))
            value.container = (enum cal_container)i;
    if (value.container) {
        cal_lexer_need(&lexer, '<', "\"<\" and a shape");
        read_shape(&lexer, &value);
    } else {
        lexer.at = 0;
    }
    struct cal_type *quantized = read_element(&lexer, &value);
    if (value.container && cal_lexer_sees(&lexer, ','))
        CAL_LEXER_REFUSE(&lexer, lexer.at,
                         "encodings, layouts and memory spaces are not read; leave them out");
    if (value.container)
        cal_lexer_need(&lexer, '>', "\">\" after the element type");
    cal_lexer_need_end(&lexer);
    if (lexer.rc) {
        cal_type_free(quantized);
        return lexer.rc;
    }
    value.quantized = *owned = quantized;
    *out = value;
    return 0;
}
