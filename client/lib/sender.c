#include "client/lib/sender.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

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
    ABSENCE_MS = 1000, /* after which the job is told that nothing gets through */
    OUTAGE_MS = 10000, /* the same for a daemon that has answered, and may just be restarting */
};

/* The request ids, by which the replies are told apart. */
enum { DECLARE, OBSERVE, JOIN, GRAPH };

struct cal_sender {
    const struct cal_dial *dial;
    struct cal_run_queue *queue;
    pthread_t thread;
    int wake_fd, stop_fd; /* once the second is readable, connecting and backing off do not wait */
    _Atomic bool is_stopping;
    struct cal_sender *next_abandoned;

    struct cal_timeline taken; /* from the queue, and not yet packed */
    uint64_t n_taken;
    struct cal_run_writer writer;
    uint64_t n_flushes; /* of the queue, when the token was last read */
    int retry_ms, patience_ms;
    unsigned turn;      /* picks the node */
    int64_t revision;   /* of the graph that it last took from the queue */
    int64_t waiting_ms; /* since when there has been work and no answer; or 0 */
    bool has_told;      /* the job of this outage */

    struct cal_link link;
    size_t n_declared, n_sent; /* on this connection: names, and batches of the writer */
    bool is_asking;            /* a `join` or a `graph` is unanswered */
    bool may_send;             /* batches, as neither of those is due */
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

/* With the lock. A batch names its attempt and its graph's revision, so these go first and alone.
 */
static void ask_what_is_due(struct cal_sender *sender)
{
    const struct cal_run_queue *queue = sender->queue;
    struct cal_buffer *out = &sender->link.output;
    sender->may_send = !sender->is_asking && !queue->is_join_due && !queue->is_graph_due;
    if (sender->is_asking)
        return;
    sender->revision = queue->revision;
    if (sender->may_send || sender->n_sent)
        return;
    if (queue->is_join_due) {
        cal_request_pack(out, JOIN, "join");
        cal_identity_pack_join(&queue->identity, &sender->writer.id, out);
    } else {
        cal_request_pack(out, GRAPH, "graph");
        cal_identity_pack_graph(&queue->identity, cal_buffer_text(&queue->graph),
                                cal_buffer_text(&queue->target), queue->revision, out);
    }
    sender->is_asking = true;
    sender->heard_ms = cal_now_ms();
}

/* With the lock: takes the unsent sheets if they are due. Gives when to look again. */
static int64_t collect(struct cal_sender *sender)
{
    struct cal_run_queue *queue = sender->queue;
    if (!cal_link_is_open(&sender->link)) {
        sender->n_flushes = queue->n_flushes;
        return queue->due_ms ? queue->due_ms : INT64_MAX;
    }
    ask_what_is_due(sender);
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
    const struct cal_run_writer *writer = &sender->writer;
    struct cal_buffer *out = &sender->link.output;
    if (!sender->may_send)
        return;
    if (sender->n_sent == 0)
        sender->heard_ms = cal_now_ms();
    struct cal_source source = cal_identity_source(&sender->queue->identity);
    source.attempt = writer->names_attempt ? source.attempt : cal_text_of(NULL);
    source.revision = sender->revision;
    struct cal_run_writer_batch *batch = writer->batches;
    for (size_t i = sender->n_sent; i < writer->n; i++)
        batch = batch->prev;
    for (; sender->n_sent < writer->n; batch = batch->next) {
        batch->sent = batch->sent ? batch->sent : time(NULL);
        struct cal_ticket ticket = {cal_text_of(writer->id.text),
                                    writer->first_seq + (int64_t)sender->n_sent++, batch->sent};
        cal_request_pack(out, OBSERVE, "observe");
        source.lost = batch->is_resent || writer->has_lost_weights;
        cal_batch_pack_start(out, &source, ticket);
        cal_buffer_append(out, batch->rows.bytes, batch->rows.size);
    }
}

/* The functions from here to `take_reply` need the lock. */

static bool says(const msgpack_object *result, const char *key, const char *word)
{
    return cal_text_is(cal_name_at(result, key), word);
}

/* Takes the attempt that an answer names, if none is known yet. */
static void learn_attempt(struct cal_identity *identity, const msgpack_object *result)
{
    struct cal_text text = cal_name_at(result, "attempt");
    if (!*identity->attempt && text.bytes)
        memcpy(identity->attempt, text.bytes, text.size);
}

/* The daemon does not know this writer as we do: it has a new or a restored database. It has none
 * of the unanswered batches then, and they can go under a new id. */
static int start_over(struct cal_sender *sender, int64_t known, struct cal_error *err)
{
    int rc = cal_run_writer_restart(&sender->writer, known, err);
    sender->writer.names_attempt |= !rc && *sender->queue->identity.attempt;
    return rc;
}

/* The last of this writer's batches that the daemon has. */
static int64_t known_in(const msgpack_object *answer)
{
    const msgpack_object *value = cal_map_find(answer, "known");
    int64_t known = 0;
    if (value)
        (void)cal_read_natural(value, &known, NULL);
    return known;
}

/* Otherwise the next batch shows a loss, by its number. */
static int find_loss(struct cal_sender *sender, const msgpack_object *result, struct cal_error *err)
{
    int64_t known = known_in(result);
    if (sender->writer.n || known >= sender->writer.first_seq - 1)
        return 0;
    int rc = start_over(sender, known, err);
    sender->queue->is_loss_due = !rc;
    return rc;
}

/* A forked child is the same rank as its parent. If one of them has written, the daemon takes the
 * other for a later start, so the first answer holds for both. */
static void take_join(struct cal_sender *sender, const msgpack_object *result)
{
    struct cal_run_queue *queue = sender->queue;
    char *attempt = queue->identity.attempt;
    queue->is_join_due = false;
    if (!cal_identity_must_join(&queue->identity))
        return;
    memset(attempt, 0, sizeof queue->identity.attempt);
    learn_attempt(&queue->identity, result);
    sender->writer.names_attempt = true;
    const char *dot = strrchr(attempt, '.');
    int64_t first = 0;
    if (dot && queue->start &&
        !atomic_compare_exchange_strong(queue->start, &first, strtoll(dot + 1, NULL, 10)))
        (void)snprintf(attempt, sizeof queue->identity.attempt, "%s.%" PRId64,
                       queue->identity.launch.text, first);
}

static void take_graph(struct cal_sender *sender, struct cal_error *refusal)
{
    struct cal_run_queue *queue = sender->queue;
    if (queue->revision != sender->revision)
        return; /* the job has set another meanwhile */
    queue->is_graph_due = false;
    if (!refusal)
        return;
    queue->revision = 0;
    cal_error_prefix(refusal, "the daemon refused the graph");
    cal_run_queue_refuse(queue, refusal);
}

/* Books the oldest batch as stored, or as refused for good if `rc` says so. */
static void take_batch(struct cal_sender *sender, int rc, const msgpack_object *result,
                       struct cal_error *err)
{
    const struct cal_run_writer_batch *batch = sender->writer.batches;
    struct cal_run_queue *queue = sender->queue;
    enum cal_batch_fate fate = !rc                ? CAL_BATCH_STORED
                               : queue->is_replay ? CAL_BATCH_SET_ASIDE
                                                  : CAL_BATCH_DROPPED;
    if (!rc && says(result, "status", "superseded")) {
        rc = CAL_FAIL(err, CAL_ECONFLICT, "later attempts have pushed this one out of the run");
        fate = CAL_BATCH_DROPPED;
    }
    if (queue->is_loss_due && sender->writer.first_seq == 1 && says(result, "status", "stored"))
        (void)fprintf(stderr,
                      "calibrant: the daemon has lost the last batches of run \"%s\", as after a "
                      "backup is restored; its solves fail until this job observes more\n",
                      queue->identity.run);
    if (!rc) {
        queue->progress.stored += batch->n_observations;
        queue->progress.summaries_stored += batch->n_rows;
        queue->is_graph_due |= queue->revision && says(result, "lacks", "graph");
        learn_attempt(&queue->identity, result);
    } else if (!batch->is_resent || rc != CAL_ELIMIT) {
        /* Otherwise the daemon has only forgotten an idle writer, and still has the batch. */
        queue->progress.refused += batch->n_observations;
        cal_error_prefix(err, "the daemon refused a batch");
        /* A job that only observes would otherwise learn of it at its end. */
        if (!queue->refusal.code && !queue->is_replay && queue->wanted <= queue->settled)
            (void)fprintf(stderr, "calibrant: run \"%s\": %s\n", queue->identity.run, err->message);
        cal_run_queue_refuse(queue, err);
    }
    queue->settled = CAL_MAX(queue->settled, batch->settles);
    cal_run_writer_settle(&sender->writer, fate);
    queue->is_loss_due &= sender->writer.n && sender->writer.batches->is_resent;
    sender->n_sent--;
}

static int take_reply(struct cal_sender *sender, const msgpack_object *reply, struct cal_error *err)
{
    const msgpack_object *value = NULL;
    int rc = cal_reply_read(reply, &value, err);
    int64_t id = DECLARE;
    if (!value || cal_read_int(&reply->via.array.ptr[1], &id, NULL) || id == DECLARE ||
        (id == OBSERVE ? !sender->n_sent : !sender->is_asking) || cal_code_is_passing(rc) ||
        cal_code_is_access(rc) || (rc && id == JOIN))
        return rc;
    if (id == OBSERVE && (rc == CAL_ESEQUENCE || rc == CAL_ECONFLICT)) {
        int failed = start_over(sender, known_in(value), err);
        return failed ? failed : rc;
    }
    if (id == JOIN && (rc = find_loss(sender, value, err)))
        return rc;
    if (id == OBSERVE)
        take_batch(sender, rc, value, err);
    else if (id == JOIN)
        take_join(sender, value);
    else
        take_graph(sender, rc ? err : NULL);
    sender->queue->n_answers++;
    sender->queue->trouble.code = 0;
    sender->queue->was_interrupted = sender->is_asking = sender->has_told = false;
    sender->retry_ms = 0;
    sender->patience_ms = FIRST_SILENCE_MS;
    sender->waiting_ms = sender->heard_ms = cal_now_ms();
    return 0;
}

static int take_replies(struct cal_sender *sender, struct cal_error *err)
{
    struct cal_text message;
    int rc = 0;
    uint64_t n_before = sender->queue->n_answers;
    while (!rc && (rc = cal_link_receive(&sender->link, &message, err)) == 1) {
        msgpack_unpacked reply;
        if (!(rc = cal_unpack(message, &reply, err))) {
            pthread_mutex_lock(&sender->queue->lock);
            rc = take_reply(sender, &reply.data, err);
            pthread_mutex_unlock(&sender->queue->lock);
        }
        msgpack_unpacked_destroy(&reply);
    }
    if (sender->queue->n_answers > n_before)
        pthread_cond_broadcast(&sender->queue->answered);
    return rc;
}

static int exchange(struct cal_sender *sender, struct cal_until until, struct cal_error *err)
{
    int rc = cal_run_writer_add(&sender->writer, &sender->taken, sender->n_taken, err);
    if (rc)
        return rc;
    cal_timeline_clear(&sender->taken);
    send_batches(sender);
    int silence_ms = sender->link.has_spares ? sender->patience_ms : SILENCE_MS;
    int64_t dead_ms =
        sender->n_sent || sender->is_asking ? sender->heard_ms + silence_ms : INT64_MAX;
    until.deadline_ms = CAL_MIN(until.deadline_ms, dead_ms);
    if ((rc = cal_link_exchange(&sender->link, until, err)) || (rc = take_replies(sender, err)))
        return rc;
    if (dead_ms == INT64_MAX || cal_now_ms() < sender->heard_ms + silence_ms)
        return 0;
    sender->patience_ms = CAL_MIN(2 * silence_ms, SILENCE_MS);
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon has not answered in %d ms", silence_ms);
}

static int reconnect(struct cal_sender *sender, struct cal_error *err)
{
    sender->n_declared = sender->n_sent = 0;
    sender->is_asking = false;
    struct cal_until until = {cal_now_ms() + CONNECT_MS, sender->stop_fd};
    return cal_dial_open(sender->dial, &sender->turn, &sender->link, until, err);
}

/* A job that only observes would otherwise learn of it at its end. */
static void tell_job(struct cal_sender *sender, const struct cal_error *trouble)
{
    const struct cal_run_queue *queue = sender->queue;
    if (sender->has_told || queue->is_replay || sender->is_stopping ||
        cal_now_ms() < sender->waiting_ms + (queue->n_answers ? OUTAGE_MS : ABSENCE_MS))
        return;
    sender->has_told = true;
    (void)fprintf(stderr, "calibrant: run \"%s\" is not being stored for now: %s\n",
                  queue->identity.run, trouble->message);
}

/* Hangs up, tells the queue why, and waits a while. */
static void back_off(struct cal_sender *sender, const struct cal_error *trouble)
{
    bool was_open = cal_link_is_open(&sender->link);
    sender->turn += was_open && cal_code_is_passing(trouble->code);
    cal_link_close(&sender->link);
    /* The daemon may have hung up on an idle connection, or the token file may hold a newer secret
     * than that showed. So nothing fails yet. */
    if (was_open && sender->retry_ms == 0) {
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
    tell_job(sender, trouble);
    cal_wait((struct cal_until){cal_now_ms() + sender->retry_ms, sender->stop_fd});
    sender->retry_ms = CAL_MIN(2 * sender->retry_ms + FIRST_RETRY_MS, LAST_RETRY_MS);
}

static void *run_thread(void *argument)
{
    struct cal_sender *sender = argument;
    struct cal_run_queue *queue = sender->queue;
    for (;;) {
        eventfd_t wakes;
        eventfd_read(sender->wake_fd, &wakes);
        pthread_mutex_lock(&queue->lock);
        struct cal_until until = {collect(sender), sender->wake_fd};
        bool is_open = cal_link_is_open(&sender->link);
        bool has_work = sender->writer.n || sender->taken.n || queue->is_join_due ||
                        queue->is_graph_due ||
                        (is_open ? sender->link.output.size > 0 : queue->due_ms > 0);
        pthread_mutex_unlock(&queue->lock);
        struct cal_error trouble;
        if (sender->is_stopping)
            return NULL;
        sender->waiting_ms = !has_work ? 0 : sender->waiting_ms ? sender->waiting_ms : cal_now_ms();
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
    cal_run_writer_fini(&sender->writer);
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

int cal_sender_start(const struct cal_dial *dial, struct cal_run_queue *queue,
                     struct cal_run_writer *writer, struct cal_sender **out, struct cal_error *err)
{
    const struct cal_identity *identity = &queue->identity;
    struct cal_sender *sender = malloc(sizeof *sender);
    if (!sender)
        return CAL_FAIL_NOMEM(err);
    *sender = (struct cal_sender){
        .dial = dial,
        .queue = queue,
        .wake_fd = -1,
        .stop_fd = -1,
        .patience_ms = FIRST_SILENCE_MS,
        /* The ranks of a run prefer one node, which can merge their batches into one commit. */
        .turn = (unsigned)strtoul(cal_id_of(cal_text_of(identity->run), 0).text + 24, NULL, 16),
        .link = CAL_LINK_CLOSED,
    };
    int status = 0, rc = 0;
    if (writer) {
        sender->writer = *writer;
        *writer = (struct cal_run_writer){0};
    } else {
        rc = cal_run_writer_init(&sender->writer, err);
        sender->writer.names_attempt = *identity->attempt;
        sender->writer.n_packed = queue->settled;
    }
    if (!rc && (status = start_thread(sender)))
        rc = CAL_FAIL(err, CAL_ENOMEM, "cannot start the sending thread: %s", strerror(status));
    if (rc) {
        free_sender(sender);
        return rc;
    }
    queue->is_join_due |= cal_identity_must_join(identity);
    *out = sender;
    return 0;
}

bool cal_sender_stop(struct cal_sender *sender, struct cal_run_writer *rest)
{
    if (!sender)
        return true;
    sender->is_stopping = true;
    eventfd_write(sender->stop_fd, 1);
    cal_sender_wake(sender);
    pthread_join(sender->thread, NULL);
    bool is_whole = true;
    if (rest) {
        struct cal_run_queue *queue = sender->queue;
        *rest = sender->writer;
        sender->writer = (struct cal_run_writer){0};
        pthread_mutex_lock(&queue->lock);
        is_whole = !cal_run_writer_add(rest, &sender->taken, sender->n_taken, NULL) &&
                   !cal_run_writer_add(rest, &queue->unsent, queue->progress.queued, NULL);
        cal_timeline_clear(&queue->unsent);
        queue->due_ms = 0;
        pthread_mutex_unlock(&queue->lock);
    }
    free_sender(sender);
    return is_whole;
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
