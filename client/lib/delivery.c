#include "client/lib/delivery.h"

#include <time.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/read.h"
#include "proto/rpc.h"

enum {
    WINDOW_BYTES = 8 << 20, /* unanswered, past which no more sheets are taken */
    WINDOW_BATCHES = 1024,
    NAMES_A_CALL = 4096,
    CONNECT_MS = 5000,
    SILENCE_MS = 60000, /* with batches unanswered, after which the connection counts as dead */
    FIRST_SILENCE_MS = 4000, /* the same where another node could take over; it then doubles */
    FIRST_RETRY_MS = 20,
    LAST_RETRY_MS = 1000,
};

/* The request ids, by which the replies are told apart. */
enum { DECLARE, OBSERVE };

int cal_delivery_init(struct cal_delivery *delivery, struct cal_run *run, int stop_fd,
                      struct cal_error *err)
{
    *delivery = (struct cal_delivery){
        .run = run, .stop_fd = stop_fd, .patience_ms = FIRST_SILENCE_MS, .link = CAL_LINK_CLOSED};
    /* The ranks of a run prefer one node, which can then merge their batches into one commit. */
    delivery->turn = (unsigned)XXH3_64bits(run->source.run.bytes, run->source.run.size);
    return cal_backlog_rename(&delivery->backlog, err);
}

void cal_delivery_fini(struct cal_delivery *delivery)
{
    cal_link_close(&delivery->link);
    cal_backlog_fini(&delivery->backlog);
    cal_timeline_fini(&delivery->taken);
}

static void declare_names(struct cal_delivery *delivery)
{
    const struct cal_names *names = &delivery->run->names;
    struct cal_buffer *out = &delivery->link.output;
    while (delivery->n_declared < names->n) {
        size_t n = CAL_MIN(names->n - delivery->n_declared, (size_t)NAMES_A_CALL);
        cal_request_pack(out, DECLARE, "declare");
        struct cal_record record = cal_record_open(out);
        cal_pack_int(cal_record_key(&record, "first"), (int64_t)delivery->n_declared);
        cal_pack_array(cal_record_key(&record, "names"), n);
        while (n-- > 0)
            cal_pack_text(out, cal_names_text(names, (uint32_t)delivery->n_declared++));
    }
}

static bool has_room(const struct cal_delivery *delivery)
{
    return cal_link_is_open(&delivery->link) && delivery->taken.n == 0 &&
           delivery->backlog.bytes < WINDOW_BYTES && delivery->backlog.n < WINDOW_BATCHES;
}

bool cal_delivery_is_idle(const struct cal_delivery *delivery)
{
    return has_room(delivery) && delivery->backlog.n == 0 && delivery->link.output.size == 0;
}

bool cal_delivery_holds_any(const struct cal_delivery *delivery)
{
    return delivery->backlog.n > 0 || delivery->taken.n > 0;
}

int64_t cal_delivery_collect(struct cal_delivery *delivery)
{
    struct cal_outbox *outbox = &delivery->run->outbox;
    if (!cal_link_is_open(&delivery->link)) {
        delivery->n_flushes = outbox->n_flushes;
        return outbox->due_ms ? outbox->due_ms : INT64_MAX;
    }
    declare_names(delivery);
    if (!outbox->due_ms || !has_room(delivery))
        return INT64_MAX;
    if (outbox->wanted <= delivery->n_taken && outbox->due_ms > cal_now_ms())
        return outbox->due_ms;
    struct cal_timeline emptied = delivery->taken;
    emptied.highest = outbox->unsent.highest;
    delivery->taken = outbox->unsent;
    delivery->n_taken = outbox->progress.queued;
    outbox->unsent = emptied;
    outbox->due_ms = 0;
    return INT64_MAX;
}

static void send_backlog(struct cal_delivery *delivery)
{
    const struct cal_backlog *backlog = &delivery->backlog;
    struct cal_buffer *out = &delivery->link.output;
    if (delivery->n_sent == 0)
        delivery->heard_ms = cal_now_ms();
    struct cal_packed *batch = backlog->batches;
    for (size_t i = delivery->n_sent; i < backlog->n; i++)
        batch = batch->prev;
    for (; delivery->n_sent < backlog->n; batch = batch->next) {
        batch->sent = batch->sent ? batch->sent : time(NULL);
        struct cal_ticket ticket = {cal_text_of(backlog->writer),
                                    backlog->first_seq + (int64_t)delivery->n_sent++, batch->sent};
        cal_request_pack(out, OBSERVE, "observe");
        cal_batch_pack_start(out, &delivery->run->source, ticket);
        cal_buffer_append(out, batch->rows.bytes, batch->rows.size);
    }
}

