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
};

struct cal_matrix {
    const struct cal_layer *layer;
    const struct cal_type *type;
    size_t n_rows, group_rows;
    size_t n_columns, n_taps; /* the taps of one input channel are adjacent columns */
    struct cal_indices *rows, *columns;
    size_t *partners; /* for each column the other of its pair, or itself; NULL without a limit */
};

/* For a verified layer whose weight is not empty. Gives false without memory. */
bool cal_matrix_init(struct cal_matrix *matrix, const struct cal_layer *layer,
                     const struct cal_type *type, struct cal_arena *arena);

/* The first of the axes that are a kernel's taps, or the rank. */
static inline int cal_first_tap(const struct cal_layer *layer)
{
    int last = layer->in_axis > layer->out_axis ? layer->in_axis : layer->out_axis;
    return layer->in_axis == CAL_NO_AXIS ? layer->weight.rank : last + 1;
}

enum { CAL_TILE_ROWS = 256 };

/* `n` adjacent rows of one group. Its arrays have `n` floats for each column. */
struct cal_tile {
    const struct cal_matrix *matrix;
    size_t first, n, most;
    float *values, *codes;
    /* Of the rows, in the column last given to `cal_tile_seek`. */
    float scales[CAL_TILE_ROWS], zero_points[CAL_TILE_ROWS];
    size_t sought;
};

bool cal_tile_init(struct cal_tile *tile, const struct cal_matrix *matrix, struct cal_arena *arena);

/* Moves to the next rows and reads their values. After the last it gives false, and the next call
 * starts again. */
bool cal_tile_next(struct cal_tile *tile);

void cal_tile_seek(struct cal_tile *tile, size_t column);

/* Writes the tile's codes to their places among all the weight's. */
void cal_tile_store_codes(const struct cal_tile *tile, void *codes);

#endif
