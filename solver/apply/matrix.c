#include "solver/apply/matrix.h"

#include <string.h>

#include "solver/base/array.h"
#include "solver/types/element.h"

/* A tile has fewer rows where it would pass this many values, but no fewer than fill a vector. */
enum { TILE_VALUES = 1 << 21, LEAST_TILE_ROWS = 16 };

static size_t scales_along(const struct cal_type *type, int axis)
{
    if (type->kind == CAL_TYPE_SUB_CHANNEL)
        return (size_t)type->shape[axis];
    return type->kind == CAL_TYPE_PER_AXIS && type->axis == axis ? type->n : 1;
}

/* Repeats `n` indices for `count` places along a slower axis, `step` apart. Gives their number. */
static size_t spread(const struct cal_matrix *m, struct cal_indices *indices, size_t n, int axis,
                     size_t count, size_t step)
{
    const struct cal_tensor *weight = &m->layer->weight;
    size_t dense = 1, scale = 1, block = (size_t)weight->shape[axis] / scales_along(m->type, axis);
    for (int d = axis + 1; d < weight->rank; d++) {
        dense *= (size_t)weight->shape[d];
        scale *= scales_along(m->type, d);
    }
    ptrdiff_t source = weight->strides ? weight->strides[axis] : (ptrdiff_t)dense;
    /* The groups of a transposed convolution lie along its input axis, `n` outputs apart. */
    size_t channel = axis == m->layer->out_axis || axis == m->layer->in_axis;
    channel = axis == m->layer->in_axis && indices == m->rows ? n : channel;
    for (size_t i = 1, at = step; i < count; i++, at += step)
        for (size_t j = 0; j < n; j++)
            indices[i * n + j] = (struct cal_indices){
                indices[j].source + (ptrdiff_t)at * source, indices[j].dense + at * dense,
                indices[j].scale + at / block * scale, indices[j].channel + i * channel};
    return n * count;
}

/* Where nothing is summed, any split will do. */
static bool is_column_axis(const struct cal_layer *layer, int axis)
{
    if (layer->in_axis != CAL_NO_AXIS)
        return axis == layer->in_axis || axis >= cal_first_tap(layer);
    return axis != (layer->out_axis == CAL_NO_AXIS ? layer->weight.rank - 1 : layer->out_axis);
}

static void find_partners(struct cal_matrix *m, const size_t *lengths, const size_t *steps)
{
    const struct cal_layer *layer = m->layer;
    for (size_t i = 0, previous = 0; i < m->n_columns; i++) {
        size_t column = 0;
        for (size_t k = layer->pair_axes.n, rest = i; k-- > 0;) {
            int64_t axis = layer->pair_axes.values[k];
            column += rest % lengths[axis] * steps[axis];
            rest /= lengths[axis];
        }
        previous = i % 2 ? previous : column;
        m->partners[column] = previous;
        m->partners[previous] = column;
    }
}

bool cal_matrix_init(struct cal_matrix *m, const struct cal_layer *layer,
                     const struct cal_layer_sizes *sizes, const struct cal_type *type,
                     struct cal_arena *arena)
{
    *m = (struct cal_matrix){layer, sizes, type, .n_rows = 1, .n_columns = 1, .n_taps = 1};
    size_t groups = (size_t)layer->groups, lengths[CAL_MAX_RANK], steps[CAL_MAX_RANK];
    bool divides_inputs = layer->in_axis == 0;
    for (int d = layer->weight.rank; d-- > 0;) {
        lengths[d] = (size_t)layer->weight.shape[d] / (d == 0 && divides_inputs ? groups : 1);
        steps[d] = m->n_columns;
        *(is_column_axis(layer, d) ? &m->n_columns : &m->n_rows) *= lengths[d];
        m->n_taps *= d >= cal_first_tap(layer) ? lengths[d] : 1;
    }
    m->n_rows *= divides_inputs ? groups : 1;
    m->n_channels = sizes->n_inputs / groups;
    m->group_rows = m->n_rows / groups;
    m->rows = CAL_NEW(arena, struct cal_indices, m->n_rows);
    m->columns = CAL_NEW(arena, struct cal_indices, m->n_columns);
    m->partners = layer->pair_axes.n ? CAL_NEW(arena, size_t, m->n_columns) : NULL;
    struct cal_int_list floats = layer->reading.float_channels;
    m->sides = floats.n ? CAL_NEW(arena, size_t, m->n_columns) : NULL;
    if (arena->failed)
        return false;

    size_t n_rows = 1, n_columns = 1;
    for (int d = layer->weight.rank; d-- > 0;) {
        if (is_column_axis(layer, d))
            n_columns = spread(m, m->columns, n_columns, d, lengths[d], 1);
        else
            n_rows = spread(m, m->rows, n_rows, d, lengths[d], 1);
    }
    if (divides_inputs)
        spread(m, m->rows, n_rows, 0, groups, (size_t)layer->weight.shape[0] / groups);
    if (m->partners)
        find_partners(m, lengths, steps);
    for (size_t i = 0; m->sides && i < floats.n * m->n_taps; i++)
        m->sides[(size_t)floats.values[i / m->n_taps] * m->n_taps + i % m->n_taps] = i + 1;
    return true;
}

float *cal_tile_floats(struct cal_arena *arena, size_t n)
{
    char *bytes = (char *)CAL_NEW(arena, float, n + CAL_CACHE_LINE / sizeof(float));
    return bytes ? (float *)(bytes + -(uintptr_t)bytes % CAL_CACHE_LINE) : NULL;
}

