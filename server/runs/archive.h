/* archive.h: one run as a file, for export and import. docs/storage.md has the format. */
#ifndef CAL_ARCHIVE_H
#define CAL_ARCHIVE_H

#include "server/runs/transaction.h"

/* Writes one snapshot of a run to an empty file: all its attempts, or if `attempt` is not absent
 * that one, with those that it resumes. */
int cal_archive_write(struct cal_store *store, struct cal_text run, struct cal_text attempt, int fd,
                      struct cal_error *err);

/* Fails with CAL_EINVALID unless the file is a whole and consistent run. */
int cal_archive_verify(int fd, struct cal_error *err);

/* How far a file has been restored. Zero it to start. */
struct cal_restoring {
    int64_t id, offset, n_records, kept_bytes;
};

/* Makes a run that does not exist yet from a verified file. Gives 1 if it has only done a part:
 * commit that, and call it again. Fails with CAL_ECONFLICT if another import has taken the name. */
int cal_archive_restore(struct cal_transaction *tx, struct cal_open_run *run, int fd,
                        struct cal_restoring *state, struct cal_error *err);

#endif
