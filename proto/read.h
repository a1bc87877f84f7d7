/* read.h: verifies unpacked msgpack values and reads them into C values.
 * What is read points into the message. Each call fails with CAL_EINVALID, or CAL_ELIMIT for a
 * long name, and says what it expected and what it found; the caller adds the place. */
#ifndef CAL_READ_H
#define CAL_READ_H

#include <msgpack.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/base/text.h"
#include "solver/steps/span.h"

/* A reader, and below it those that exist, with the type that `out` points to. */
typedef int cal_reader(const msgpack_object *value, void *out, struct cal_error *err);

cal_reader cal_read_any;     /* const msgpack_object * */
cal_reader cal_read_map;     /* msgpack_object_map */
cal_reader cal_read_array;   /* msgpack_object_array */
cal_reader cal_read_bool;    /* bool */
cal_reader cal_read_int;     /* int64_t; a float that is a whole number passes */
cal_reader cal_read_natural; /* int64_t, at least 0 */
cal_reader cal_read_real;    /* double; "inf", "-inf" and "nan" pass, as JSON spells them */
cal_reader cal_read_text;    /* struct cal_text: UTF-8 without NUL */
cal_reader cal_read_name;    /* the same, of 1 to CAL_MAX_NAME_BYTES bytes */
cal_reader cal_read_names;   /* struct cal_names, which gains those of an array */
cal_reader cal_read_bytes;   /* struct cal_text, from `bin` */
cal_reader cal_read_range;   /* struct cal_range, from [min, max] */
cal_reader cal_read_span;    /* struct cal_span, from [first, last], where nil is an open end */

/* Reads an array of exactly `n` integers. */
int cal_read_ints(const msgpack_object *value, int64_t *numbers, size_t n, struct cal_error *err);

struct cal_field {
    const char *key;
    cal_reader *read;
    void *out; /* left as it is when the key is absent or nil */
    enum { CAL_OPTIONAL, CAL_REQUIRED } need;
};

/* Reads a map by a table of at most 64 fields. An unknown or repeated key is an error. */
int cal_read_fields(const msgpack_object *map, const struct cal_field *fields, size_t n,
                    struct cal_error *err);

/* The value of `key`, or NULL if it is absent or nil, or if `map` is NULL or no map. */
const msgpack_object *cal_map_find(const msgpack_object *map, const char *key);

/* The items of the array, or the pairs of the map, under `key`; none if there is no such thing. */
msgpack_object_array cal_array_at(const msgpack_object *map, const char *key);
msgpack_object_map cal_map_at(const msgpack_object *map, const char *key);

/* The number under `key`, or NaN. */
double cal_real_at(const msgpack_object *map, const char *key);

/* The name under `key`, or an absent text. */
struct cal_text cal_name_at(const msgpack_object *map, const char *key);

/* Fails with "expected <wanted>, found <what the value is>". */
int cal_read_mismatch(const msgpack_object *value, const char *wanted, struct cal_error *err);

/* The checks of `cal_read_name`, for a name that did not come in a message. */
int cal_name_check(struct cal_text name, struct cal_error *err);

#endif
