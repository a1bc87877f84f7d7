#include <assert.h>
#include <inttypes.h>

#include "solver/types/type.h"

void cal_storage_write(struct cal_storage storage, struct cal_buffer *out)
{
    cal_buffer_printf(out, "%c%d", storage.is_signed ? 'i' : 'u', storage.bits);
    if (!cal_storage_equal(storage, cal_storage_of(storage.bits, storage.is_signed)))
        cal_buffer_printf(out, "<%" PRId64 ":%" PRId64 ">", storage.min, storage.max);
}

static void write_pair(const struct cal_type *type, size_t i, struct cal_buffer *out)
{
    cal_real_write(type->scales[i], out);
    if (type->zero_points[i])
        cal_buffer_printf(out, ":%" PRId64, type->zero_points[i]);
}

void cal_type_write(const struct cal_type *type, struct cal_buffer *out)
{
    assert(type->kind == CAL_TYPE_PER_LAYER || type->kind == CAL_TYPE_PER_AXIS);
    cal_buffer_puts(out, "!quant.uniform<");
    cal_storage_write(type->storage, out);
    cal_buffer_puts(out, ":");
    cal_buffer_puts(out, cal_float_name(type->expressed));
    if (type->kind == CAL_TYPE_PER_LAYER) {
        cal_buffer_puts(out, ", ");
        write_pair(type, 0, out);
    } else {
        cal_buffer_printf(out, ":%" PRId32 ", {", type->axis);
        for (size_t i = 0; i < type->n; i++) {
            cal_buffer_puts(out, i ? "," : "");
            write_pair(type, i, out);
        }
        cal_buffer_puts(out, "}");
    }
    cal_buffer_puts(out, ">");
}
