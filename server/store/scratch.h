/* scratch.h: reads and writes the files that `cal_store_scratch` and `cal_store_backup` give. */
#ifndef CAL_SCRATCH_H
#define CAL_SCRATCH_H

#include "solver/base/error.h"

/* Each moves all the bytes, or fails with CAL_EUNAVAILABLE. A read past the end is CAL_EINVALID. */
int cal_scratch_put(int fd, int64_t offset, const void *bytes, size_t size, struct cal_error *err);
int cal_scratch_get(int fd, int64_t offset, void *bytes, size_t size, struct cal_error *err);

#endif
