#include "client/lib/client.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    DEFAULT_OUTAGE_MS = 120000,
    DEFAULT_ANSWER_TIMEOUT_MS = 600000,
    RETRY_MS = 50
};

int cal_client_open(const struct cal_client_options *options, struct cal_client **out,
                    struct cal_error *err)
{
    struct cal_client_options given = options ? *options : (struct cal_client_options){0};
    if (given.timeout_ms < 0 || given.answer_timeout_ms < 0)
        return CAL_FAIL(err, CAL_EINVALID, "a timeout cannot be negative");
    struct cal_client *client = calloc(1, sizeof *client);
    int rc = client ? cal_dial_init(&client->dial, &given, err) : CAL_FAIL_NOMEM(err);
    if (rc) {
        cal_client_close(client);
        return rc;
    }
    *out = client;
    client->turn = (unsigned)getpid();
    client->timeout_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_TIMEOUT_MS;
    /* Long enough for a restart or a database's failover, which would cost a job its last steps. */
    client->outage_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_OUTAGE_MS;
    client->answer_timeout_ms =
        given.answer_timeout_ms ? given.answer_timeout_ms : DEFAULT_ANSWER_TIMEOUT_MS;
    return 0;
}

static void free_link(struct cal_query_link *link)
{
    if (!link)
        return;
    /* A forked child must not hang up on its parent's behalf. */
    if (link->opener != getpid())
        link->link.channel.fd = -1;
    cal_link_close(&link->link);
    free(link);
}

void cal_client_close(struct cal_client *client)
{
    if (!client)
        return;
    free_link(atomic_load(&client->idle));
    cal_dial_fini(&client->dial);
    free(client);
}

int cal_client_take_link(struct cal_client *client, struct cal_query_link **out,
                         struct cal_error *err)
{
    struct cal_query_link *link = *out = atomic_exchange(&client->idle, NULL);
    if (link && link->opener == getpid() &&
        cal_link_exchange(&link->link, (struct cal_until){0, -1}, NULL) == 0 &&
        link->link.input.size == 0 &&
        (!link->link.has_spares || cal_dial_ping(&link->link, -1, NULL) == 0))
        return 0;
    free_link(link);
    if (!(link = *out = malloc(sizeof *link)))
        return CAL_FAIL_NOMEM(err);
    link->opener = getpid();
    struct cal_until until = {cal_now_ms() + client->timeout_ms, -1};
    unsigned turn = client->turn;
    int rc;
    while ((rc = cal_dial_open(&client->dial, &turn, &link->link, until, err)) ==
               CAL_EUNAVAILABLE &&
           cal_now_ms() + 2 * RETRY_MS < until.deadline_ms)
        cal_wait((struct cal_until){cal_now_ms() + RETRY_MS, -1});
    client->turn = turn;
    if (rc)
        free(link);
    return rc;
}

void cal_client_return_link(struct cal_client *client, struct cal_query_link *link)
{
    free_link(cal_link_is_open(&link->link) ? atomic_exchange(&client->idle, link) : link);
}
