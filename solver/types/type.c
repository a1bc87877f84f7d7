#include "solver/types/type.h"

#include <stdio.h>
#include <stdlib.h>

#include "solver/types/floats.h"

struct cal_storage cal_storage_of(int bits, bool is_signed)
{
    int64_t levels = INT64_C(1) << (bits >= 1 && bits <= 32 ? bits : 0);
    int64_t min = is_signed ? -levels / 2 : 0;
    return (struct cal_storage){bits, is_signed, min, min + levels - 1, .real = CAL_FLOAT_NONE};
}

struct cal_storage cal_storage_of_float(enum cal_float real)
{
    if (real != CAL_FLOAT_F8E4M3FN && real != CAL_FLOAT_F8E5M2 && real != CAL_FLOAT_F4E2M1FN)
        return (struct cal_storage){0};
    int64_t greatest = (int64_t)cal_float_format(real)->greatest;
    return (struct cal_storage){real == CAL_FLOAT_F4E2M1FN ? 4 : 8, true, -greatest, greatest,
                                .real = real};
}

size_t cal_storage_size(struct cal_storage storage)
{
    return storage.bits <= 8 ? 1 : storage.bits <= 16 ? 2 : 4;
}

struct cal_storage_name cal_storage_name(struct cal_storage storage)
{
    if (cal_storage_is_float(storage)) {
        struct cal_storage_name name;
        snprintf(name.text, sizeof name.text, "%s", cal_float_name(storage.real));
        return name;
    }
    /* A solution names a format for each tensor, and snprintf would take much of its time. */
    struct cal_storage_name name = {
        {storage.is_signed ? 'i' : 'u', (char)('0' + storage.bits / 10)}};
    name.text[1 + (storage.bits >= 10)] = (char)('0' + storage.bits % 10);
    return name;
}

int64_t cal_storage_wrap(int64_t value, int bits, bool is_signed)
{
    int64_t levels = INT64_C(1) << bits, low = value & (levels - 1);
    return is_signed && low >= levels / 2 ? low - levels : low;
}

bool cal_storage_fits(struct cal_storage storage, int64_t value)
{
    return cal_storage_wrap(value, storage.bits, storage.is_signed) == value;
}

static double scale_at(const struct cal_type *type, size_t i)
{
    return type->kind == CAL_TYPE_SUB_CHANNEL ? cal_float_round(type->expressed, type->scales[i])
                                              : type->scales[i];
}

static const void *append(char **end, const void *items, size_t size)
{
    if (!size)
        return NULL;
    *end += size;
    return memcpy(*end - size, items, size);
}

int cal_type_new(const struct cal_type *fields, struct cal_type **out, struct cal_error *err)
{
    int rc = cal_type_verify(fields, err);
    if (rc)
        return rc;
    size_t points_size = fields->n * sizeof *fields->zero_points;
    size_t shape_size = (size_t)fields->rank * sizeof *fields->shape;
    size_t blocks_size = fields->n_blocks * sizeof *fields->blocks;
    size_t table_size = cal_table_size(fields->storage) * sizeof *fields->storage.table;
    struct cal_type *type = malloc(sizeof *type + fields->n * sizeof(double) + points_size +
                                   shape_size + blocks_size + table_size);
    if (!type)
        return CAL_FAIL_NOMEM(err);
    *type = *fields;
    double *scales = (double *)(type + 1);
    for (size_t i = 0; i < fields->n; i++)
        scales[i] = scale_at(fields, i);
    char *end = (char *)(scales + fields->n);
    type->scales = fields->n ? scales : NULL;
    type->zero_points = append(&end, fields->zero_points, points_size);
    type->shape = append(&end, fields->shape, shape_size);
    type->blocks = append(&end, fields->blocks, blocks_size);
    type->storage.table = append(&end, fields->storage.table, table_size);
    *out = type;
    return 0;
}

void cal_type_free(struct cal_type *type)
{
    free(type);
}

bool cal_type_equal(const struct cal_type *a, const struct cal_type *b)
{
    if (a == b)
        return true;
    bool equal = a->kind == b->kind && a->expressed == b->expressed &&
                 cal_storage_equal(a->storage, b->storage) && a->n == b->n && a->axis == b->axis &&
                 a->rank == b->rank && a->n_blocks == b->n_blocks && a->min == b->min &&
                 a->max == b->max;
    for (size_t i = 0; equal && i < a->n; i++)
        equal = scale_at(a, i) == scale_at(b, i) && a->zero_points[i] == b->zero_points[i];
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->shape[i] == b->shape[i];
    for (size_t i = 0; equal && i < a->n_blocks; i++)
        equal = a->blocks[i].axis == b->blocks[i].axis && a->blocks[i].size == b->blocks[i].size;
    return equal;
}

bool cal_type_is_fixed_point(const struct cal_type *type)
{
    bool fixed = cal_type_is_uniform(type) && type->storage.is_signed &&
                 cal_storage_is_integer(type->storage);
    for (size_t i = 0; fixed && i < type->n; i++)
        fixed = type->zero_points[i] == 0;
    return fixed;
}
