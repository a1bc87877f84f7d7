#include "server/store/scratch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "solver/base/array.h"

int cal_scratch_put(int fd, int64_t offset, const void *bytes, size_t size, struct cal_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pwrite(fd, (const char *)bytes + done, size - done, offset + (int64_t)done);
        if (n < 0 && errno != EINTR)
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot write the daemon's scratch file: %s",
                            strerror(errno));
        done += (size_t)CAL_MAX(n, 0);
    }
    return 0;
}

int cal_scratch_get(int fd, int64_t offset, void *bytes, size_t size, struct cal_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pread(fd, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (n == 0)
            return CAL_FAIL(err, CAL_EINVALID, "it is cut short");
        if (n < 0 && errno != EINTR)
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "cannot read the daemon's scratch file: %s",
                            strerror(errno));
        done += (size_t)CAL_MAX(n, 0);
    }
    return 0;
}
