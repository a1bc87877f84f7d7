/* teams.h: what the tokens of each name use of the daemon. Any thread may call these.
 * A team lasts as long as the process, and only the token file makes one. So the metrics that have
 * its name as a label are bounded. */
#ifndef CAL_TEAMS_H
#define CAL_TEAMS_H

#include "server/access/grant.h"
#include "server/base/budget.h"
#include "solver/base/buffer.h"

/* The first two are stored, and are copies of what runs/accounts.h counts. */
enum cal_resource {
    CAL_USE_RUNS,
    CAL_USE_BYTES,
    CAL_USE_MEMORY,
    CAL_USE_CONNECTIONS,
    CAL_USE_HTTP_CALLS,
    CAL_USE_SOLVES,
    CAL_USE_TRANSFERS,
    CAL_USE_SCRATCH,
    CAL_N_RESOURCES
};

/* HTTP connections with a call under way cannot give way to a probe. Each transfer holds a
 * descriptor, and admins have a few more than the others. */
enum { CAL_HTTP_CALLS = 192, CAL_MAX_TRANSFERS = 32, CAL_SPARE_TRANSFERS = 4 };

enum { CAL_FAIR_QUEUES = 5 };

struct cal_team {
    char name[CAL_MAX_TOKEN_NAME_BYTES + 1];
    struct cal_budget of[CAL_N_RESOURCES];
    uint64_t next_turn[CAL_FAIR_QUEUES]; /* each under the lock of its queue */
    uint64_t read_ms, read_bytes;        /* the loop's: what it has read in its turn at that time */
    struct cal_tokens *_Atomic tokens;   /* those that made it */
    struct cal_team *_Atomic next;
};

/* Its budgets are the wholes, and it starts the list of teams. Who has no token draws on it. */
extern struct cal_team cal_everyone;

static inline struct cal_team *cal_team_of(const struct cal_grant *grant)
{
    return grant && grant->team ? grant->team : &cal_everyone;
}

/* Each gives NULL: if there is none, and without memory. Only one thread may add. */
struct cal_team *cal_team_find(const char *name);
struct cal_team *cal_team_add(const char *name);

/* Call the first for each request. The second says whether several tokens have made one lately.
 * While they have not, work goes in larger portions, which cost less. */
void cal_team_note_request(const struct cal_team *team);
bool cal_teams_are_mixed(void);

/* As `cal_budget_hold`, but fails with CAL_EUNAVAILABLE past the team's quota, and counts that. */
int cal_team_hold(struct cal_team *team, enum cal_resource use, size_t *held, size_t size,
                  struct cal_error *err);

/* Says that the team of this name, or with an empty one the daemon, has reached its `limit`. */
int cal_fail_at_limit(const char *name, enum cal_resource use, size_t limit, struct cal_error *err);

/* Each has only the teams that the grant may see: all, unless it has a prefix. The first has only
 * what is stored. */
void cal_teams_pack(struct cal_buffer *out, const struct cal_grant *grant);
void cal_teams_write_metrics(struct cal_buffer *out, const struct cal_grant *grant);

#endif
