/* `observe` takes a batch whole or not at all, and once. `declare` names its tensors before. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "server/handlers/handlers.h"
#include "server/runs/attempt.h"
#include "server/runs/owner.h"

enum { MOST_CONFLICTS = 64 }; /* that a connection remembers; then it refuses every id */
enum { RANDOM_ID_DIGITS = 32, MOST_STEPPED_RUNS = 1024 };

/* `attempt` may be NULL. */
static int acknowledge(struct cal_call *call, const char *status, const struct cal_attempt *attempt,
                       struct cal_error *err)
{
    struct cal_record record = cal_record_open(&call->result);
    cal_pack_string(cal_record_key(&record, "status"), status);
    if (attempt && cal_map_find(call->params, "age_ms") && !cal_map_find(call->params, "attempt"))
        cal_pack_text(cal_record_key(&record, "attempt"), attempt->id);
    if (attempt && cal_attempt_lacks_graph(attempt) && cal_map_find(call->params, "revision"))
        cal_pack_string(cal_record_key(&record, "lacks"), "graph");
    return cal_buffer_check(&call->result, err);
}

/* The first answer may have been lost, so a repeat is told its attempt too. */
static int acknowledge_repeat(struct cal_transaction *tx, struct cal_call *call,
                              const struct cal_writer *writer, struct cal_error *err)
{
    struct cal_text name = cal_name_at(call->params, "run");
    struct cal_open_run *run = NULL;
    int rc = writer->n_ties > 0 && name.bytes ? cal_transaction_run(tx, name, &run, err) : 0;
    if (rc && rc != CAL_EIO)
        return rc;
    const struct cal_attempt *attempt =
        run && !rc ? cal_attempt_of_writer(&run->stored.head, name, writer) : NULL;
    return acknowledge(call, "repeat", attempt, err);
}

static int add_batch(struct cal_transaction *tx, struct cal_session *session,
                     struct cal_open_run *run, const struct cal_arrival *arrival,
                     struct cal_attempt **attempt, struct cal_error *err)
{
    size_t n_names = run->stored.catalog.names.n;
    int rc = cal_session_translate(session, &tx->batch, run, err);
    if (!rc)
        rc = cal_attempt_add_batch(tx, run, arrival, &tx->batch, attempt, err);
    if (rc || !*attempt) {
        cal_catalog_truncate(&run->stored.catalog, n_names);
        /* No other connection can have seen the ids that were just withdrawn. */
        session->n_catalog_ids = 0;
    } else if (!cal_span_is_empty(tx->batch.steps) && session->stepped_runs.n < MOST_STEPPED_RUNS) {
        rc = cal_names_add(&session->stepped_runs, run->stored.name, &(uint32_t){0}, err);
    }
    return rc;
}

static int store_batch(struct cal_transaction *tx, struct cal_call *call, struct cal_ticket ticket,
                       struct cal_writer *writer, struct cal_error *err)
{
    struct cal_batch *batch = &tx->batch;
    struct cal_session *session = call->session;
    int rc = cal_batch_read(batch, call->params, err);
    if (rc && batch->at_fault < session->declared.n)
        return CAL_FAIL_AT(err, rc, "tensor \"%s\"",
                           cal_names_text(&session->declared, batch->at_fault).bytes);
    struct cal_open_run *run = NULL;
    const struct cal_author author = {call->grant, writer, batch->source.ended_ms > 0};
    if (rc || (rc = cal_owner_open(tx, batch->source.run, author, &run, err)) ||
        (!session->connection && (rc = cal_random(&session->connection, err))))
        return rc;
    /* A writer without an id goes by its connection. */
    int64_t hash = ticket.writer.bytes ? cal_store_hash(ticket.writer) : session->connection >> 1;
    const struct cal_arrival arrival = {&batch->source, call->arrived_ms,
                                        ticket.sent,    (uint32_t)session->connection,
                                        (uint32_t)hash, writer};
    struct cal_attempt *attempt = NULL;
    rc = add_batch(tx, session, run, &arrival, &attempt, err);
    if (!rc && attempt)
        rc = cal_owner_note(run, author, tx->now, err);
    return rc ? rc : acknowledge(call, attempt ? "stored" : "superseded", attempt, err);
}

