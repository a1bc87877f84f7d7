/* matrix.h: a weight of any layout as a matrix, with a row for each result and a column for each
 * term of its sum. It is worked on a tile at a time, in loops that run across the rows. */
#ifndef CAL_APPLY_MATRIX_H
#define CAL_APPLY_MATRIX_H

#include "solver/apply/layer.h"
#include "solver/base/arena.h"

/* An element's indices are the sums of its row's and its column's. */
struct cal_indices {
    ptrdiff_t source; /* in the caller's weight */
    size_t dense;     /* in a dense array of its shape */
    size_t scale;     /* among the type's scales */
    size_t channel;   /* of a row among all outputs, and of a column among its group's inputs */
};

struct cal_matrix {
    const struct cal_layer *layer;
    const struct cal_layer_sizes *sizes;
    const struct cal_type *type; /* zeroed for a layer that stays in float */
    size_t n_rows, group_rows;
    size_t n_columns, n_channels, n_taps; /* the taps of one input channel are adjacent columns */
    struct cal_indices *rows, *columns;
    size_t *partners; /* for each column the other of its pair, or itself; NULL without a limit */
    size_t *sides; /* for each column 0, or 1 + its place among the float ones; NULL without any */
};

/* For a verified layer whose weight is not empty. Gives false without memory. */
bool cal_matrix_init(struct cal_matrix *matrix, const struct cal_layer *layer,
                     const struct cal_layer_sizes *sizes, const struct cal_type *type,
                     struct cal_arena *arena);

/* A column's place among those of the float channels, or -1. */
static inline ptrdiff_t cal_side_column(const struct cal_matrix *matrix, size_t column)
{
    return matrix->sides ? (ptrdiff_t)matrix->sides[column] - 1 : -1;
}

enum { CAL_TILE_ROWS = 256 };

/* `n` adjacent rows of one group. Its arrays have `n` floats for each column. */
struct cal_tile {
    const struct cal_matrix *matrix;
    size_t first, n, most, group;
    float *values, *codes;
    /* For each column of the float channels, its weights and what they take on of others' errors.
     */
    float *side, *absorbed;
    double bias[CAL_TILE_ROWS], least_scales[CAL_TILE_ROWS];
    /* Of the rows, in the column last given to `cal_tile_seek`. */
    float scales[CAL_TILE_ROWS], zero_points[CAL_TILE_ROWS];
    size_t sought;
};

/* Floats that start a cache line, so that no vector straddles two. NULL without memory. */
float *cal_tile_floats(struct cal_arena *arena, size_t n);

bool cal_tile_init(struct cal_tile *tile, const struct cal_matrix *matrix, struct cal_arena *arena);

/* Moves to the next rows and reads their values. After the last it gives false, and the next call
 * starts again. */
bool cal_tile_next(struct cal_tile *tile);

void cal_tile_seek(struct cal_tile *tile, size_t column);

/* A column's channel among all inputs. */
static inline size_t cal_tile_channel(const struct cal_tile *tile, size_t column)
{
    return tile->group * tile->matrix->n_channels + tile->matrix->columns[column].channel;
}

/* Each writes the tile's to their places among all the weight's. */
void cal_tile_store_codes(const struct cal_tile *tile, void *codes);
void cal_tile_store_values(const struct cal_tile *tile, float *values);

static inline float cal_clip(float value, float low, float high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

#endif
