/* copy.h: the kernel that makes strided elements adjacent, for the other kernels to read. */
#ifndef CAL_COPY_H
#define CAL_COPY_H

#include <stdlib.h>

#include "solver/kernels/load.h"

enum {
    COPY_AHEAD = 8192, /* bytes */
    COPY_RUN = 64,     /* elements between prefetches */
};

/* Given a constant stride, the compiler turns this into vector loads and shuffles. */
CAL_INLINE void copy_elements(size_t size, const char *restrict from, ptrdiff_t stride,
                              char *restrict to, size_t n)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < n; i++)
        memcpy(to + i * size, from + (ptrdiff_t)i * stride, size);
}

/* A run takes one element more than it needs. The compiler leaves the last to a scalar loop, lest a
 * vector read past it, and would otherwise leave a whole vector's. */
CAL_INLINE void copy_rows(size_t size, ptrdiff_t stride, struct cal_copy c)
{
    bool is_close = stride > 0 && stride <= CAL_CACHE_LINE;
    for (size_t row = 0; row < c.n_rows; row++) {
        const char *from = c.from + (ptrdiff_t)row * c.row_stride;
        char *to = c.to + (ptrdiff_t)row * c.to_row_stride;
        size_t n = c.length;
        for (; is_close && n > COPY_RUN;
             n -= COPY_RUN, from += COPY_RUN * stride, to += COPY_RUN * size) {
            cal_prefetch(from, COPY_AHEAD, COPY_RUN * (size_t)stride);
            copy_elements(size, from, stride, to, COPY_RUN + 1);
        }
        copy_elements(size, from, stride, to, n);
    }
}

/* A call of memcpy would take longer than a short row does. Its last vector overlaps the others. */
CAL_INLINE void copy_adjacent(struct cal_copy c)
{
    size_t run = c.length * c.size, last = run - sizeof(cal_vec);
    size_t ahead = cal_ahead_of_runs(COPY_AHEAD, run, (size_t)labs(c.row_stride));
    for (size_t row = 0; row < c.n_rows; row++) {
        const char *from = c.from + (ptrdiff_t)row * c.row_stride;
        char *to = c.to + (ptrdiff_t)row * c.to_row_stride;
        for (size_t at = 0; at < last; at += sizeof(cal_vec)) {
            cal_prefetch(from + at, ahead, 1);
            memcpy(to + at, from + at, sizeof(cal_vec));
        }
        cal_prefetch(from + last, ahead, 1);
        memcpy(to + last, from + last, sizeof(cal_vec));
    }
}

/* Each round moves the lowest bit of an element's lane to the top of its vector's number, and the
 * lowest bit of that number to the top of the lane. In the end the two have changed places. */
CAL_INLINE void transpose_square(size_t size, const char *from, ptrdiff_t stride, char *to,
                                 ptrdiff_t to_stride)
{
    cal_vec v[CAL_LANES], next[CAL_LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < CAL_LANES; i++, from += i < CAL_LANES ? stride : 0) {
        cal_prefetch(from, 2 * CAL_LANES * (size_t)stride, 1);
        v[i] = (cal_vec)cal_bits_load(size, from);
    }
#pragma GCC unroll 4
    for (size_t round = 1; round < CAL_LANES; round *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; 2 * i + 1 < CAL_LANES; i++) {
            next[i] = cal_vec_evens(v[2 * i], v[2 * i + 1]);
            next[i + CAL_LANES / 2] = cal_vec_odds(v[2 * i], v[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < CAL_LANES; i++)
            v[i] = next[i];
    }
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < CAL_LANES; i++)
        cal_bits_store(size, to + i * to_stride, (cal_bits)v[i]);
}

/* Where the next square starts. The last one overlaps the one before. */
CAL_INLINE ptrdiff_t square_start(size_t at, size_t n)
{
    return (ptrdiff_t)(at + CAL_LANES <= n ? at : n - CAL_LANES);
}

CAL_INLINE void transpose(size_t size, struct cal_copy c)
{
    for (size_t i = 0; i < c.length; i += CAL_LANES) {
        for (size_t j = 0; j < c.n_rows; j += CAL_LANES) {
            ptrdiff_t column = square_start(i, c.length), row = square_start(j, c.n_rows);
            transpose_square(size, c.from + column * c.stride + row * (ptrdiff_t)size, c.stride,
                             c.to + row * c.to_row_stride + column * (ptrdiff_t)size,
                             c.to_row_stride);
        }
    }
}

/* Where rows lie closer together than their elements, they share cache lines. So all rows are
 * copied over a few columns before the next. */
CAL_INLINE void copy_strips(size_t size, struct cal_copy c)
{
    enum { WIDTH = 8 };
    for (size_t column = 0; column < c.length; column += WIDTH) {
        struct cal_copy strip = c;
        strip.from += (ptrdiff_t)column * c.stride;
        strip.to += column * size;
        strip.length = c.length - column < WIDTH ? c.length - column : WIDTH;
        copy_rows(size, c.stride, strip);
    }
}

CAL_INLINE void copy_of(size_t size, struct cal_copy c)
{
    ptrdiff_t unit = (ptrdiff_t)size;
    bool crosswise = c.n_rows > 1 && labs(c.row_stride) < labs(c.stride);
    if (c.stride == unit && c.length * size >= sizeof(cal_vec))
        copy_adjacent(c);
    else if (c.stride == -unit)
        copy_rows(size, -unit, c);
    else if (c.stride == 2 * unit)
        copy_rows(size, 2 * unit, c);
    else if (c.stride == 3 * unit)
        copy_rows(size, 3 * unit, c);
    else if (c.stride == 4 * unit)
        copy_rows(size, 4 * unit, c);
    else if (size <= 4 && c.row_stride == unit && c.length >= CAL_LANES && c.n_rows >= CAL_LANES)
        transpose(size, c);
    else if (crosswise)
        copy_strips(size, c);
    else
        copy_rows(size, c.stride, c);
}

static void copy(const struct cal_copy *c)
{
    if (c->size == 1)
        copy_of(1, *c);
    else if (c->size == 2)
        copy_of(2, *c);
    else if (c->size == 4)
        copy_of(4, *c);
    else
        copy_of(8, *c);
}

#endif
