/* types.c: `type`, `quantize` and `dequantize`, which need no daemon. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "client/cli/array_file.h"
#include "client/cli/commands.h"
#include "client/cli/file.h"
#include "client/cli/output.h"
#include "solver/base/array.h"
#include "solver/stats/public.h"
#include "solver/types/format.h"

/* A quantized type, bare or as the element of a container. */
struct operand {
    struct cal_value_type value;
    struct cal_type *type;
};

static int parse(struct cal_text text, struct operand *out, struct cal_error *err)
{
    int rc = cal_value_type_parse(text.bytes, text.size, &out->value, &out->type, err);
    if (!rc && !out->type)
        return CAL_FAIL(err, CAL_EINVALID,
                        "column 1: expected a quantized type, such as !quant.uniform<i8:f32, 0.5>");
    if (!rc && out->value.container != CAL_SCALAR)
        rc = cal_type_check_shape(out->type, &out->value, err);
    return rc;
}

/* "@FILE" names a file, since thousands of scales do not fit a command line. */
static int read_operand(const char *word, struct operand *out, struct cal_error *err)
{
    if (*word != '@')
        return parse(cal_text_of(word), out, err);
    struct cal_buffer text = {0};
    int rc = cal_file_read(word + 1, &text, err);
    if (!rc) {
        if (text.size >= 3 && memcmp(text.bytes, "\xEF\xBB\xBF", 3) == 0)
            cal_buffer_consume(&text, 3);
        if (text.size >= 2 && (memchr(text.bytes, 0, 2) || (uint8_t)*text.bytes >= 0xFE))
            rc = CAL_FAIL(err, CAL_EINVALID, "this looks like UTF-16; save it as UTF-8");
        if (rc || (rc = parse(cal_buffer_text(&text), out, err)))
            cal_error_prefix(err, "%s", word + 1);
    }
    cal_buffer_fini(&text);
    return rc;
}

int cal_command_type(const struct cal_args *args, struct cal_error *err)
{
    struct operand operand = {0};
    char *text = NULL;
    int rc = read_operand(args->operands[0], &operand, err);
    if (!rc && !(rc = cal_value_type_print(&operand.value, &text, err)))
        puts(text);
    free(text);
    cal_type_free(operand.type);
    return rc;
}

