/* secret.h: the small files that hold tokens and keys, as the daemon and its clients read them. */
#ifndef CAL_SECRET_H
#define CAL_SECRET_H

#include "solver/base/buffer.h"

enum { CAL_MAX_SECRET_BYTES = 1024 };

/* Appends a file to `out`, and a closing NUL that its size leaves out. Fails with CAL_EIO.
 * `out` needs `cal_buffer_fini` whatever the result. */
int cal_secret_read(const char *path, struct cal_buffer *out, struct cal_error *err);

/* Leaves out the white space at both ends, and a byte order mark. */
struct cal_text cal_secret_trim(struct cal_text text);

#endif
