/* frame.h: finds where a msgpack value ends, before msgpack-c sees it.
 * msgpack-c allocates for a declared length at once, so five bytes could claim gigabytes. This
 * walk allocates nothing, holds the value to proto/limits.h, and resumes as more bytes come. */
#ifndef CAL_FRAME_H
#define CAL_FRAME_H

#include <msgpack.h>

#include "proto/limits.h"
#include "solver/base/error.h"
#include "solver/base/text.h"

/* Zero it before each value. */
struct cal_frame {
    size_t size; /* of the value so far, with any body that is declared but yet to come */
    size_t n_elements;
    bool is_answer; /* set it to allow an answer's size */
    int depth;
    uint32_t left[CAL_MAX_DEPTH + 1]; /* values that each open container still lacks */
};

/* `bytes` starts at the value and grows between calls. Returns 1 once the value is whole, 0 if
 * more is needed, or CAL_EINVALID or CAL_ELIMIT. */
int cal_frame_scan(struct cal_frame *frame, struct cal_text bytes, struct cal_error *err);

/* The fewest bytes that the whole value can have, by what has been scanned. */
static inline size_t cal_frame_least_size(const struct cal_frame *frame)
{
    return frame->size > frame->n_elements ? frame->size : frame->n_elements;
}

/* Unpacks the one value that fills `bytes`, which must outlive it. Free `out` with
 * msgpack_unpacked_destroy, whatever the result. */
int cal_unpack(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err);
int cal_unpack_answer(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err);

#endif
