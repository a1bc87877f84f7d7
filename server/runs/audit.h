/* audit.h: verifies the records of a run that come from outside, as any other input is verified.
 * They come in the order of their keys. Calls fail with CAL_EINVALID or CAL_ELIMIT. */
#ifndef CAL_AUDIT_H
#define CAL_AUDIT_H

#include "server/runs/buckets.h"

struct cal_audit {
    struct cal_key last;
    struct cal_head head;     /* it loses each graph that has come */
    struct cal_pieces pieces; /* of all attempts, in the order of their records */
    struct cal_catalog catalog;
    size_t n_whole_pieces;
    int64_t n_records, n_bytes, last_id; /* of the next piece, so far */
};

/* Verifies the name of a built-in target, or a table small enough to keep in a head. */
int cal_target_check(const msgpack_object *target, struct cal_error *err);

void cal_audit_init(struct cal_audit *audit);
void cal_audit_fini(struct cal_audit *audit);

int cal_audit_record(struct cal_audit *audit, struct cal_key key, struct cal_text value,
                     struct cal_error *err);

/* Fails if a record is missing. */
int cal_audit_end(const struct cal_audit *audit, struct cal_error *err);

#endif
