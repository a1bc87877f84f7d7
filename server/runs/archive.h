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

/* Makes a run that does not exist yet from a verified file. */
int cal_archive_restore(struct cal_transaction *tx, struct cal_open_run *run, int fd,
                        struct cal_error *err);

#endif
