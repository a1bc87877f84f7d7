#include "client/lib/sender.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "client/lib/writer.h"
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

struct cal_sender {
    const struct cal_client *client;
    const struct cal_source *source;
    struct cal_queue *queue;
    pthread_t thread;
    int wake_fd, stop_fd; /* once the second is readable, connecting and backing off do not wait */
    struct cal_sender *next_abandoned;

    struct cal_timeline taken; /* from the queue, and not yet packed */
    uint64_t n_taken;
    struct cal_writer writer;
    uint64_t n_flushes; /* of the queue, when the token was last read */
    int retry_ms, patience_ms;
    unsigned turn; /* picks the node */

    struct cal_link link;
    size_t n_declared, n_sent; /* on this connection: names, and batches of the writer */
    int64_t heard_ms;
};

static void declare_names(struct cal_sender *sender)
{
    const struct cal_names *names = &sender->queue->names;
    struct cal_buffer *out = &sender->link.output;
    while (sender->n_declared < names->n) {
        size_t n = CAL_MIN(names->n - sender->n_declared, (size_t)NAMES_A_CALL);
        cal_request_pack(out, DECLARE, "declare");
        struct cal_record record = cal_record_open(out);
        cal_pack_int(cal_record_key(&record, "first"), (int64_t)sender->n_declared);
        cal_pack_array(cal_record_key(&record, "names"), n);
        while (n-- > 0)
            cal_pack_text(out, cal_names_text(names, (uint32_t)sender->n_declared++));
    }
}

static bool has_room(const struct cal_sender *sender)
{
    return cal_link_is_open(&sender->link) && sender->taken.n == 0 &&
           sender->writer.bytes < WINDOW_BYTES && sender->writer.n < WINDOW_BATCHES;
}

/* With the lock: takes the unsent sheets if they are due. Gives when to look again. */
static int64_t collect(struct cal_sender *sender)
{
    struct cal_queue *queue = sender->queue;
    if (!cal_link_is_open(&sender->link)) {
        sender->n_flushes = queue->n_flushes;
        return queue->due_ms ? queue->due_ms : INT64_MAX;
    }
    declare_names(sender);
    if (!queue->due_ms || !has_room(sender))
        return INT64_MAX;
    if (queue->wanted <= sender->n_taken && queue->due_ms > cal_now_ms())
        return queue->due_ms;
    struct cal_timeline emptied = sender->taken;
    emptied.highest = queue->unsent.highest;
    sender->taken = queue->unsent;
    sender->n_taken = queue->progress.queued;
    queue->unsent = emptied;
    queue->due_ms = 0;
    return INT64_MAX;
}

static void send_batches(struct cal_sender *sender)
{
    const struct cal_writer *writer = &sender->writer;
    struct cal_buffer *out = &sender->link.output;
    if (sender->n_sent == 0)
        sender->heard_ms = cal_now_ms();
    struct cal_writer_batch *batch = writer->batches;
    for (size_t i = sender->n_sent; i < writer->n; i++)
        batch = batch->prev;
    for (; sender->n_sent < writer->n; batch = batch->next) {
        batch->sent = batch->sent ? batch->sent : time(NULL);
        struct cal_ticket ticket = {cal_text_of(writer->id),
                                    writer->first_seq + (int64_t)sender->n_sent++, batch->sent};
        cal_request_pack(out, OBSERVE, "observe");
        cal_batch_pack_start(out, sender->source, ticket);
        cal_buffer_append(out, batch->rows.bytes, batch->rows.size);
    }
}

/* Books the oldest batch as stored, or as refused for good if there is a `refusal`. */
static void settle_oldest(struct cal_sender *sender, const struct cal_error *refusal)
{
    const struct cal_writer_batch *batch = sender->writer.batches;
    struct cal_queue *queue = sender->queue;
    pthread_mutex_lock(&sender->queue->lock);
    if (refusal) {
        queue->progress.refused += batch->n_observations;
        if (!queue->refusal_is_news)
            queue->refusal = *refusal;
        queue->refusal_is_news = true;
    } else {
        queue->progress.stored += batch->n_observations;
        queue->progress.summaries_stored += batch->n_rows;
    }
    queue->settled = CAL_MAX(queue->settled, batch->settles);
    queue->trouble.code = 0;
    pthread_mutex_unlock(&sender->queue->lock);
    cal_writer_drop_oldest(&sender->writer);
    sender->n_sent--;
    sender->retry_ms = 0;
    sender->patience_ms = FIRST_SILENCE_MS;
    sender->heard_ms = cal_now_ms();
}

