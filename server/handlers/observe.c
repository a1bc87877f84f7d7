/* `observe`: takes a batch whole or not at all, and once. */
#include <ctype.h>
#include <stdio.h>

#include "server/handlers/handlers.h"
#include "server/runs/attempt.h"

enum { MOST_CONFLICTS = 64 }; /* that a connection remembers; then it refuses every id */
enum { RANDOM_ID_DIGITS = 32 };

static int acknowledge(struct cal_call *call, const char *status, struct cal_error *err)
{
    struct cal_record record = cal_record_open(&call->result);
    cal_pack_string(cal_record_key(&record, "status"), status);
    return cal_buffer_check(&call->result, err);
}

static int admit(struct cal_transaction *tx, struct cal_session *session, struct cal_open_run *run,
                 enum cal_standing standing, struct cal_error *err)
{
    struct cal_catalog *catalog = &run->stored.catalog;
    size_t n_names = catalog->names.n, n_changes = catalog->n_changes;
    int64_t attempt =
        standing == CAL_EARLIER ? CAL_LATE : run->stored.head.attempt + (standing == CAL_NEW);
    int rc = cal_session_translate(session, &tx->batch, run, err);
    if (!rc)
        rc = cal_catalog_admit(catalog, &tx->batch.rows, attempt, err);
    if (rc) {
        cal_catalog_undo(catalog, n_names, n_changes);
        /* No other connection can have seen the ids that were just withdrawn. */
        session->n_catalog_ids = 0;
    }
    return rc;
}

/* A writer without an id goes by its connection. */
static struct cal_text writer_of(const struct cal_call *call)
{
    const msgpack_object *writer = cal_map_find(call->params, "writer");
    struct cal_text id;
    if (writer && cal_read_text(writer, &id, NULL) == 0)
        return id;
    return (struct cal_text){(const char *)&call->session, sizeof(void *)};
}

static int store_batch(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_batch *batch = &tx->batch;
    const struct cal_names *declared = &call->session->declared;
    int rc = cal_batch_read(batch, call->params, err);
    if (rc && batch->at_fault < declared->n)
        return CAL_FAIL_AT(err, rc, "tensor \"%s\"",
                           cal_names_text(declared, batch->at_fault).bytes);
    struct cal_open_run *run = NULL;
    enum cal_standing standing = CAL_CURRENT;
    if (rc || (rc = cal_transaction_run_or_new(tx, batch->source.run, &run, err)) ||
        (rc = cal_attempt_judge(&run->stored.head, batch, &standing, err)))
        return rc;
    if (standing == CAL_SUPERSEDED)
        return acknowledge(call, "superseded", err);
    if ((rc = admit(tx, call->session, run, standing, err)) ||
        (rc = cal_attempt_add(run, batch, standing, err)))
        return rc;
    cal_presence_note(&run->stored.head.writers, writer_of(call), tx->now);
    return acknowledge(call, "stored", err);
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

int cal_call_claim(const struct cal_call *call, struct cal_transaction *tx, struct cal_error *err)
{
    const msgpack_object *run = cal_map_find(call->params, "run"),
                         *writer = cal_map_find(call->params, "writer");
    struct cal_text name;
    int rc = 0;
    if (run && cal_read_name(run, &name, NULL) == 0)
        rc = cal_transaction_claim(tx, CAL_KIND_HEAD, name, err);
    if (!rc && writer && cal_read_name(writer, &name, NULL) == 0) {
        struct writer_key key = writer_key_of(call, name);
        rc = cal_transaction_claim(tx, CAL_KIND_WRITER, cal_text_of(key.text), err);
    }
    return rc;
}

int cal_write_observe(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_ticket ticket;
    int rc = cal_ticket_read(call->params, &ticket, err);
    if (rc || !ticket.writer.bytes)
        return rc ? rc : store_batch(tx, call, err);
    struct writer_key key = writer_key_of(call, ticket.writer);
    struct cal_writer *writer = NULL;
    if ((rc = cal_transaction_writer(tx, cal_text_of(key.text), ticket, &writer, err)) ||
        (rc = check_ticket(writer, ticket, call, err)))
        return rc < 0 ? rc : acknowledge(call, "repeat", err);
    rc = store_batch(tx, call, err);
    if (rc && rc != CAL_EINVALID && rc != CAL_ELIMIT && rc != CAL_EIO)
        return rc;
    int advanced = cal_writer_advance(writer, ticket, rc != 0, err);
    return advanced ? advanced : rc;
}
