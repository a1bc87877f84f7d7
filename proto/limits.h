/* limits.h: the most that a message may hold. docs/protocol.md lists them for users. */
#ifndef CAL_LIMITS_H
#define CAL_LIMITS_H

enum {
    CAL_MAX_MESSAGE_BYTES = 256 << 20,
    CAL_MAX_MESSAGE_ELEMENTS = 1 << 24, /* each takes 24 bytes once unpacked */
    CAL_ANSWER_FACTOR = 8,              /* on both: a solution is larger than its graph */
    CAL_MAX_DEPTH = 30,                 /* msgpack-c itself stops at 32 */
    CAL_MAX_NAME_BYTES = 1024,
    CAL_MAX_TENSORS = 1 << 20, /* in a run */
    CAL_MAX_RANKS = 1 << 17,   /* in an attempt */
};

#endif
