#include "client/lib/sender.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "client/lib/backlog.h"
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
    LOAN_MS = 20, /* the longest that a flush works in the thread's place */
};

/* The request ids, by which the replies are told apart. */
enum { DECLARE, OBSERVE };

enum state { WORKING, RESTING, LENT };

struct cal_sender {
    struct cal_run *run;
    pthread_t thread;
    int wake_fd, stop_fd;
    struct cal_sender *next_abandoned;

    /* Under the lock of the run. */
    enum state state; /* it rests while it is connected and nothing is under way */
    int64_t alarm_ms; /* when the thread will look at the outbox by itself */

    /* The rest is the thread's alone, or else the flush's to which it is lent. */
    struct cal_error fault; /* that a flush met and left to the thread; or code 0 */
    struct cal_timeline taken;
    uint64_t n_taken;
    struct cal_backlog backlog;
    uint64_t n_flushes; /* of the outbox, when the token was last read */
    int retry_ms, patience_ms;
    unsigned turn; /* picks the node */

    struct cal_link link;
    size_t n_declared, n_sent; /* on this connection: names, and batches of the backlog */
    int64_t heard_ms;
};

static void wake(struct cal_sender *sender)
{
    eventfd_write(sender->wake_fd, 1);
}

void cal_sender_remind(struct cal_sender *sender)
{
    if (sender->run->outbox.due_ms < sender->alarm_ms)
        wake(sender);
}

static void declare_names(struct cal_sender *sender)
{
    const struct cal_names *names = &sender->run->names;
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
           sender->backlog.bytes < WINDOW_BYTES && sender->backlog.n < WINDOW_BATCHES;
}

static bool is_idle(const struct cal_sender *sender)
{
    return has_room(sender) && sender->backlog.n == 0 && sender->link.output.size == 0 &&
           !sender->fault.code;
}

/* With the lock held: takes the unsent sheets if they are due. Gives when to look again. */
static int64_t visit_outbox(struct cal_sender *sender)
{
    struct cal_outbox *outbox = &sender->run->outbox;
    if (!cal_link_is_open(&sender->link)) {
        sender->n_flushes = outbox->n_flushes;
        return outbox->due_ms ? outbox->due_ms : INT64_MAX;
    }
    declare_names(sender);
    if (!outbox->due_ms || !has_room(sender))
        return INT64_MAX;
    if (outbox->wanted <= sender->n_taken && outbox->due_ms > cal_now_ms())
        return outbox->due_ms;
    struct cal_timeline emptied = sender->taken;
    emptied.highest = outbox->unsent.highest;
    sender->taken = outbox->unsent;
    sender->n_taken = outbox->progress.queued;
    outbox->unsent = emptied;
    outbox->due_ms = 0;
    return INT64_MAX;
}

static void send_backlog(struct cal_sender *sender)
{
    const struct cal_backlog *backlog = &sender->backlog;
    struct cal_buffer *out = &sender->link.output;
    if (sender->n_sent == 0)
        sender->heard_ms = cal_now_ms();
    struct cal_packed *batch = backlog->batches;
    for (size_t i = sender->n_sent; i < backlog->n; i++)
        batch = batch->prev;
    for (; sender->n_sent < backlog->n; batch = batch->next) {
        batch->sent = batch->sent ? batch->sent : time(NULL);
        struct cal_ticket ticket = {cal_text_of(backlog->writer),
                                    backlog->first_seq + (int64_t)sender->n_sent++, batch->sent};
        cal_request_pack(out, OBSERVE, "observe");
        cal_batch_pack_start(out, &sender->run->source, ticket);
        cal_buffer_append(out, batch->rows.bytes, batch->rows.size);
    }
}

/* Books the oldest batch as stored, or as refused for good if there is a `refusal`. */
static void settle_oldest(struct cal_sender *sender, const struct cal_error *refusal)
{
    const struct cal_packed *batch = sender->backlog.batches;
    struct cal_outbox *outbox = &sender->run->outbox;
    pthread_mutex_lock(&sender->run->lock);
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
    pthread_mutex_unlock(&sender->run->lock);
    cal_backlog_drop_oldest(&sender->backlog);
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
        int renamed = cal_backlog_rename(&sender->backlog, err);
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
    size_t n_before = sender->backlog.n;
    while (!rc && (rc = cal_link_receive(&sender->link, &message, err)) == 1) {
        msgpack_unpacked reply;
        if (!(rc = cal_unpack(message, &reply, err)))
            rc = take_reply(sender, &reply.data, err);
        msgpack_unpacked_destroy(&reply);
    }
    if (sender->backlog.n < n_before)
        pthread_cond_broadcast(&sender->run->answered);
    return rc;
}

