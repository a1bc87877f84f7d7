#include "server/runs/audit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/pack.h"
#include "proto/sheet.h"
#include "proto/solving/solve.h"
#include "proto/solving/target.h"

/* Leaves the run's indices room to go on. */
#define MOST_COUNTED (INT64_MAX / 2)

enum { MOST_TARGET_BYTES = 64 << 10 };

int cal_target_check(const msgpack_object *target, struct cal_error *err)
{
    struct cal_buffer packed = {0};
    struct cal_arena arena = {0};
    cal_pack_object(&packed, target);
    int rc = packed.size > MOST_TARGET_BYTES
                 ? CAL_FAIL(err, CAL_ELIMIT, "its %zu bytes are past the limit of %d", packed.size,
                            MOST_TARGET_BYTES)
                 : cal_target_read(target, &arena, &(struct cal_target){0}, err);
    cal_arena_fini(&arena);
    cal_buffer_fini(&packed);
    return rc ? CAL_FAIL_AT(err, rc, "target") : 0;
}

void cal_audit_init(struct cal_audit *audit)
{
    *audit = (struct cal_audit){0};
    cal_head_init(&audit->head);
}

void cal_audit_fini(struct cal_audit *audit)
{
    cal_head_fini(&audit->head);
    free(audit->pieces.items);
    cal_catalog_fini(&audit->catalog);
}

static int expect(bool holds, const char *otherwise, struct cal_error *err)
{
    return holds ? 0 : CAL_FAIL(err, CAL_EINVALID, "%s", otherwise);
}

static int compare_indices(const void *a, const void *b)
{
    const struct cal_piece *x = a, *y = b;
    return (x->index > y->index) - (x->index < y->index);
}

static bool is_span(struct cal_span span)
{
    return cal_span_is_empty(span) ? span.first == INT64_MAX && span.last == -1 : span.first >= 0;
}

static int check_target(const struct cal_model_note *model, struct cal_error *err)
{
    msgpack_unpacked target = {0};
    int rc = model->target.size ? cal_unpack(model->target, &target, err) : 0;
    if (!rc && model->target.size)
        rc = cal_target_check(&target.data, err);
    msgpack_unpacked_destroy(&target);
    return rc;
}

static int check_attempt(struct cal_audit *audit, const struct cal_attempt *attempt,
                         struct cal_error *err)
{
    const struct cal_head *head = &audit->head;
    struct cal_extent extent = attempt->extent;
    int rc = expect(is_span(extent.steps) &&
                        (extent.second == -1 || (extent.second >= extent.steps.first &&
                                                 extent.second < extent.steps.last)),
                    "an attempt has impossible steps", err);
    if (!rc)
        rc = expect(attempt->is_hidden ? attempt != cal_head_current(head)
                                       : attempt == cal_head_find(head, attempt->id),
                    "the current attempt is hidden, or two have one id", err);
    if (rc || (rc = check_target(&attempt->model, err)) ||
        (rc = check_target(&attempt->former, err)))
        return rc;
    for (size_t i = 0; i < attempt->pieces.n && !rc; i++) {
        const struct cal_piece *piece = &attempt->pieces.items[i];
        bool fits = cal_span_is_empty(piece->steps) || cal_span_holds(extent.steps, piece->steps);
        rc = expect(is_span(piece->steps) && fits && is_span(piece->ids) &&
                        piece->ids.last < head->n_names && piece->index >= 0 && piece->nan >= 0 &&
                        piece->inf >= 0 && piece->n_records > 0 &&
                        piece->n_records <= head->next_index - piece->index,
                    "a piece has impossible steps, tensors or records", err);
        if (!rc)
            rc = cal_pieces_append(&audit->pieces, *piece, err);
    }
    return rc;
}

static int check_head(struct cal_audit *audit, const msgpack_object *value, struct cal_error *err)
{
    struct cal_head *head = &audit->head;
    int rc = cal_read_head(value, head, err);
    if (rc || (rc = check_target(&head->model, err)))
        return rc;
    if (head->n_names > CAL_MAX_TENSORS || head->next_index > MOST_COUNTED)
        return CAL_FAIL(err, CAL_ELIMIT, "a count is past its limit");
    for (size_t i = 0; i < head->n_attempts && !rc; i++)
        rc = check_attempt(audit, &head->attempts[i], err);
    if (audit->pieces.n > 1)
        qsort(audit->pieces.items, audit->pieces.n, sizeof *audit->pieces.items, compare_indices);
    audit->catalog.schema_1_attempt = head->schema_1_attempt;
    return rc;
}

static void tick_off(struct cal_model_note *model, int64_t graph)
{
    if (model->graph == graph)
        model->graph = CAL_NO_GRAPH;
}

static int check_graph(struct cal_head *head, int64_t index, const msgpack_object *value,
                       struct cal_error *err)
{
    int rc = expect(cal_head_uses_graph(head, index), "it is out of place", err);
    tick_off(&head->model, index);
    for (size_t i = 0; i < head->n_attempts; i++) {
        tick_off(&head->attempts[i].model, index);
        tick_off(&head->attempts[i].former, index);
    }
    return rc ? rc : cal_graph_check(value, err);
}