/* Books the oldest batch as stored, or as refused for good if there is a `refusal`. */
static void settle_oldest(struct cal_delivery *delivery, const struct cal_error *refusal)
{
    const struct cal_packed *batch = delivery->backlog.batches;
    struct cal_outbox *outbox = &delivery->run->outbox;
    pthread_mutex_lock(&delivery->run->lock);
    if (refusal) {
        outbox->progress.refused += batch->n_observations;
        if (!outbox->refusal_is_news)
            outbox->refusal = *refusal;
        outbox->refusal_is_news = true;
    } else {
        outbox->progress.stored += batch->n_observations;
        outbox->progress.summaries_stored += batch->n_rows;
    }
    outbox->settled = CAL_MAX(outbox->settled, batch->settles);
    outbox->trouble.code = 0;
    pthread_mutex_unlock(&delivery->run->lock);
    cal_backlog_drop_oldest(&delivery->backlog);
    delivery->n_sent--;
    delivery->retry_ms = 0;
    delivery->patience_ms = FIRST_SILENCE_MS;
    delivery->heard_ms = cal_now_ms();
}

static bool is_superseded(const msgpack_object *result)
{
    const msgpack_object *status = cal_map_find(result, "status");
    struct cal_text text;
    return status && !cal_read_text(status, &text, NULL) && cal_text_is(text, "superseded");
}

static int take_reply(struct cal_delivery *delivery, const msgpack_object *reply,
                      struct cal_error *err)
{
    const msgpack_object *value = NULL;
    int rc = cal_reply_read(reply, &value, err);
    int64_t id = DECLARE;
    if (!value || cal_read_int(&reply->via.array.ptr[1], &id, NULL) || id != OBSERVE ||
        delivery->n_sent == 0 || cal_code_is_passing(rc) || cal_code_is_access(rc))
        return rc;
    /* The daemon does not know this writer as we do: it has a new or a restored database. Since it
     * refuses the oldest batch, it has none of them, and they can go under a new id. */
    if (rc == CAL_ESEQUENCE || rc == CAL_ECONFLICT) {
        int renamed = cal_backlog_rename(&delivery->backlog, err);
        return renamed ? renamed : rc;
    }
    if (!rc && is_superseded(value))
        rc = CAL_FAIL(err, CAL_ECONFLICT, "a later attempt of this run has superseded these steps");
    settle_oldest(delivery, rc ? err : NULL);
    return 0;
}

static int take_replies(struct cal_delivery *delivery, struct cal_error *err)
{
    struct cal_text message;
    int rc = 0;
    size_t n_before = delivery->backlog.n;
    while (!rc && (rc = cal_link_receive(&delivery->link, &message, err)) == 1) {
        msgpack_unpacked reply;
        if (!(rc = cal_unpack(message, &reply, err)))
            rc = take_reply(delivery, &reply.data, err);
        msgpack_unpacked_destroy(&reply);
    }
    if (delivery->backlog.n < n_before)
        pthread_cond_broadcast(&delivery->run->answered);
    return rc;
}

int cal_delivery_exchange(struct cal_delivery *delivery, struct cal_until until,
                          struct cal_error *err)
{
    int rc = cal_backlog_add(&delivery->backlog, &delivery->taken, delivery->n_taken, err);
    if (rc)
        return rc;
    cal_timeline_clear(&delivery->taken);
    send_backlog(delivery);
    int silence_ms = delivery->link.has_spares ? delivery->patience_ms : SILENCE_MS;
    int64_t dead_ms = delivery->n_sent ? delivery->heard_ms + silence_ms : INT64_MAX;
    until.deadline_ms = CAL_MIN(until.deadline_ms, dead_ms);
    if ((rc = cal_link_exchange(&delivery->link, until, err)) || (rc = take_replies(delivery, err)))
        return rc;
    if (delivery->n_sent == 0 || cal_now_ms() < delivery->heard_ms + silence_ms)
        return 0;
    delivery->patience_ms = CAL_MIN(2 * silence_ms, SILENCE_MS);
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon has not answered in %d ms", silence_ms);
}

int cal_delivery_connect(struct cal_delivery *delivery, struct cal_error *err)
{
    delivery->n_declared = delivery->n_sent = 0;
    struct cal_until until = {cal_now_ms() + CONNECT_MS, delivery->stop_fd};
    return cal_dial_open(&delivery->run->client->dial, &delivery->turn, &delivery->link, until,
                         err);
}

void cal_delivery_back_off(struct cal_delivery *delivery, const struct cal_error *trouble)
{
    bool was_open = cal_link_is_open(&delivery->link);
    delivery->turn += was_open && cal_code_is_passing(trouble->code);
    cal_link_close(&delivery->link);
    /* The token file may hold a newer secret than this connection showed, so no flush fails yet. */
    if (was_open && delivery->retry_ms == 0 && cal_code_is_access(trouble->code)) {
        delivery->retry_ms = FIRST_RETRY_MS;
        return;
    }
    pthread_mutex_lock(&delivery->run->lock);
    /* Nor does one fail for a secret that was read before it began. */
    bool is_stale =
        cal_code_is_access(trouble->code) && delivery->n_flushes != delivery->run->outbox.n_flushes;
    if (!is_stale)
        delivery->run->outbox.trouble = *trouble;
    pthread_mutex_unlock(&delivery->run->lock);
    if (is_stale)
        return;
    pthread_cond_broadcast(&delivery->run->answered);
    cal_wait((struct cal_until){cal_now_ms() + delivery->retry_ms, delivery->stop_fd});
    delivery->retry_ms = CAL_MIN(2 * delivery->retry_ms + FIRST_RETRY_MS, LAST_RETRY_MS);
}