static int exchange(struct cal_sender *sender, struct cal_until until, struct cal_error *err)
{
    int rc = cal_backlog_add(&sender->backlog, &sender->taken, sender->n_taken, err);
    if (rc)
        return rc;
    cal_timeline_clear(&sender->taken);
    send_backlog(sender);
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

static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static void work_on_loan(struct cal_sender *sender)
{
    struct cal_until until = {cal_now_ms() + LOAN_MS, -1};
    struct cal_error error;
    int rc = 0;
    do
        rc = exchange(sender, until, &error);
    while (!rc && !is_idle(sender) && cal_now_ms() < until.deadline_ms);
    if (rc)
        sender->fault = error;
    pthread_mutex_lock(&sender->run->lock);
    sender->state = is_idle(sender) && !sender->run->outbox.due_ms ? RESTING : WORKING;
    if (sender->state == WORKING)
        wake(sender);
    pthread_mutex_unlock(&sender->run->lock);
}

void cal_sender_hurry(struct cal_sender *sender)
{
    if (sender->state != RESTING) {
        wake(sender);
        return;
    }
    /* A handler that called exit() during the loan would wait for its own thread. */
    sigset_t signals = block_signals();
    sender->state = LENT;
    (void)visit_outbox(sender);
    pthread_mutex_unlock(&sender->run->lock);
    work_on_loan(sender);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_mutex_lock(&sender->run->lock);
}

static int reconnect(struct cal_sender *sender, struct cal_error *err)
{
    sender->n_declared = sender->n_sent = 0;
    struct cal_until until = {cal_now_ms() + CONNECT_MS, sender->stop_fd};
    return cal_dial_open(&sender->run->client->dial, &sender->turn, &sender->link, until, err);
}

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
    pthread_mutex_lock(&sender->run->lock);
    /* Nor does one fail for a secret that was read before it began. */
    bool is_stale =
        cal_code_is_access(trouble->code) && sender->n_flushes != sender->run->outbox.n_flushes;
    if (!is_stale)
        sender->run->outbox.trouble = *trouble;
    pthread_mutex_unlock(&sender->run->lock);
    if (is_stale)
        return;
    pthread_cond_broadcast(&sender->run->answered);
    cal_wait((struct cal_until){cal_now_ms() + sender->retry_ms, sender->stop_fd});
    sender->retry_ms = CAL_MIN(2 * sender->retry_ms + FIRST_RETRY_MS, LAST_RETRY_MS);
}

/* Visits the outbox, unless the sender is lent. Gives whether there is work. */
static bool take_turn(struct cal_sender *sender)
{
    if (sender->state == LENT) {
        sender->alarm_ms = INT64_MAX;
        return false;
    }
    sender->alarm_ms = visit_outbox(sender);
    sender->state = is_idle(sender) ? RESTING : WORKING;
    if (cal_link_is_open(&sender->link))
        return sender->state == WORKING;
    return sender->run->outbox.due_ms || sender->backlog.n > 0 || sender->taken.n > 0;
}

static void work(struct cal_sender *sender, struct cal_until until)
{
    struct cal_error *fault = &sender->fault;
    if (fault->code || (cal_link_is_open(&sender->link) ? exchange(sender, until, fault)
                                                        : reconnect(sender, fault)))
        back_off(sender, fault);
    fault->code = 0;
}

static void *run_thread(void *argument)
{
    struct cal_sender *sender = argument;
    for (;;) {
        eventfd_t wakes;
        eventfd_read(sender->wake_fd, &wakes);
        pthread_mutex_lock(&sender->run->lock);
        bool has_work = take_turn(sender), closing = sender->run->outbox.closing;
        struct cal_until until = {sender->alarm_ms, sender->wake_fd};
        pthread_mutex_unlock(&sender->run->lock);
        if (closing)
            return NULL;
        if (has_work)
            work(sender, until);
        else
            cal_wait(until);
    }
}

static void free_sender(struct cal_sender *sender)
{
    cal_link_close(&sender->link);
    cal_backlog_fini(&sender->backlog);
    cal_timeline_fini(&sender->taken);
    if (sender->wake_fd >= 0)
        close(sender->wake_fd);
    if (sender->stop_fd >= 0)
        close(sender->stop_fd);
    free(sender);
}

/* Returns 0 or an errno. The thread blocks all signals, so that the host's reach the host. */
static int start_thread(struct cal_sender *sender)
{
    if ((sender->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (sender->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return errno;
    sigset_t before = block_signals();
    int status = pthread_create(&sender->thread, NULL, run_thread, sender);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

int cal_sender_start(struct cal_run *run, struct cal_sender **out, struct cal_error *err)
{
    struct cal_sender *sender = malloc(sizeof *sender);
    if (!sender)
        return CAL_FAIL_NOMEM(err);
    *sender =
        (struct cal_sender){.run = run, .wake_fd = -1, .stop_fd = -1, .link = CAL_LINK_CLOSED};
    sender->patience_ms = FIRST_SILENCE_MS;
    /* The ranks of a run prefer one node, which can then merge their batches into one commit. */
    sender->turn = (unsigned)XXH3_64bits(run->source.run.bytes, run->source.run.size);
    int rc = cal_backlog_rename(&sender->backlog, err);
    int status = rc ? 0 : start_thread(sender);
    if (status)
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
    eventfd_write(sender->stop_fd, 1);
    wake(sender);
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
