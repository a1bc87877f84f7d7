/* files.h: the files of a SQLite database, and the scratch files beside them. */
#ifndef CAL_STORE_FILES_H
#define CAL_STORE_FILES_H

#include "solver/base/buffer.h"

/* Creates the database's file if it is missing, and locks other daemons out for as long as `*fd`
 * is open. Closing it also drops SQLite's own locks, so do that last. `*fd` may be set on failure.
 * It refuses a network file system. */
int cal_files_claim(const char *path, int *fd, struct cal_error *err);

/* Once the database is known to be ours: takes all rights from the group and from others, and
 * removes the scratch files that a crash has left. */
int cal_files_adopt(const char *path, struct cal_error *err);

/* Which files the database and its log are. Both numbers are 0 for one that is missing. */
struct cal_files_identity {
    uint64_t device[2], inode[2];
};

struct cal_files_identity cal_files_identify(const char *path);

/* Of the file whose name is `path` and then `suffix`; 0 if there is none. */
int64_t cal_files_size(const char *path, const char *suffix);

/* What can be written to the file's disk before only the room that is held back is left. It may be
 * below 0, and is INT64_MAX / 2 if the disk does not tell. */
int64_t cal_files_room(int fd);

/* Has the disk set some room aside for the database's log to grow into. */
void cal_files_hold_back(const char *path);

/* Makes an empty private file for about `size` bytes: beside the database; or in TMPDIR if `path`
 * is NULL, or if room is short and there is more there. */
int cal_files_make_scratch(const char *path, int64_t size, struct cal_buffer *name, int *fd,
                           struct cal_error *err);

/* Each moves all the bytes, or fails with CAL_EUNAVAILABLE. A read past the end is CAL_EINVALID. */
int cal_scratch_put(int fd, int64_t offset, const void *bytes, size_t size, struct cal_error *err);
int cal_scratch_get(int fd, int64_t offset, void *bytes, size_t size, struct cal_error *err);

#endif
