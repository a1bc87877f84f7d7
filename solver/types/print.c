#include <inttypes.h>

#include "solver/types/floats.h"
#include "solver/types/type.h"

/* MLIR prints seven digits of an item whatever that loses. Where it would, this prints more. */
static void write_table(struct cal_storage storage, struct cal_buffer *out)
{
    cal_buffer_printf(out, "!quant.quantile<%s%d:%s, ", storage.is_signed ? "i" : "ui",
                      storage.bits, cal_float_name(storage.real));
    for (size_t i = 0; i < cal_table_size(storage); i++) {
        cal_buffer_puts(out, i ? "," : "{");
        cal_real_write(storage.table[i], out);
    }
    cal_buffer_puts(out, "}");
}

void cal_storage_write(struct cal_storage storage, struct cal_buffer *out)
{
    struct cal_storage whole = cal_storage_whole(storage);
    if (storage.table)
        write_table(storage, out);
    else
        cal_buffer_puts(out, cal_storage_name(storage).text);
    if (storage.min != whole.min || storage.max != whole.max)
        cal_buffer_printf(out, "%s<%" PRId64 ":%" PRId64 ">", storage.table ? ", " : "",
                          storage.min, storage.max);
    cal_buffer_puts(out, storage.table ? ">" : "");
}

static void write_pair(const struct cal_type *type, size_t i, struct cal_buffer *out)
{
    int64_t zero_point = type->zero_points[i];
    if (type->kind == CAL_TYPE_SUB_CHANNEL) {
        cal_scale_write(cal_float_round(type->expressed, type->scales[i]), type->expressed, out);
        zero_point = cal_storage_spell(type->storage, zero_point);
    } else {
        cal_real_write(type->scales[i], out);
    }
    if (zero_point)
        cal_buffer_printf(out, ":%" PRId64, zero_point);
}

static void write_per_axis(const struct cal_type *type, struct cal_buffer *out)
{
    cal_buffer_printf(out, ":%" PRId32 ", {", type->axis);
    for (size_t i = 0; i < type->n; i++) {
        cal_buffer_puts(out, i ? "," : "");
        write_pair(type, i, out);
    }
    cal_buffer_puts(out, "}");
}

static void write_list(const struct cal_type *type, int depth, size_t *next, struct cal_buffer *out)
{
    for (int64_t i = 0; i < type->shape[depth]; i++) {
        cal_buffer_puts(out, i ? ", " : "{");
        if (depth + 1 < type->rank)
            write_list(type, depth + 1, next, out);
        else
            write_pair(type, (*next)++, out);
    }
    cal_buffer_puts(out, "}");
}

static void write_sub_channel(const struct cal_type *type, struct cal_buffer *out)
{
    cal_buffer_puts(out, ":{");
    for (size_t i = 0; i < type->n_blocks; i++)
        cal_buffer_printf(out, "%s%" PRId32 ":%" PRId64, i ? ", " : "", type->blocks[i].axis,
                          type->blocks[i].size);
    cal_buffer_puts(out, "}, ");
    write_list(type, 0, &(size_t){0}, out);
}

void cal_type_write(const struct cal_type *type, struct cal_buffer *out)
{
    if (type->kind == CAL_TYPE_CALIBRATED) {
        cal_buffer_printf(out, "!quant.calibrated<%s<", cal_float_name(type->expressed));
        cal_real_write(type->min, out);
        cal_buffer_puts(out, ":");
        cal_real_write(type->max, out);
        cal_buffer_puts(out, ">>");
        return;
    }
    cal_buffer_puts(out, type->kind == CAL_TYPE_ANY ? "!quant.any<" : "!quant.uniform<");
    cal_storage_write(type->storage, out);
    cal_buffer_puts(out, type->expressed ? ":" : "");
    cal_buffer_puts(out, cal_float_name(type->expressed));
    if (type->kind == CAL_TYPE_PER_LAYER) {
        cal_buffer_puts(out, ", ");
        write_pair(type, 0, out);
    } else if (type->kind == CAL_TYPE_PER_AXIS) {
        write_per_axis(type, out);
    } else if (type->kind == CAL_TYPE_SUB_CHANNEL) {
        write_sub_channel(type, out);
    }
    cal_buffer_puts(out, ">");
}

int cal_text_give(struct cal_buffer *text, char **out, struct cal_error *err)
{
    if (cal_buffer_string(text)) {
        *out = text->bytes;
        return 0;
    }
    cal_buffer_fini(text);
    return CAL_FAIL_NOMEM(err);
}

int cal_type_print(const struct cal_type *type, char **out, struct cal_error *err)
{
    int rc = cal_type_verify(type, err);
    if (rc)
        return rc;
    struct cal_buffer text = {0};
    cal_type_write(type, &text);
    return cal_text_give(&text, out, err);
}
