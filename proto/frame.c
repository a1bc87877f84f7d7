#include "proto/frame.h"

/* What a value's first byte says of the rest. */
struct format {
    uint8_t length_bytes; /* of the big-endian length that follows */
    uint8_t fixed_bytes;  /* that follow in any case */
    uint8_t values_each;  /* the length counts: 0 bytes, 1 array items, 2 map pairs */
    uint8_t length;       /* where the first byte holds it */
};

enum { NEVER_USED = 0xC1 };

static inline struct format format_of(uint8_t first)
{
    /* clang-format off */
    static const struct format from_c0[32] = {
        [0x04] = {1, 0, 0, 0}, {2, 0, 0, 0}, {4, 0, 0, 0},                      /* bin */
        {1, 1, 0, 0}, {2, 1, 0, 0}, {4, 1, 0, 0},                               /* ext */
        {0, 4, 0, 0}, {0, 8, 0, 0},                                             /* float */
        {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 4, 0, 0}, {0, 8, 0, 0},                 /* uint */
        {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 4, 0, 0}, {0, 8, 0, 0},                 /* int */
        {0, 2, 0, 0}, {0, 3, 0, 0}, {0, 5, 0, 0}, {0, 9, 0, 0}, {0, 17, 0, 0},  /* fixext */
        {1, 0, 0, 0}, {2, 0, 0, 0}, {4, 0, 0, 0},                               /* str */
        {2, 0, 1, 0}, {4, 0, 1, 0},                                             /* array */
        {2, 0, 2, 0}, {4, 0, 2, 0},                                             /* map */
    };
    /* clang-format on */
    if (first < 0x80 || first >= 0xE0)
        return (struct format){0};
    if (first < 0xA0)
        return (struct format){.values_each = first < 0x90 ? 2 : 1, .length = first & 0x0F};
    if (first < 0xC0)
        return (struct format){.length = first & 0x1F};
    return from_c0[first - 0xC0];
}

/* Steps over one header, and over the body unless it consists of further values. */
static int step(struct cal_frame *frame, struct format format, uint64_t length,
                struct cal_error *err)
{
    uint64_t n_values = length * format.values_each;
    frame->size +=
        1U + format.length_bytes + format.fixed_bytes + (format.values_each ? 0 : length);
    frame->n_elements += n_values;
    size_t factor = frame->is_answer ? CAL_ANSWER_FACTOR : 1;
    if (frame->size > CAL_MAX_MESSAGE_BYTES * factor)
        return CAL_FAIL(err, CAL_ELIMIT, "the message is over the limit of %zu bytes",
                        CAL_MAX_MESSAGE_BYTES * factor);
    if (frame->n_elements > CAL_MAX_MESSAGE_ELEMENTS * factor)
        return CAL_FAIL(err, CAL_ELIMIT, "the message is over the limit of %zu elements",
                        CAL_MAX_MESSAGE_ELEMENTS * factor);
    if (format.values_each && frame->depth == CAL_MAX_DEPTH)
        return CAL_FAIL(err, CAL_ELIMIT, "the message is nested past the limit of %d levels",
                        CAL_MAX_DEPTH);
    frame->left[frame->depth]--;
    if (n_values)
        frame->left[++frame->depth] = (uint32_t)n_values;
    while (frame->depth > 0 && frame->left[frame->depth] == 0)
        frame->depth--;
    return 0;
}

int cal_frame_scan(struct cal_frame *frame, struct cal_text bytes, struct cal_error *err)
{
    if (frame->size == 0)
        frame->left[0] = 1;
    while (frame->left[frame->depth] > 0) {
        if (frame->size >= bytes.size)
            return 0;
        const uint8_t *header = (const uint8_t *)bytes.bytes + frame->size;
        if (header[0] == NEVER_USED)
            return CAL_FAIL(err, CAL_EINVALID,
                            "broken msgpack: no value starts with 0xc1 (byte %zu)", frame->size);
        struct format format = format_of(header[0]);
        if (frame->size + format.length_bytes >= bytes.size)
            return 0;
        uint64_t length = format.length;
        for (int i = 1; i <= format.length_bytes; i++)
            length = length << 8 | header[i];
        int rc = step(frame, format, length, err);
        if (rc)
            return rc;
    }
    return frame->size <= bytes.size;
}

static int unpack(struct cal_text bytes, bool is_answer, msgpack_unpacked *out,
                  struct cal_error *err)
{
    msgpack_unpacked_init(out);
    struct cal_frame frame = {.is_answer = is_answer};
    int whole = cal_frame_scan(&frame, bytes, err);
    if (whole < 0)
        return whole;
    if (!whole || frame.size != bytes.size)
        return CAL_FAIL(err, CAL_EINVALID, "broken msgpack: %s",
                        whole ? "bytes follow the value" : "the value is cut short");
    if (msgpack_unpack_next(out, bytes.bytes, bytes.size, NULL) != MSGPACK_UNPACK_SUCCESS)
        return CAL_FAIL_NOMEM(err);
    return 0;
}

int cal_unpack(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err)
{
    return unpack(bytes, false, out, err);
}

int cal_unpack_answer(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err)
{
    return unpack(bytes, true, out, err);
}
