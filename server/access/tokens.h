/* tokens.h: who may call the daemon. Any thread may use it.
 * Only digests of the secrets are kept, and no message quotes the file, so none can reach a log. */
#ifndef CAL_TOKENS_H
#define CAL_TOKENS_H

#include <pthread.h>
#include <stdatomic.h>

#include "server/access/grant.h"
#include "solver/base/error.h"

struct cal_digest {
    unsigned char bytes[32];
};

/* Until a file is loaded, anyone may do anything. */
struct cal_tokens {
    pthread_mutex_t lock;
    struct cal_token *items;
    size_t n;
    _Atomic unsigned edition; /* how many files have been loaded */
};

#define CAL_TOKENS_INIT ((struct cal_tokens){.lock = PTHREAD_MUTEX_INITIALIZER})

void cal_tokens_fini(struct cal_tokens *tokens);

/* Replaces the tokens with a file's lines of `NAME SCOPES SECRET [PREFIX] [runs=N] [bytes=SIZE]`.
 * Only one thread may call it. */
int cal_tokens_load(struct cal_tokens *tokens, struct cal_text file, struct cal_error *err);

/* For the thread that loads them. */
bool cal_tokens_have_one_name(const struct cal_tokens *tokens);

/* Whether a token could have this name. */
bool cal_token_name_is_sound(struct cal_text name);

/* Fills in the grant of the secret with this digest: one without scopes if there is none. */
void cal_tokens_find(struct cal_tokens *tokens, struct cal_digest digest, struct cal_grant *out);

/* Whether the scope and the prefix of any token let it write a run, whoever owns that. */
struct cal_write_access {
    bool of_team, of_others; /* the second leaves out admins without a prefix */
};

/* `team` may be NULL, and then neither is true. */
struct cal_write_access cal_tokens_access(const struct cal_team *team, struct cal_text run);

/* All zeros, which no token has, for an absent secret. */
struct cal_digest cal_digest_of(struct cal_text secret);

#endif
