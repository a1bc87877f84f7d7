/* dlpack.h: the part of DLPack's binary interface, major version 1, that a reader needs.
 * Debian's header predates the exchange table, which saves microseconds on each tensor. */
#ifndef CAL_PYTHON_DLPACK_H
#define CAL_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR = 1 };
enum { DL_CPU = 1, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4 };

struct dl_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_managed {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_managed *);
    uint64_t flags;
    struct dl_tensor tensor;
};

/* What the capsule in a class's `__dlpack_c_exchange_api__` points to. */
struct dl_exchange {
    uint32_t major, minor;
    void *older, *allocate;
    int (*export)(void *object, struct dl_managed **out);
};

#endif
