/* record.h: reads a stored msgpack value. What fails to decode is damage, not bad input. */
#ifndef CAL_RECORD_H
#define CAL_RECORD_H

#include "proto/read.h"
#include "server/store/store.h"

/* The value lives only during the call of `read`. Fails with CAL_EIO if it does not decode. */
int cal_stored_decode(struct cal_key key, struct cal_text value, cal_reader *read, void *out,
                      struct cal_error *err);

/* Gets and decodes. Fails with CAL_ENOTFOUND if the key is absent. */
int cal_stored_find(struct cal_store *store, struct cal_key key, cal_reader *read, void *out,
                    struct cal_error *err);

/* The same for a record that another refers to, so that its absence is damage. */
int cal_stored_load(struct cal_store *store, struct cal_key key, cal_reader *read, void *out,
                    struct cal_error *err);

int cal_stored_put_int(struct cal_store *store, struct cal_key key, int64_t value,
                       struct cal_error *err);

/* Reads seconds since 1970, up to a time whose milliseconds leave room for sums. */
#define CAL_LATEST_TIME (INT64_C(1) << 40)
cal_reader cal_read_time;

#endif
