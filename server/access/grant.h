/* grant.h: what the bearer of a token may do. */
#ifndef CAL_GRANT_H
#define CAL_GRANT_H

#include "proto/limits.h"
#include "solver/base/text.h"

/* Sets of these are scopes. Each valid token has CAL_MAY_CONNECT. */
enum { CAL_MAY_CONNECT = 1, CAL_MAY_READ = 2, CAL_MAY_WRITE = 4, CAL_MAY_ADMIN = 8 };
enum { CAL_MAY_ALL = 15, CAL_MAX_TOKEN_NAME_BYTES = 64 };

struct cal_team;

struct cal_grant {
    unsigned scopes;                         /* 0 without a valid token */
    char name[CAL_MAX_TOKEN_NAME_BYTES + 1]; /* empty if the daemon has no tokens */
    char prefix[CAL_MAX_NAME_BYTES + 1];     /* of the runs within reach */
    struct cal_team *team;                   /* of that name; NULL without one */
};

/* Whether it is a token that may do anything, to any run. */
static inline bool cal_grant_is_operator(const struct cal_grant *grant)
{
    return grant && *grant->name && grant->scopes & CAL_MAY_ADMIN && !*grant->prefix;
}

/* A NULL grant is the daemon's own, and covers all. */
static inline bool cal_grant_covers(const struct cal_grant *grant, struct cal_text run)
{
    size_t size = grant ? strlen(grant->prefix) : 0;
    return size == 0 || (run.size >= size && memcmp(run.bytes, grant->prefix, size) == 0);
}

#endif
