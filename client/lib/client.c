#include "client/lib/client.h"

#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_TIMEOUT_MS = 10000, DEFAULT_ANSWER_TIMEOUT_MS = 600000, RETRY_MS = 50 };

int cal_client_open(const struct cal_client_options *options, struct cal_client **out,
                    struct cal_error *err)
{
    struct cal_client_options given = options ? *options : (struct cal_client_options){0};
    if (given.timeout_ms < 0 || given.answer_timeout_ms < 0)
        return CAL_FAIL(err, CAL_EINVALID, "a timeout cannot be negative");
    const char *text = given.address ? given.address : getenv("CALIBRANT_ADDR");
    struct cal_address address;
    int rc = cal_address_parse(text && *text ? text : CAL_DEFAULT_ADDRESS, &address, err);
    if (rc)
        return rc;
    struct cal_client *client = *out = calloc(1, sizeof *client);
    if (!client)
        return CAL_FAIL_NOMEM(err);
    client->address = address;
    client->timeout_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_TIMEOUT_MS;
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
        link->link.fd = -1;
    cal_link_close(&link->link);
    free(link);
}

void cal_client_close(struct cal_client *client)
{
    if (client)
        free_link(atomic_load(&client->idle));
    free(client);
}

int cal_client_take_link(struct cal_client *client, struct cal_query_link **out,
                         struct cal_error *err)
{
    struct cal_query_link *link = *out = atomic_exchange(&client->idle, NULL);
    if (link && link->opener == getpid() &&
        cal_link_exchange(&link->link, (struct cal_until){0, -1}, NULL) == 0 &&
        link->link.input.size == 0)
        return 0;
    free_link(link);
    if (!(link = *out = malloc(sizeof *link)))
        return CAL_FAIL_NOMEM(err);
    link->opener = getpid();
    struct cal_until until = {cal_now_ms() + client->timeout_ms, -1};
    int rc;
    while ((rc = cal_link_open(&link->link, &client->address, until, err)) &&
           cal_now_ms() + RETRY_MS < until.deadline_ms)
        cal_wait((struct cal_until){cal_now_ms() + RETRY_MS, -1});
    if (rc)
        free(link);
    return rc;
}

void cal_client_return_link(struct cal_client *client, struct cal_query_link *link)
{
    free_link(link->link.fd < 0 ? link : atomic_exchange(&client->idle, link));
}