/* As `cal_writer_check`, for a connection that may have met a conflict before. */
static int check_ticket(struct cal_writer *writer, struct cal_ticket ticket, struct cal_call *call,
                        struct cal_error *err)
{
    struct cal_names *taken_ids = &call->session->taken_ids;
    if (taken_ids->n >= MOST_CONFLICTS || cal_names_find(taken_ids, ticket.writer) != CAL_NO_ID)
        return CAL_FAIL(err, CAL_ECONFLICT, "writer id \"%.*s\" is another's; take a random one",
                        CAL_TEXT_ARG(ticket.writer));
    int verdict = cal_writer_check(writer, ticket, call->params, err);
    if (verdict == CAL_ESEQUENCE)
        cal_pack_int(&call->result, writer->seq);
    uint32_t id = 0;
    int rc = verdict == CAL_ECONFLICT ? cal_names_add(taken_ids, ticket.writer, &id, err) : 0;
    return rc ? rc : verdict;
}

struct writer_key {
    char text[CAL_MAX_TOKEN_NAME_BYTES + CAL_MAX_NAME_BYTES + 2];
};

/* Whether it is as the library makes them: 128 random bits, which no other client can guess. */
static bool is_random(struct cal_text writer)
{
    size_t n = 0;
    while (n < writer.size && isxdigit((unsigned char)writer.bytes[n]))
        n++;
    return n == writer.size && n == RANDOM_ID_DIGITS;
}

/* Each token has writer ids of its own, so that none can use up another's numbers. A random id
 * needs no such guard, and its resends must be known also after its token is replaced. */
static struct writer_key writer_key_of(const struct cal_call *call, struct cal_text writer)
{
    struct writer_key key;
    const char *owner = call->grant && !is_random(writer) ? call->grant->name : "";
    (void)snprintf(key.text, sizeof key.text, "%s/%.*s", owner, CAL_TEXT_ARG(writer));
    return key;
}

int cal_call_writer(const struct cal_call *call, struct cal_store *store, struct cal_text id,
                    struct cal_writer *out, struct cal_error *err)
{
    struct writer_key key = writer_key_of(call, id);
    return cal_writer_load(out, store, cal_text_of(key.text), err);
}

/* Such an id also leaves a trace under its run, whatever the token. Gives false if it leaves none.
 */
static bool trace_key_of(const struct cal_call *call, struct cal_text writer,
                         struct writer_key *key)
{
    struct cal_text run = cal_name_at(call->params, "run");
    if (!call->grant || !*call->grant->name || is_random(writer) || !run.bytes)
        return false;
    (void)snprintf(key->text, sizeof key->text, "%" PRIx64 ":%.*s", (uint64_t)cal_store_hash(run),
                   CAL_TEXT_ARG(writer));
    return true;
}

/* Under a token of another name a writer is a new one, whose resends would count again. */
static int check_trace(const struct cal_writer *trace, struct cal_ticket ticket,
                       const struct cal_call *call, struct cal_error *err)
{
    int64_t hash = trace->first_hash;
    int rc = trace->seq > 0 && ticket.seq == 1 ? cal_batch_hash(call->params, &hash, err) : 0;
    if (rc || trace->seq == 0 || hash != trace->first_hash)
        return rc;
    return CAL_FAIL(
        err, CAL_EDENIED,
        "writer \"%.*s\" wrote to this run under a token of another name than \"%s\", so "
        "its batch may be stored already; give the token its old name, and use ids of "
        "32 random hex digits, which belong to no token",
        CAL_TEXT_ARG(ticket.writer), call->grant->name);
}

