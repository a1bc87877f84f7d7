/* accounts.h: how many runs each owner has, and their size. One record holds it all, so that every
 * daemon of a store goes by the same numbers. It is the sum of what the heads say is `counted`,
 * and is made again from them if it is missing or damaged. */
#ifndef CAL_ACCOUNTS_H
#define CAL_ACCOUNTS_H

#include "server/runs/head.h"

struct cal_account {
    int64_t runs, bytes;
};

/* Zero it to start. */
struct cal_accounts {
    struct cal_names owners;   /* runs that have none count under the empty name */
    struct cal_account *items; /* by the same ids */
    size_t capacity;
    struct cal_account total;
    int64_t loaded;          /* when, in seconds; 0 if it is not */
    bool is_locked, changed; /* in this transaction */
};

/* Forgets them, saved or not. They can be loaded again. */
void cal_accounts_fini(struct cal_accounts *accounts);

/* These need a transaction. Loading may give what was read earlier in the same second. Lock them
 * before a change, and before a head is put or removed that the change is for. */
int cal_accounts_load(struct cal_accounts *accounts, struct cal_store *store, int64_t now,
                      struct cal_error *err);
int cal_accounts_lock(struct cal_accounts *accounts, struct cal_store *store, int64_t now,
                      struct cal_error *err);
int cal_accounts_recount(struct cal_accounts *accounts, struct cal_store *store,
                         struct cal_error *err);
int cal_accounts_add(struct cal_accounts *accounts, const char *owner, struct cal_account more,
                     struct cal_error *err);

/* Call it at the end of each transaction that is to be committed. */
int cal_accounts_save(struct cal_accounts *accounts, struct cal_store *store,
                      struct cal_error *err);

struct cal_account cal_accounts_of(const struct cal_accounts *accounts, const char *owner);

/* Copies them to the teams, for listings and metrics. */
void cal_accounts_publish(const struct cal_accounts *accounts);

#endif