static bool is_superseded(const msgpack_object *result)
{
    const msgpack_object *status = cal_map_find(result, "status");
    struct cal_text text;
    return status && !cal_read_text(status, &text, NULL) && cal_text_is(text, "superseded");
}

static int take_reply(struct cal_sender *sender, const msgpack_object *reply, struct cal_error *err)
{
    const msgpack_object *value = NULL;
    int rc = cal_reply_read(reply, &value, err);
    int64_t id = DECLARE;
    if (!value || cal_read_int(&reply->via.array.ptr[1], &id, NULL) || id != OBSERVE ||
        sender->n_sent == 0 || cal_code_is_passing(rc) || cal_code_is_access(rc))
        return rc;
    /* The daemon does not know this writer as we do: it has a new or a restored database. Since it
     * refuses the oldest batch, it has none of them, and they can go under a new id. */
    if (rc == CAL_ESEQUENCE || rc == CAL_ECONFLICT) {
        int renamed = cal_writer_rename(&sender->writer, err);
        return renamed ? renamed : rc;
    }
    if (!rc && is_superseded(value))
        rc = CAL_FAIL(err, CAL_ECONFLICT, "a later attempt of this run has superseded these steps");
    settle_oldest(sender, rc ? err : NULL);
    return 0;
}

static int take_replies(struct cal_sender *sender, struct cal_error *err)
{
    struct cal_text message;
    int rc = 0;
    size_t n_before = sender->writer.n;
    while (!rc && (rc = cal_link_receive(&sender->link, &message, err)) == 1) {
        msgpack_unpacked reply;
        if (!(rc = cal_unpack(message, &reply, err)))
            rc = take_reply(sender, &reply.data, err);
        msgpack_unpacked_destroy(&reply);
    }
    if (sender->writer.n < n_before)
        pthread_cond_broadcast(&sender->queue->answered);
    return rc;
}

static int exchange(struct cal_sender *sender, struct cal_until until, struct cal_error *err)
{
    int rc = cal_writer_add(&sender->writer, &sender->taken, sender->n_taken, err);
    if (rc)
        return rc;
    cal_timeline_clear(&sender->taken);
    send_batches(sender);
    int silence_ms = sender->link.has_spares ? sender->patience_ms : SILENCE_MS;
    int64_t dead_ms = sender->n_sent ? sender->heard_ms + silence_ms : INT64_MAX;
    until.deadline_ms = CAL_MIN(until.deadline_ms, dead_ms);
    if ((rc = cal_link_exchange(&sender->link, until, err)) || (rc = take_replies(sender, err)))
        return rc;
    if (sender->n_sent == 0 || cal_now_ms() < sender->heard_ms + silence_ms)
        return 0;
    sender->patience_ms = CAL_MIN(2 * silence_ms, SILENCE_MS);
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon has not answered in %d ms", silence_ms);
}

static int reconnect(struct cal_sender *sender, struct cal_error *err)
{
    sender->n_declared = sender->n_sent = 0;
    struct cal_until until = {cal_now_ms() + CONNECT_MS, sender->stop_fd};
    return cal_dial_open(&sender->client->dial, &sender->turn, &sender->link, until, err);
}