static int read_rounding(const struct cal_args *args, enum cal_rounding *out, struct cal_error *err)
{
    static const char *const names[] = {
        [CAL_ROUND_EVEN] = "even", [CAL_ROUND_AWAY] = "away", [CAL_ROUND_TRUNC] = "trunc"};
    const char *name = args->options[CAL_OPT_ROUNDING];
    for (size_t i = 0; i < CAL_COUNT(names); i++) {
        if (!name || strcmp(name, names[i]) == 0) {
            *out = (enum cal_rounding)i;
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EUSAGE, "--rounding is \"%s\"; use even, away or trunc", name);
}

static int check_container(const struct cal_value_type *value, const struct cal_npy *array,
                           struct cal_error *err)
{
    if (value->container == CAL_SCALAR || value->container == CAL_UNRANKED_TENSOR)
        return 0;
    if (value->rank != array->rank)
        return CAL_FAIL(err, CAL_EINVALID, "the array has rank %d, and the type rank %d",
                        array->rank, value->rank);
    for (int d = 0; d < value->rank; d++)
        if (value->shape[d] != CAL_DYNAMIC && value->shape[d] != array->shape[d])
            return CAL_FAIL(err, CAL_EINVALID,
                            "axis %d has size %" PRId64 " in the array, and %" PRId64
                            " in the type",
                            d, array->shape[d], value->shape[d]);
    return 0;
}

/* Fresh memory faults at every page, which for small pages takes longer than the conversion. */
static void ask_for_huge_pages(char *room, size_t size)
{
    enum { HUGE_PAGE = 2 << 20 };
    size_t head = -(uintptr_t)room % HUGE_PAGE;
    if (room && size > head + HUGE_PAGE)
        (void)madvise(room + head, (size - head) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

/* Gives the room for the values, or NULL without memory. */
static void *start_file(struct cal_npy_element element, const struct cal_npy *like,
                        struct cal_buffer *file)
{
    cal_npy_write_header(element, like->rank, like->shape, file);
    char *room = cal_buffer_extend(file, like->n * element.size);
    ask_for_huge_pages(room, like->n * element.size);
    return room;
}

static void warn_of_nan(const struct cal_type *type, const struct cal_tensor *tensor)
{
    struct cal_summary summary;
    cal_summary_init(&summary);
    int64_t code = cal_storage_is_integer(type->storage) ? (int64_t)cal_storage_least(type->storage)
                                                         : cal_storage_code(type->storage, NAN);
    if (!cal_summary_add(&summary, tensor, &(struct cal_observe_options){0}, NULL) && summary.nan)
        fprintf(stderr,
                "calibrant: warning: NaN is stored as %" PRId64 ", and the array has %" PRIu64 "\n",
                code, summary.nan);
    cal_summary_fini(&summary);
}

static int quantize(const struct cal_type *type, const struct cal_npy *array,
                    enum cal_rounding rounding, struct cal_buffer *file, struct cal_error *err)
{
    struct cal_npy_element element = {cal_codes_are_signed(type->storage) ? 'i' : 'u',
                                      cal_storage_size(type->storage)};
    struct cal_tensor tensor = cal_npy_tensor(array);
    void *out = start_file(element, array, file);
    int rc = out ? cal_quantize(type, &tensor, rounding, out, array->n, err) : CAL_FAIL_NOMEM(err);
    if (!rc)
        warn_of_nan(type, &tensor);
    return rc;
}

static int dequantize(const struct cal_type *type, const struct cal_npy *array,
                      struct cal_buffer *file, struct cal_error *err)
{
    /* NumPy has no bf16, and float32 holds every one. */
    size_t size = type->expressed == CAL_FLOAT_F16 ? 2 : type->expressed == CAL_FLOAT_F64 ? 8 : 4;
    struct cal_npy_element element = {'f', size};
    struct cal_int_tensor tensor = cal_npy_int_tensor(array);
    void *out = start_file(element, array, file);
    return out ? cal_dequantize(type, &tensor, cal_npy_dtype(element), out, array->n, err)
               : CAL_FAIL_NOMEM(err);
}

static int write_file(const char *path, struct cal_text bytes, struct cal_error *err)
{
    struct cal_output output;
    int rc = cal_output_open(path, CAL_OUTPUT_RESULT, &output, err);
    return cal_output_close(&output, rc ? rc : cal_output_write(&output, bytes, err), err);
}

static int convert_file(const char *path, enum cal_npy_numbers from, const struct operand *operand,
                        enum cal_rounding rounding, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_array_file in;
    int rc = cal_array_file_open(path, from, &in, err);
    if (!rc &&
        ((rc = check_container(&operand->value, &in.array, err)) ||
         (rc = from == CAL_NPY_FLOATS ? quantize(operand->type, &in.array, rounding, out, err)
                                      : dequantize(operand->type, &in.array, out, err))))
        cal_error_prefix(err, "%s", path);
    return cal_array_file_close(&in, rc, err);
}

static int convert(const struct cal_args *args, enum cal_npy_numbers from, struct cal_error *err)
{
    struct cal_buffer out = {0};
    struct operand operand = {0};
    enum cal_rounding rounding;
    int rc;
    if (!(rc = read_rounding(args, &rounding, err)) &&
        !(rc = read_operand(args->operands[0], &operand, err)) &&
        !(rc = convert_file(args->operands[1], from, &operand, rounding, &out, err)))
        rc = write_file(args->operands[2], cal_buffer_text(&out), err);
    cal_buffer_fini(&out);
    cal_type_free(operand.type);
    return rc;
}

int cal_command_quantize(const struct cal_args *args, struct cal_error *err)
{
    return convert(args, CAL_NPY_FLOATS, err);
}

int cal_command_dequantize(const struct cal_args *args, struct cal_error *err)
{
    return convert(args, CAL_NPY_INTEGERS, err);
}
