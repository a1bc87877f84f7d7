/* audit.h: verifies the records of a run that come from outside, as any other input is verified.
 * They come in the order of their keys. Calls fail with CAL_EINVALID or CAL_ELIMIT. */
#ifndef CAL_AUDIT_H
#define CAL_AUDIT_H

#include "server/runs/buckets.h"

struct cal_audit {
    struct cal_key last;
    struct cal_head head; /* its pieces are ordered by their records */
    struct cal_catalog catalog;
    size_t n_whole_pieces;
    int64_t n_records, n_bytes, last_id; /* of the next piece, so far */
    bool has_graph;
};

void cal_audit_init(struct cal_audit *audit);
void cal_audit_fini(struct cal_audit *audit);

int cal_audit_record(struct cal_audit *audit, struct cal_key key, struct cal_text value,
                     struct cal_error *err);

/* Fails if a record is missing. */
int cal_audit_end(const struct cal_audit *audit, struct cal_error *err);

#endif
