/* json.h: JSON to and from msgpack, for any value, so that no message has a second codec.
 * JSON spells the non-finite numbers "inf", "-inf" and "nan". */
#ifndef CAL_JSON_H
#define CAL_JSON_H

#include <msgpack.h>

#include "solver/base/buffer.h"

/* Appends the msgpack form of a JSON text. An error gives the line and column. */
int cal_json_read(struct cal_text json, struct cal_buffer *out, struct cal_error *err);

/* Appends the JSON form of a value. Fails on what JSON lacks: bin, ext and keys of other types
 * than string. A real reads back exactly, and has no more digits than it needs if those are at
 * most 15. */
int cal_json_write(const msgpack_object *value, struct cal_buffer *out, struct cal_error *err);

#endif
