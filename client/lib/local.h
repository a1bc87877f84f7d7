/* local.h: a user's own files, and the daemon that Python starts for that user.
 * Beside its database lies a private file, with "-local" added to the name, that says how to reach
 * it. The daemon inherits a lock on that file, so the file counts for just as long as it lives. */
#ifndef CAL_LOCAL_H
#define CAL_LOCAL_H

#include <limits.h>

#include "proto/secret.h"

struct cal_path {
    char text[PATH_MAX];
};

/* What the variable `setting` names, or else `name` in the user's data folder. */
int cal_local_path(const char *setting, const char *name, struct cal_path *out,
                   struct cal_error *err);

/* The local daemon's database, with links resolved if it exists. */
int cal_local_database(struct cal_path *out, struct cal_error *err);

struct cal_local {
    char address[272];
    char page[288];
    char token[CAL_MAX_SECRET_BYTES + 1]; /* empty if the user gave the daemon its tokens */
    bool has_tls;
};

/* Fails with CAL_EUNAVAILABLE unless this user's local daemon serves `database`. */
int cal_local_find(const char *database, struct cal_local *out, struct cal_error *err);

#endif
