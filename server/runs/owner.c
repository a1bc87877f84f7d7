#include "server/runs/owner.h"

#include <stdio.h>

#include "server/access/teams.h"
#include "server/access/tokens.h"
#include "server/runs/leftovers.h"

/* Nothing tells which tokens wrote a run before it had an owner. They have so long to show up. */
enum { OPEN_SECONDS = 7 * 24 * 3600 };

static const char *name_of(const struct cal_grant *grant)
{
    return grant ? grant->name : "";
}

static bool is_guest(const struct cal_owner *owner, const char *name)
{
    char word[sizeof owner->name + 2];
    size_t size = (size_t)snprintf(word, sizeof word, " %s ", name);
    return owner->guests.size && memmem(owner->guests.bytes, owner->guests.size, word, size);
}

/* A token with a prefix has been found to cover the run by now. */
static bool is_entitled(const struct cal_owner *owner, const struct cal_grant *grant)
{
    return !*name_of(grant) || !*owner->name || grant->scopes & CAL_MAY_ADMIN || *grant->prefix ||
           strcmp(owner->name, grant->name) == 0 || is_guest(owner, grant->name);
}

/* It lapses when the run is given to another. */
static int64_t pass_for(const struct cal_head *head, struct cal_text run)
{
    return (cal_store_hash(run) ^ cal_store_hash(cal_text_of(head->owner.name)) >> 1) | 1;
}

int cal_owner_check(const struct cal_head *head, struct cal_text run, const struct cal_grant *grant,
                    struct cal_error *err)
{
    if (is_entitled(&head->owner, grant))
        return 0;
    return CAL_FAIL(
        err, CAL_EDENIED,
        "run \"%.*s\" belongs to token \"%s\", and not to \"%s\"; take another name, or "
        "have an admin hand it over with `calibrant owner`",
        CAL_TEXT_ARG(run), head->owner.name, grant->name);
}

int cal_owner_check_replace(const struct cal_head *head, struct cal_text run,
                            const struct cal_grant *grant, struct cal_error *err)
{
    if (*head->owner.name || !*name_of(grant) || grant->scopes & CAL_MAY_ADMIN || *grant->prefix ||
        !cal_tokens_access(grant->team, run).of_others)
        return 0;
    return CAL_FAIL(err, CAL_EDENIED,
                    "run \"%.*s\" has no owner, so that solution may be another team's; take "
                    "another name, or have an admin give you the run with `calibrant owner`",
                    CAL_TEXT_ARG(run));
}

int cal_owner_check_job(const struct cal_head *head, struct cal_text run, struct cal_author author,
                        int64_t now, struct cal_error *err)
{
    if (now < head->owner.open_until ||
        (author.writer && author.writer->pass == pass_for(head, run)))
        return 0;
    if (!author.is_replay || !author.grant)
        return cal_owner_check(head, run, author.grant, err);
    struct cal_grant plain = *author.grant;
    plain.scopes &= ~(unsigned)CAL_MAY_ADMIN;
    return cal_owner_check(head, run, &plain, err);
}

static int check_quota(const char *owner, enum cal_resource use, int64_t limit, int64_t total,
                       int64_t own, int64_t more, struct cal_error *err)
{
    const struct cal_team *team = cal_team_find(owner);
    size_t quota =
        cal_share_of((size_t)limit, (size_t)(total - own), team ? team->of[use].limit : 0);
    if (limit && total + more > limit)
        return cal_fail_at_limit("", use, (size_t)limit, err);
    if (limit && *owner && (size_t)(own + more) > quota)
        return cal_fail_at_limit(owner, use, quota, err);
    return 0;
}

int cal_owner_check_room(struct cal_transaction *tx, const struct cal_open_run *run,
                         const struct cal_grant *grant, int64_t more_bytes, struct cal_error *err)
{
    const char *owner = *run->stored.head.owner.name ? run->stored.head.owner.name : name_of(grant);
    if (run->exists && !tx->keeping.max_bytes)
        return 0;
    int rc = (run->exists ? cal_accounts_load : cal_accounts_lock)(&tx->accounts, tx->store,
                                                                   tx->now, err);
    if (rc)
        return rc;
    /* A daemon without tokens has no quotas, whoever owned the run before. */
    owner = *name_of(grant) ? owner : "";
    struct cal_account total = tx->accounts.total, own = cal_accounts_of(&tx->accounts, owner);
    for (const struct cal_open_run *other = tx->in_use; other && !run->exists;
         other = other->next_in_use) {
        bool is_new = other->exists && !other->is_counted;
        total.runs += is_new;
        own.runs += is_new && strcmp(other->stored.head.owner.name, owner) == 0;
    }
    if (!run->exists)
        rc = check_quota(owner, CAL_USE_RUNS, tx->keeping.max_runs, total.runs, own.runs, 1, err);
    return rc ? rc
              : check_quota(owner, CAL_USE_BYTES, tx->keeping.max_bytes, total.bytes, own.bytes,
                            CAL_MAX(more_bytes, 1), err);
}

int cal_owner_open(struct cal_transaction *tx, struct cal_text name, struct cal_author author,
                   struct cal_open_run **out, struct cal_error *err)
{
    int rc = cal_transaction_run(tx, name, out, err);
    if (rc || (rc = cal_owner_check_job(&(*out)->stored.head, name, author, tx->now, err)) ||
        (rc = cal_owner_check_room(tx, *out, author.grant, 0, err)) || (*out)->exists)
        return rc;
    return cal_leftovers_clear(tx->store, name, INT64_MAX, err);
}

void cal_owner_set(struct cal_head *head, struct cal_text name)
{
    head->owner = (struct cal_owner){0};
    (void)snprintf(head->owner.name, sizeof head->owner.name, "%.*s", CAL_TEXT_ARG(name));
}

static int add_guest(struct cal_head *head, const char *name, struct cal_error *err)
{
    struct cal_text *guests = &head->owner.guests,
                    before = guests->size ? *guests : cal_text_of(" ");
    struct cal_buffer list = {0};
    cal_buffer_printf(&list, "%.*s%s ", CAL_TEXT_ARG(before), name);
    *guests = cal_buffer_text(&list);
    int rc = cal_head_hold(head, guests, err);
    if (!rc)
        rc = cal_buffer_check(&list, err);
    cal_buffer_fini(&list);
    return rc;
}

int cal_owner_note(struct cal_open_run *run, struct cal_author author, int64_t now,
                   struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    const struct cal_grant *grant = author.grant;
    if (!*name_of(grant))
        return 0;
    /* An admin who mends an old run is not the one whose jobs write it. */
    if (!*head->owner.name &&
        !((run->is_counted || author.is_replay) && cal_grant_is_operator(grant))) {
        cal_owner_set(head, cal_text_of(grant->name));
        head->owner.open_until = run->is_counted ? now + OPEN_SECONDS : 0;
    }
    if (author.writer)
        author.writer->pass = pass_for(head, run->stored.name);
    return is_entitled(&head->owner, grant) ? 0 : add_guest(head, grant->name, err);
}