/* Hangs up, tells the queue why, and waits a while. */
static void back_off(struct cal_sender *sender, const struct cal_error *trouble)
{
    bool was_open = cal_link_is_open(&sender->link);
    sender->turn += was_open && cal_code_is_passing(trouble->code);
    cal_link_close(&sender->link);
    /* The token file may hold a newer secret than this connection showed, so no flush fails yet. */
    if (was_open && sender->retry_ms == 0 && cal_code_is_access(trouble->code)) {
        sender->retry_ms = FIRST_RETRY_MS;
        return;
    }
    pthread_mutex_lock(&sender->queue->lock);
    /* Nor does one fail for a secret that was read before it began. */
    bool is_stale =
        cal_code_is_access(trouble->code) && sender->n_flushes != sender->queue->n_flushes;
    if (!is_stale)
        sender->queue->trouble = *trouble;
    pthread_mutex_unlock(&sender->queue->lock);
    if (is_stale)
        return;
    pthread_cond_broadcast(&sender->queue->answered);
    cal_wait((struct cal_until){cal_now_ms() + sender->retry_ms, sender->stop_fd});
    sender->retry_ms = CAL_MIN(2 * sender->retry_ms + FIRST_RETRY_MS, LAST_RETRY_MS);
}

static void *run_thread(void *argument)
{
    struct cal_sender *sender = argument;
    struct cal_queue *queue = sender->queue;
    for (;;) {
        eventfd_t wakes;
        eventfd_read(sender->wake_fd, &wakes);
        pthread_mutex_lock(&queue->lock);
        struct cal_until until = {collect(sender), sender->wake_fd};
        bool is_open = cal_link_is_open(&sender->link), closing = queue->closing;
        bool has_work = sender->writer.n || sender->taken.n ||
                        (is_open ? sender->link.output.size > 0 : queue->due_ms > 0);
        pthread_mutex_unlock(&queue->lock);
        struct cal_error trouble;
        if (closing)
            return NULL;
        if (!has_work)
            cal_wait(until);
        else if (is_open ? exchange(sender, until, &trouble) : reconnect(sender, &trouble))
            back_off(sender, &trouble);
    }
}

void cal_sender_wake(struct cal_sender *sender)
{
    eventfd_write(sender->wake_fd, 1);
}

static void free_sender(struct cal_sender *sender)
{
    cal_link_close(&sender->link);
    cal_writer_fini(&sender->writer);
    cal_timeline_fini(&sender->taken);
    if (sender->wake_fd >= 0)
        close(sender->wake_fd);
    if (sender->stop_fd >= 0)
        close(sender->stop_fd);
    free(sender);
}

/* The thread blocks all signals, so that the host's reach the host. Returns 0 or an errno. */
static int start_thread(struct cal_sender *sender)
{
    if ((sender->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (sender->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return errno;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = pthread_create(&sender->thread, NULL, run_thread, sender);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

int cal_sender_start(const struct cal_client *client, const struct cal_source *source,
                     struct cal_queue *queue, struct cal_sender **out, struct cal_error *err)
{
    struct cal_sender *sender = malloc(sizeof *sender);
    if (!sender)
        return CAL_FAIL_NOMEM(err);
    *sender = (struct cal_sender){client,
                                  source,
                                  queue,
                                  .wake_fd = -1,
                                  .stop_fd = -1,
                                  .patience_ms = FIRST_SILENCE_MS,
                                  .link = CAL_LINK_CLOSED};
    /* The ranks of a run prefer one node, which can then merge their batches into one commit. */
    sender->turn = (unsigned)XXH3_64bits(source->run.bytes, source->run.size);
    int status = 0, rc = cal_writer_rename(&sender->writer, err);
    if (!rc && (status = start_thread(sender)))
        rc = CAL_FAIL(err, CAL_ENOMEM, "cannot start the sending thread: %s", strerror(status));
    if (rc)
        free_sender(sender);
    else
        *out = sender;
    return rc;
}

void cal_sender_stop(struct cal_sender *sender)
{
    if (!sender)
        return;
    pthread_mutex_lock(&sender->queue->lock);
    sender->queue->closing = true;
    pthread_mutex_unlock(&sender->queue->lock);
    eventfd_write(sender->stop_fd, 1);
    cal_sender_wake(sender);
    pthread_join(sender->thread, NULL);
    free_sender(sender);
}

void cal_sender_abandon(struct cal_sender *sender)
{
    /* Kept within reach, so that a leak checker in the child stays quiet. */
    static struct cal_sender *volatile abandoned;
    if (!sender)
        return;
    close(sender->wake_fd);
    close(sender->stop_fd);
    sender->next_abandoned = abandoned;
    abandoned = sender;
}
