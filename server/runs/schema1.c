#include "server/runs/schema1.h"

#include "server/store/record.h"

/* A map from each id to its first step, the current one last. */
static int read_attempts(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    struct cal_attempt *current = &head->attempts[CAL_SCHEMA_1_CURRENT];
    msgpack_object_map attempts = {0};
    int rc = cal_read_map(value, &attempts, err);
    for (uint32_t i = 0; i < attempts.size && !rc; i++)
        if ((i == 0 || !(rc = cal_head_note_dropped(head, current->id, err))) &&
            !(rc = cal_read_name(&attempts.ptr[i].key, &current->id, err)))
            rc = cal_read_natural(&attempts.ptr[i].val, &current->first_step, err);
    return rc ? rc : cal_head_hold(head, &current->id, err);
}

/* A piece's ids, the last two numbers, may be left out. */
static int read_pieces(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    msgpack_object_array pieces = {0};
    int rc = cal_read_array(value, &pieces, err);
    for (uint32_t i = 0; i < pieces.size && !rc; i++) {
        const msgpack_object *item = &pieces.ptr[i];
        int64_t v[10] = {[8] = CAL_SPAN_EMPTY.first, CAL_SPAN_EMPTY.last};
        bool lacks_ids = item->type == MSGPACK_OBJECT_ARRAY && item->via.array.size == 8;
        if ((rc = cal_read_ints(item, v, lacks_ids ? 8 : CAL_COUNT(v), err)))
            return rc;
        struct cal_piece piece = {{v[0], v[1]}, v[2], v[3], v[4], v[6], v[7], {v[8], v[9]}, NULL};
        struct cal_attempt *attempt =
            &head->attempts[v[5] ? CAL_SCHEMA_1_EARLIER : CAL_SCHEMA_1_CURRENT];
        if (v[5])
            attempt->extent.steps = cal_span_hull(attempt->extent.steps, piece.steps);
        rc = cal_pieces_append(&attempt->pieces, piece, err);
    }
    return rc;
}

/* Its buckets were laid out from the last step, so that must count as borne out. */
static void settle_steps(struct cal_attempt *attempt)
{
    struct cal_span steps = attempt->extent.steps;
    attempt->extent.second = steps.last > steps.first ? steps.last - 1 : -1;
    if (attempt->first_step == INT64_MAX)
        attempt->first_step = steps.first;
    attempt->keeps_parent = attempt->has_job = true;
}

int cal_schema_1_read_head(const msgpack_object *value, struct cal_head *head,
                           struct cal_error *err)
{
    int rc = 0;
    for (int slot = CAL_SCHEMA_1_EARLIER; slot <= CAL_SCHEMA_1_CURRENT && !rc; slot++)
        rc = cal_head_insert(head, (size_t)slot, cal_text_of(CAL_UNNAMED "00000000"), slot, err);
    if (rc)
        return rc;
    struct cal_attempt *earlier = &head->attempts[CAL_SCHEMA_1_EARLIER],
                       *current = &head->attempts[CAL_SCHEMA_1_CURRENT];
    const msgpack_object *unused = NULL;
    bool has_graph = false;
    const struct cal_field fields[] = {
        {"stamp", cal_read_int, &head->stamp, CAL_REQUIRED},
        {"catalog_stamp", cal_read_int, &head->catalog_stamp, CAL_REQUIRED},
        {"updated", cal_read_time, &head->updated, CAL_REQUIRED},
        {"batches", cal_read_natural, &earlier->batches, CAL_REQUIRED},
        {"tensors", cal_read_natural, &head->n_names, CAL_REQUIRED},
        {"live_tensors", cal_read_natural, &current->n_tensors, CAL_REQUIRED},
        {"oldest_attempt", cal_read_any, &unused, CAL_REQUIRED},
        {"attempt_batches", cal_read_natural, &current->batches, CAL_REQUIRED},
        {"has_graph", cal_read_bool, &has_graph, CAL_REQUIRED},
        {"writers", cal_read_any, &unused, CAL_REQUIRED},
        {"attempts", read_attempts, head, CAL_REQUIRED},
        {"attempt", cal_read_natural, &head->schema_1_attempt, CAL_REQUIRED},
        {"started_ms", cal_read_natural, &current->began_ms, CAL_REQUIRED},
        {"steps", cal_read_span, &current->extent.steps, CAL_OPTIONAL},
        {"ranks", cal_read_ranks, current, CAL_REQUIRED},
        {"pieces", read_pieces, head, CAL_REQUIRED},
        {"next_index", cal_read_natural, &head->next_index, CAL_REQUIRED},
    };
    if ((rc = cal_read_fields(value, fields, CAL_COUNT(fields), err)))
        return rc;
    head->model.graph = current->model.graph = has_graph ? 0 : CAL_NO_GRAPH;
    current->active_ms = current->updated_ms = head->updated * 1000;
    current->is_dated = current->began_ms > 0 && current->began_ms < current->updated_ms + 1000;
    if (!current->is_dated)
        current->began_ms = current->updated_ms;
    current->observations = current->batches;
    earlier->batches = CAL_MAX(earlier->batches - current->batches, 0);
    earlier->is_hidden = true;
    settle_steps(earlier);
    settle_steps(current);
    if (earlier->pieces.n > 0)
        current->parent = CAL_SCHEMA_1_EARLIER;
    else
        cal_head_remove(head, earlier);
    return 0;
}
