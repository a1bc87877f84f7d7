#include "server/access/teams.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "proto/pack.h"
#include "server/base/metrics.h"

static const struct {
    const char *key, *things;
    const char *flag; /* that sets the whole's limit; or NULL */
    enum cal_metric refusals;
} uses[CAL_N_RESOURCES] = {
    [CAL_USE_RUNS] = {"runs", "runs", "--max-runs", CAL_METRIC_REFUSED_QUOTA},
    [CAL_USE_BYTES] = {"bytes", "bytes in runs", "--max-bytes", CAL_METRIC_REFUSED_QUOTA},
    [CAL_USE_MEMORY] = {"memory", "bytes in memory", "--memory-budget", CAL_METRIC_REFUSED_MEMORY},
    [CAL_USE_CONNECTIONS] = {"connections", "connections", "--max-connections",
                             CAL_METRIC_REFUSED_CONNECTIONS},
    [CAL_USE_HTTP_CALLS] = {"http_calls", "calls by HTTP", NULL, CAL_METRIC_REFUSED_CONNECTIONS},
    [CAL_USE_SOLVES] = {"solves", "solves that run or wait", "--max-queued-solves",
                        CAL_METRIC_REFUSED_SOLVES},
    [CAL_USE_TRANSFERS] = {"transfers", "backups, exports and imports", NULL,
                           CAL_METRIC_REFUSED_TRANSFERS},
    [CAL_USE_SCRATCH] = {"scratch", "bytes of scratch room", "--max-scratch",
                         CAL_METRIC_REFUSED_TRANSFERS},
};

struct cal_team cal_everyone = {.of = {[CAL_USE_HTTP_CALLS].limit = CAL_HTTP_CALLS,
                                       [CAL_USE_TRANSFERS].limit = CAL_MAX_TRANSFERS}};

struct cal_team *cal_team_find(const char *name)
{
    struct cal_team *team = &cal_everyone;
    while (team && strcmp(team->name, name) != 0)
        team = team->next;
    return team;
}

struct cal_team *cal_team_add(const char *name)
{
    struct cal_team *team = cal_team_find(name), *last = &cal_everyone;
    if (team || !(team = calloc(1, sizeof *team)))
        return team;
    (void)snprintf(team->name, sizeof team->name, "%s", name);
    for (size_t use = 0; use < CAL_N_RESOURCES; use++)
        team->of[use].whole = &cal_everyone.of[use];
    while (last->next)
        last = last->next;
    last->next = team;
    return team;
}

enum { MIXED_SECONDS = 300 };
static _Atomic time_t mixed_until;

void cal_team_note_request(const struct cal_team *team)
{
    static const struct cal_team *_Atomic last;
    const struct cal_team *before = *team->name ? atomic_exchange(&last, team) : NULL;
    if (before && before != team)
        mixed_until = time(NULL) + MIXED_SECONDS;
}

bool cal_teams_are_mixed(void)
{
    return time(NULL) < mixed_until;
}

int cal_fail_at_limit(const char *name, enum cal_resource use, size_t limit, struct cal_error *err)
{
    bool is_stored = use <= CAL_USE_BYTES;
    const char *flag = uses[use].flag, *remedy = is_stored ? "delete some runs" : "try again";
    /* With either code a job keeps its batches. But room for runs will not come by waiting. */
    int code = is_stored ? CAL_EDENIED : CAL_EUNAVAILABLE;
    cal_metric_add(uses[use].refusals, 1);
    if (!*name)
        return CAL_FAIL(err, code, "the daemon is at its limit of %zu %s; %s%s%s", limit,
                        uses[use].things, remedy, flag ? ", or raise its " : "", flag ? flag : "");
    if (is_stored)
        return CAL_FAIL(err, code,
                        "token \"%s\" is at its quota of %zu %s; have an admin delete some of its "
                        "runs, or the operator give it a higher %s= in the token file",
                        name, limit, uses[use].things, uses[use].key);
    return CAL_FAIL(
        err, code,
        "token \"%s\" is at its quota of %zu %s; %s, or have the operator raise %s%s--token-share",
        name, limit, uses[use].things, remedy, flag ? flag : "", flag ? " or " : "");
}

int cal_team_hold(struct cal_team *team, enum cal_resource use, size_t *held, size_t size,
                  struct cal_error *err)
{
    struct cal_budget *budget = &team->of[use];
    size_t before = *held;
    /* Counted first, so that two threads cannot both take the last. */
    cal_budget_hold(budget, held, size);
    size_t limit = cal_budget_limit(budget);
    if (size <= before || budget->used <= limit)
        return 0;
    cal_budget_hold(budget, held, before);
    return cal_fail_at_limit(team->name, use, limit, err);
}

static const struct cal_team *next_seen(const struct cal_team *team, const struct cal_grant *grant)
{
    do
        team = team->next;
    while (team && *grant->prefix && team != grant->team);
    return team;
}

void cal_teams_pack(struct cal_buffer *out, const struct cal_grant *grant)
{
    struct cal_list list = cal_list_open(out);
    for (const struct cal_team *team = &cal_everyone; (team = next_seen(team, grant));) {
        struct cal_record record = cal_record_open(cal_list_item(&list));
        cal_pack_string(cal_record_key(&record, "token"), team->name);
        for (size_t use = CAL_USE_RUNS; use <= CAL_USE_BYTES; use++) {
            cal_pack_array(cal_record_key(&record, uses[use].key), 2);
            cal_pack_int(out, (int64_t)team->of[use].used);
            cal_pack_int(out, (int64_t)cal_budget_limit(&team->of[use]));
        }
    }
}

static void write_family(struct cal_buffer *out, const char *series, bool of_limits,
                         const struct cal_grant *grant)
{
    for (const struct cal_team *team = &cal_everyone; team; team = next_seen(team, grant))
        for (size_t use = 0; use < CAL_N_RESOURCES; use++)
            cal_buffer_printf(out, "calibrant_%s{token=\"%s\",resource=\"%s\"} %zu\n", series,
                              team->name, uses[use].key,
                              of_limits ? cal_budget_limit(&team->of[use]) : team->of[use].used);
}

void cal_teams_write_metrics(struct cal_buffer *out, const struct cal_grant *grant)
{
    cal_metrics_describe(out, "quota_used", "gauge", "What a token uses; without one, all do.");
    write_family(out, "quota_used", false, grant);
    cal_metrics_describe(out, "quota_limit", "gauge", "What it may use now; 0 for no limit.");
    write_family(out, "quota_limit", true, grant);
}