static int check_page(struct cal_audit *audit, int64_t page, const msgpack_object *value,
                      struct cal_error *err)
{
    int64_t before = (int64_t)audit->catalog.names.n, n = audit->head.n_names;
    int rc = expect(before < n && page == before / CAL_PAGE_TENSORS, "it is out of place", err);
    if (rc || (rc = cal_read_catalog_page(value, &audit->catalog, err)))
        return rc;
    return expect((int64_t)audit->catalog.names.n == CAL_MIN(before + CAL_PAGE_TENSORS, n),
                  "it has the wrong number of tensors", err);
}

static int check_rows(struct cal_audit *audit, const struct cal_piece *piece,
                      const msgpack_object *value, struct cal_error *err)
{
    struct cal_rows rows = {0};
    struct cal_span steps;
    uint32_t at_fault = CAL_NO_ID;
    int rc = cal_rows_read(value, &steps, &rows, &at_fault, err);
    if (!rc)
        rc = expect(cal_span_holds(piece->steps, steps), "its steps are not its piece's", err);
    struct cal_span ids = cal_rows_ids(&rows);
    if (!rc)
        rc = expect(ids.last < (int64_t)audit->catalog.names.n,
                    "it has a tensor that the run lacks", err);
    if (!rc && !cal_span_is_empty(piece->ids))
        rc = expect(cal_span_holds(piece->ids, ids) &&
                        (audit->n_records == 0 || ids.first > audit->last_id),
                    "its tensors are out of order, or not its piece's", err);
    audit->last_id = ids.last;
    cal_rows_fini(&rows);
    return rc;
}

static int check_piece(struct cal_audit *audit, int64_t index, const msgpack_object *value,
                       size_t size, struct cal_error *err)
{
    if (audit->n_whole_pieces == audit->pieces.n)
        return CAL_FAIL(err, CAL_EINVALID, "it belongs to no piece");
    const struct cal_piece *piece = &audit->pieces.items[audit->n_whole_pieces];
    int rc = expect(index == piece->index + audit->n_records, "it is out of place", err);
    if (rc || (rc = check_rows(audit, piece, value, err)))
        return rc;
    audit->n_bytes += (int64_t)size;
    if (++audit->n_records < piece->n_records)
        return 0;
    rc = expect(audit->n_bytes == piece->bytes, "its piece has another size", err);
    audit->n_whole_pieces++;
    audit->n_records = audit->n_bytes = 0;
    return rc;
}

static int check_value(struct cal_audit *audit, struct cal_key key, const msgpack_object *value,
                       size_t size, struct cal_error *err)
{
    switch (key.kind) {
    case CAL_KIND_HEAD:
        return check_head(audit, value, err);
    case CAL_KIND_CATALOG:
        return check_page(audit, key.index, value, err);
    case CAL_KIND_ROWS:
        return check_piece(audit, key.index, value, size, err);
    case CAL_KIND_GRAPH:
        return check_graph(&audit->head, key.index, value, err);
    default: /* no other record refers to it, and it is only ever handed back */
        return cal_read_map(value, &(msgpack_object_map){0}, err);
    }
}

int cal_audit_record(struct cal_audit *audit, struct cal_key key, struct cal_text value,
                     struct cal_error *err)
{
    struct cal_key last = audit->last;
    bool in_order =
        last.kind < CAL_KIND_HEAD
            ? key.kind == CAL_KIND_HEAD && key.index == 0
            : key.kind > last.kind ||
                  (key.kind == last.kind && key.kind != CAL_KIND_HEAD && key.index > last.index);
    audit->last = key;
    msgpack_unpacked unpacked = {0};
    int rc = expect(in_order, "it is out of place", err);
    if (!rc && !(rc = cal_unpack(value, &unpacked, err)))
        rc = check_value(audit, key, &unpacked.data, value.size, err);
    msgpack_unpacked_destroy(&unpacked);
    return rc ? CAL_FAIL_AT(err, rc, "record %d/%" PRId64, (int)key.kind, key.index) : 0;
}

int cal_audit_end(const struct cal_audit *audit, struct cal_error *err)
{
    const struct cal_head *head = &audit->head;
    bool lacks_graph = head->model.graph != CAL_NO_GRAPH;
    for (size_t i = 0; i < head->n_attempts; i++)
        lacks_graph |= head->attempts[i].model.graph != CAL_NO_GRAPH ||
                       head->attempts[i].former.graph != CAL_NO_GRAPH;
    return expect(audit->last.kind >= CAL_KIND_HEAD &&
                      (int64_t)audit->catalog.names.n == head->n_names &&
                      audit->n_whole_pieces == audit->pieces.n && !lacks_graph,
                  "its records are not those that its head lists", err);
}