int cal_call_claim(const struct cal_call *call, struct cal_transaction *tx, struct cal_error *err)
{
    struct cal_text run = cal_name_at(call->params, "run");
    struct cal_text writer = cal_name_at(call->params, "writer");
    int rc = run.bytes ? cal_transaction_claim(tx, CAL_KIND_HEAD, run, err) : 0;
    if (rc || !writer.bytes)
        return rc;
    struct writer_key key = writer_key_of(call, writer);
    rc = cal_transaction_claim(tx, CAL_KIND_WRITER, cal_text_of(key.text), err);
    if (!rc && trace_key_of(call, writer, &key))
        rc = cal_transaction_claim(tx, CAL_KIND_WRITER, cal_text_of(key.text), err);
    return rc;
}

static int take_numbered(struct cal_transaction *tx, struct cal_call *call,
                         struct cal_ticket ticket, struct cal_writer *writer, struct cal_error *err)
{
    int rc = check_ticket(writer, ticket, call, err);
    if (rc)
        return rc < 0 ? rc : acknowledge_repeat(tx, call, writer, err);
    /* A forgotten writer takes its batches for lost too. Those of a restore are all newer. */
    const msgpack_object *lost = cal_map_find(call->params, "lost");
    if (lost && lost->type == MSGPACK_OBJECT_BOOLEAN && lost->via.boolean && ticket.sent)
        rc = cal_transaction_check_age(tx, ticket, err);
    if (rc == CAL_ELIMIT)
        rc = acknowledge_repeat(tx, call, writer, err);
    else if (!rc)
        rc = store_batch(tx, call, ticket, writer, err);
    writer->is_denied |= rc == CAL_EDENIED;
    if (rc && rc != CAL_EINVALID && rc != CAL_ELIMIT && rc != CAL_EIO)
        return rc;
    int advanced = cal_writer_advance(writer, ticket, rc != 0, err);
    return advanced ? advanced : rc;
}

int cal_write_observe(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_ticket ticket;
    int rc = cal_ticket_read(call->params, &ticket, err);
    if (rc || !ticket.writer.bytes)
        return rc ? rc : store_batch(tx, call, ticket, &call->session->nameless, err);
    struct writer_key key = writer_key_of(call, ticket.writer), trace_key;
    struct cal_writer *writer = NULL, *trace = NULL;
    bool has_trace = trace_key_of(call, ticket.writer, &trace_key);
    if ((has_trace && (rc = cal_writers_use(&tx->writers, tx->store, cal_text_of(trace_key.text),
                                            &trace, err))) ||
        (rc = cal_transaction_writer(tx, cal_text_of(key.text), ticket, &writer, err)))
        return rc;
    if (!has_trace)
        return take_numbered(tx, call, ticket, writer, err);
    /* Loading the writer may have moved it. */
    if ((rc = cal_writers_use(&tx->writers, tx->store, cal_text_of(trace_key.text), &trace, err)) ||
        (writer->seq == 0 && (rc = check_trace(trace, ticket, call, err))) ||
        (rc = take_numbered(tx, call, ticket, writer, err)))
        return rc;
    *trace = (struct cal_writer){.seq = 1,
                                 .first_hash = writer->first_hash,
                                 .updated = writer->updated,
                                 .sent = writer->sent,
                                 .is_used = true};
    return 0;
}

int cal_write_declare(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    (void)tx;
    int64_t first = 0;
    msgpack_object_array names = {0};
    const struct cal_field fields[] = {
        {"first", cal_read_natural, &first, CAL_REQUIRED},
        {"names", cal_read_array, &names, CAL_REQUIRED},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    return rc ? rc : cal_session_declare(call->session, first, names, err);
}

static int leave(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_text name = {0};
    int64_t connection = 0;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &name, CAL_REQUIRED},
        {"connection", cal_read_int, &connection, CAL_REQUIRED},
    };
    struct cal_open_run *run = NULL;
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = cal_transaction_run(tx, name, &run, err)))
        return rc;
    for (size_t i = 0; i < run->stored.head.n_attempts; i++)
        run->head_changed |=
            cal_presence_leave(&run->stored.head.attempts[i].writers, (uint32_t)connection);
    return 0;
}

const struct cal_handler cal_leave_handler = {"leave", 0, NULL, leave, CAL_NO_RUN};
