#include "server/handlers/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/limits.h"

enum { NAME_OVERHEAD_BYTES = 112 }; /* its entry in the table, and its two ids */

void cal_transfer_end(struct cal_transfer *transfer)
{
    if (transfer->team) {
        cal_budget_hold(&transfer->team->of[CAL_USE_TRANSFERS], &transfer->n_held, 0);
        cal_budget_hold(&transfer->team->of[CAL_USE_SCRATCH], &transfer->scratch_held, 0);
    }
    if (transfer->kind != CAL_NO_TRANSFER)
        close(transfer->fd);
    *transfer = (struct cal_transfer){0};
}

void cal_session_fini(struct cal_session *session)
{
    cal_transfer_end(&session->transfer);
    if (session->budget)
        cal_budget_hold(session->budget, &session->held, 0);
    cal_names_fini(&session->declared);
    cal_names_fini(&session->taken_ids);
    cal_names_fini(&session->stepped_runs);
    free(session->catalog_ids);
    *session = (struct cal_session){0};
}

static int declare(struct cal_names *declared, const msgpack_object *value, struct cal_error *err)
{
    struct cal_text name;
    uint32_t id = 0;
    size_t expected = declared->n;
    int rc = cal_read_name(value, &name, err);
    if (rc || (rc = cal_names_add(declared, name, &id, err)))
        return rc;
    if (id != expected)
        return CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" has the id %" PRIu32 " already",
                        CAL_TEXT_ARG(name), id);
    return 0;
}

static void forget_names(struct cal_session *session, size_t n_kept)
{
    size_t size = session->held;
    for (size_t id = n_kept; id < session->declared.n && session->budget; id++)
        size -= NAME_OVERHEAD_BYTES + cal_names_text(&session->declared, (uint32_t)id).size;
    cal_names_truncate(&session->declared, n_kept);
    if (session->budget)
        cal_budget_hold(session->budget, &session->held, size);
}

static int count_last_name(struct cal_session *session, struct cal_error *err)
{
    if (!session->budget)
        return 0;
    size_t size = session->held + NAME_OVERHEAD_BYTES +
                  cal_names_text(&session->declared, (uint32_t)session->declared.n - 1).size;
    bool fits = !cal_budget_check(session->budget, session->held, size, NULL);
    cal_budget_hold(session->budget, &session->held, size);
    /* Any other code would undo the writes that share the transaction. */
    return fits ? 0
                : CAL_FAIL(err, CAL_ELIMIT,
                           "the declared names are over the limit of the daemon's --memory-budget");
}

int cal_session_declare(struct cal_session *session, int64_t first, msgpack_object_array names,
                        struct cal_error *err)
{
    struct cal_names *declared = &session->declared;
    if ((size_t)first > declared->n)
        return CAL_FAIL(err, CAL_ESEQUENCE,
                        "first is %" PRId64 ", but this connection has declared %zu names", first,
                        declared->n);
    forget_names(session, (size_t)first);
    session->n_catalog_ids = CAL_MIN(session->n_catalog_ids, declared->n);
    if (declared->n + names.size > CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu names are past the limit of %d",
                        declared->n + names.size, CAL_MAX_TENSORS);
    for (uint32_t i = 0; i < names.size; i++) {
        int rc = declare(declared, &names.ptr[i], err);
        if (rc || (rc = count_last_name(session, err))) {
            forget_names(session, (size_t)first);
            return CAL_FAIL_AT(err, rc, "name %" PRIu32, i);
        }
    }
    return 0;
}

static int prepare_ids(struct cal_session *session, uint64_t numbering, struct cal_error *err)
{
    size_t n = session->declared.n;
    if (!CAL_RESERVE(session->catalog_ids, session->catalog_ids_capacity, n))
        return CAL_FAIL_NOMEM(err);
    if (session->numbering != numbering)
        session->n_catalog_ids = 0;
    session->numbering = numbering;
    while (session->n_catalog_ids < n)
        session->catalog_ids[session->n_catalog_ids++] = CAL_NO_ID;
    return 0;
}

static inline int translate_declared(struct cal_session *session, struct cal_catalog *catalog,
                                     uint32_t *id, struct cal_error *err)
{
    if (*id >= session->n_catalog_ids)
        return CAL_FAIL(err, CAL_ESEQUENCE,
                        "tensor id %" PRIu32 " has not been declared on this connection; "
                        "declare it and send the batch again",
                        *id);
    uint32_t *known = &session->catalog_ids[*id];
    int rc = *known == CAL_NO_ID
                 ? cal_catalog_add(catalog, cal_names_text(&session->declared, *id), known, err)
                 : 0;
    *id = *known;
    return rc;
}

/* A job names its tensors in the same order at each step, so `*next` is tried before the hash. */
static int translate_named(const struct cal_batch *batch, struct cal_catalog *catalog, uint32_t *id,
                           uint32_t *next, struct cal_error *err)
{
    struct cal_text name = batch->names[*id];
    bool follows =
        *next < catalog->names.n && cal_text_equal(name, cal_names_text(&catalog->names, *next));
    int rc = follows ? 0 : cal_catalog_add(catalog, name, next, err);
    *id = (*next)++;
    return rc;
}

int cal_session_translate(struct cal_session *session, struct cal_batch *batch,
                          struct cal_open_run *run, struct cal_error *err)
{
    struct cal_catalog *catalog = &run->stored.catalog;
    const struct cal_rows rows = batch->rows;
    int rc = 0;
    if (batch->packed) {
        rc = prepare_ids(session, run->numbering, err);
        for (size_t i = 0; i < rows.columns.n && !rc; i++)
            rc = translate_declared(session, catalog, &rows.columns.ids[i], err);
        for (size_t i = 0; i < rows.n && !rc; i++)
            rc = translate_declared(session, catalog, &rows.items[i].id, err);
        return rc;
    }
    uint32_t next = 0;
    for (size_t i = 0; i < rows.columns.n && !rc; i++)
        rc = translate_named(batch, catalog, &rows.columns.ids[i], &next, err);
    for (size_t i = 0; i < rows.n && !rc; i++)
        rc = translate_named(batch, catalog, &rows.items[i].id, &next, err);
    return rc;
}
