/* lexer.h: MLIR's tokens. Blanks and comments may stand before each.
 * The first failure is kept and every later call does nothing, so a parser checks once. */
#ifndef CAL_LEXER_H
#define CAL_LEXER_H

#include "solver/types/type.h"

struct cal_lexer {
    struct cal_text text;
    size_t at;
    int rc;
    struct cal_error *err;
};

/* Skips blanks and comments, and gives the next token's place. */
size_t cal_lexer_place(struct cal_lexer *lexer);

/* If `rc` is a failure, whose message is in `err` already, keeps it and names the column of
 * `place`. */
void cal_lexer_blame(struct cal_lexer *lexer, size_t place, int rc);

/* Fails at `place` unless the lexer has failed before, which leaves `check` unevaluated. */
#define CAL_LEXER_CHECK(lexer, place, check) \
    cal_lexer_blame(lexer, place, (lexer)->rc ? 0 : (check))
#define CAL_LEXER_REFUSE(lexer, place, ...) \
    CAL_LEXER_CHECK(lexer, place, CAL_FAIL((lexer)->err, CAL_EINVALID, __VA_ARGS__))

/* Fails, and says what stands at `place` instead of `wanted`. */
void cal_lexer_expected(struct cal_lexer *lexer, size_t place, const char *wanted);

bool cal_lexer_sees(struct cal_lexer *lexer, char sign);
bool cal_lexer_take(struct cal_lexer *lexer, char sign);
/* `wanted` describes the sign for the message. */
void cal_lexer_need(struct cal_lexer *lexer, char sign, const char *wanted);
void cal_lexer_need_end(struct cal_lexer *lexer);

/* Empty if no name stands here. */
struct cal_text cal_lexer_name(struct cal_lexer *lexer);
/* Decimal digits alone, or else -1. Past INT64_MAX it stays there. */
int64_t cal_lexer_digits(struct cal_lexer *lexer);
int64_t cal_lexer_integer(struct cal_lexer *lexer, const char *wanted);
double cal_lexer_real(struct cal_lexer *lexer, const char *wanted);

/* N if `name` is `prefix` and the digits of N, or else -1. */
int64_t cal_width_in(struct cal_text name, const char *prefix);

/* Reads a quantized type, or fails and gives NULL. */
struct cal_type *cal_type_read(struct cal_lexer *lexer);

#endif