bool cal_tile_init(struct cal_tile *tile, const struct cal_matrix *m, struct cal_arena *arena)
{
    size_t most = CAL_MAX(TILE_VALUES / m->n_columns / LEAST_TILE_ROWS, 1) * LEAST_TILE_ROWS;
    most = CAL_MIN(CAL_MIN(most, CAL_TILE_ROWS), m->group_rows);
    *tile = (struct cal_tile){.matrix = m, .most = most};
    tile->values = cal_tile_floats(arena, most * m->n_columns);
    tile->codes = cal_tile_floats(arena, most * m->n_columns);
    size_t n_side = m->layer->reading.float_channels.n * m->n_taps;
    tile->side = CAL_NEW(arena, float, most *n_side);
    tile->absorbed = CAL_NEW(arena, float, most *n_side);
    return !arena->failed;
}

static bool rows_are_adjacent(const struct cal_tile *tile, bool in_source)
{
    const struct cal_indices *rows = tile->matrix->rows + tile->first;
    for (size_t r = 1; r < tile->n; r++)
        if (in_source ? rows[r].source != rows[r - 1].source + 1
                      : rows[r].dense != rows[r - 1].dense + 1)
            return false;
    return true;
}

/* Columns that are transposed at a time, so that both sides use whole cache lines. */
enum { STRIP = 16 };

CAL_WIDE static void load(const struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_indices *rows = m->rows + tile->first, *columns = m->columns;
    const struct cal_tensor weight = m->layer->weight;
    const size_t n = tile->n;
    const ptrdiff_t size = (ptrdiff_t)cal_dtype_size(weight.dtype);
    if (weight.dtype == CAL_F32 && rows_are_adjacent(tile, true)) {
        for (size_t c = 0; c < m->n_columns; c++)
            memcpy(tile->values + c * n,
                   (const char *)weight.data + (rows[0].source + columns[c].source) * size,
                   n * sizeof(float));
        return;
    }
    for (size_t start = 0; start < m->n_columns; start += STRIP) {
        size_t end = CAL_MIN(start + STRIP, m->n_columns);
        for (size_t r = 0; r < n; r++) {
            const char *row = (const char *)weight.data + rows[r].source * size;
            float *to = tile->values + r;
            for (size_t c = start; weight.dtype == CAL_F32 && c < end; c++)
                memcpy(to + c * n, row + columns[c].source * (ptrdiff_t)sizeof *to, sizeof *to);
            for (size_t c = start; weight.dtype != CAL_F32 && c < end; c++)
                to[c * n] = (float)cal_real_load(weight.dtype, row + columns[c].source * size, 0);
        }
    }
}

bool cal_tile_next(struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    tile->first += tile->n;
    tile->sought = SIZE_MAX;
    if (tile->first == m->n_rows) {
        tile->first = tile->n = 0;
        return false;
    }
    tile->n = CAL_MIN(tile->most, m->group_rows - tile->first % m->group_rows);
    tile->group = tile->first / m->group_rows;
    load(tile);
    return true;
}

void cal_tile_seek(struct cal_tile *tile, size_t column)
{
    const struct cal_matrix *m = tile->matrix;
    if (tile->sought == m->columns[column].scale)
        return;
    tile->sought = m->columns[column].scale;
    for (size_t r = 0; r < tile->n; r++) {
        size_t i = m->rows[tile->first + r].scale + tile->sought;
        tile->scales[r] = (float)m->type->scales[i];
        tile->zero_points[r] = (float)m->type->zero_points[i];
    }
}

CAL_WIDE static void store_bytes(const struct cal_tile *tile, uint8_t *restrict bytes)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_indices *rows = m->rows + tile->first, *columns = m->columns;
    const float *codes = tile->codes;
    const size_t n = tile->n;
    if (rows_are_adjacent(tile, false)) {
        for (size_t c = 0; c < m->n_columns; c++)
            for (size_t r = 0, at = rows[0].dense + columns[c].dense; r < n; r++)
                bytes[at + r] = (uint8_t)(int32_t)codes[c * n + r];
        return;
    }
    for (size_t start = 0; start < m->n_columns; start += STRIP)
        for (size_t r = 0, end = CAL_MIN(start + STRIP, m->n_columns); r < n; r++)
            for (size_t c = start; c < end; c++)
                bytes[rows[r].dense + columns[c].dense] = (uint8_t)(int32_t)codes[c * n + r];
}

void cal_tile_store_codes(const struct cal_tile *tile, void *codes)
{
    const struct cal_matrix *m = tile->matrix;
    struct cal_storage storage = m->type->storage;
    size_t size = cal_storage_size(storage);
    if (size == 1) {
        store_bytes(tile, codes);
        return;
    }
    for (size_t c = 0; c < m->n_columns; c++) {
        for (size_t r = 0; r < tile->n; r++) {
            /* The bounds of a wide storage may lie between two floats. */
            int64_t code = (int64_t)tile->codes[c * tile->n + r];
            cal_integer_store(size, codes, m->rows[tile->first + r].dense + m->columns[c].dense,
                              CAL_MAX(CAL_MIN(code, (int64_t)cal_storage_greatest(storage)),
                                      (int64_t)cal_storage_least(storage)));
        }
    }
}

void cal_tile_store_values(const struct cal_tile *tile, float *values)
{
    const struct cal_matrix *m = tile->matrix;
    for (size_t c = 0; c < m->n_columns; c++)
        for (size_t r = 0; r < tile->n; r++)
            values[m->rows[tile->first + r].dense + m->columns[c].dense] =
                tile->values[c * tile->n + r];
}
