#ifndef CAL_BASE_PUBLIC_H
#define CAL_BASE_PUBLIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CAL_API __attribute__((visibility("default")))

/* Errors. A call returns 0 or one of these codes. Unless its comment says otherwise, a failed
 * call changes nothing, arguments are borrowed for the call alone, and `err` may be NULL. */
enum cal_code {
    CAL_EINVALID = -1,          /* malformed or contradictory input */
    CAL_ENOTFOUND = -2,         /* no such run, tensor or method */
    CAL_ELIMIT = -3,            /* input past a documented limit */
    CAL_EUNSOLVABLE = -4,       /* the statistics or the constraints admit no solution */
    CAL_EUNAVAILABLE = -5,      /* the daemon or its disk is away; the same call may pass later */
    CAL_ENOMEM = -6,            /* out of memory; the same call may pass later */
    CAL_ESEQUENCE = -7,         /* a batch came before an earlier one of its writer */
    CAL_ECONFLICT = -8,         /* a writer's id is in use by another */
    CAL_EIO = -9,               /* a file cannot be read or written, or is damaged */
    CAL_EUNAUTHENTICATED = -10, /* no valid token, or a daemon whose certificate is not trusted */
    CAL_EDENIED = -11,          /* the token does not allow this */
};

struct cal_error {
    int code;
    char message[2048]; /* UTF-8: the place, the value and the remedy */
};

/* The version of this library, such as "1.2.3". */
CAL_API const char *cal_version(void);

/* A view of the caller's array. */
enum cal_dtype { CAL_F32, CAL_F16, CAL_BF16, CAL_F64 };
enum { CAL_MAX_RANK = 32 };

struct cal_tensor {
    const void *data; /* the element whose indices are all 0 */
    enum cal_dtype dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL for dense, last axis fastest */
};

#endif
