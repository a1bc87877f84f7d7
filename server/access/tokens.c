#include "server/access/tokens.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/read.h"
#include "proto/secret.h"
#include "server/access/teams.h"
#include "server/base/settings.h"

enum { LEAST_SECRET_BYTES = 16 };

struct cal_token {
    struct cal_digest digest;
    struct cal_grant grant;
    int64_t max_runs, max_bytes; /* 0 for the usual share */
};

struct cal_digest cal_digest_of(struct cal_text secret)
{
    struct cal_digest digest = {0};
    if (secret.bytes)
        SHA256((const unsigned char *)secret.bytes, secret.size, digest.bytes);
    return digest;
}

/* Takes the text up to the next `separator` off `rest`. */
static struct cal_text take_until(struct cal_text *rest, char separator)
{
    const char *end = memchr(rest->bytes, separator, rest->size);
    struct cal_text taken = {rest->bytes, end ? (size_t)(end - rest->bytes) : rest->size};
    size_t skip = taken.size + (end != NULL);
    *rest = (struct cal_text){rest->bytes + skip, rest->size - skip};
    return taken;
}

/* Empty at the end of the line, or at a comment. */
static struct cal_text take_word(struct cal_text *line)
{
    *line = cal_secret_trim(*line);
    struct cal_text word = {line->bytes, 0};
    while (word.size < line->size && word.bytes[0] != '#' &&
           !isspace((unsigned char)word.bytes[word.size]))
        word.size++;
    *line = (struct cal_text){line->bytes + word.size, line->size - word.size};
    return word;
}

static unsigned scopes_of(struct cal_text list)
{
    unsigned scopes = CAL_MAY_CONNECT;
    while (list.size) {
        struct cal_text word = take_until(&list, ',');
        if (cal_text_is(word, "read"))
            scopes |= CAL_MAY_READ;
        else if (cal_text_is(word, "write"))
            scopes |= CAL_MAY_WRITE;
        else if (cal_text_is(word, "admin"))
            scopes |= CAL_MAY_ALL;
        else
            return 0;
    }
    return scopes;
}

static bool is_plain(struct cal_text word, const char *punctuation)
{
    for (const char *c = word.bytes; c < word.bytes + word.size; c++)
        if (!*c || (!isalnum((unsigned char)*c) && !strchr(punctuation, *c)))
            return false;
    return true;
}

bool cal_token_name_is_sound(struct cal_text name)
{
    return name.size > 0 && name.size <= CAL_MAX_TOKEN_NAME_BYTES && is_plain(name, "._-@");
}

/* Gives whether the word is a quota. One that cannot be read becomes -1. */
static bool read_quota(struct cal_text word, struct cal_token *token)
{
    struct cal_text key = take_until(&word, '=');
    bool is_runs = cal_text_is(key, "runs");
    if (key.bytes + key.size == word.bytes || (!is_runs && !cal_text_is(key, "bytes")))
        return false;
    char value[32];
    (void)snprintf(value, sizeof value, "%.*s", CAL_TEXT_ARG(word));
    int64_t number = is_runs ? cal_count_of(value) : cal_size_of(value);
    *(is_runs ? &token->max_runs : &token->max_bytes) = number ? number : -1;
    return true;
}

/* Gives what is wrong with the line, or NULL. */
static const char *read_token(struct cal_text name, struct cal_text line, struct cal_token *token)
{
    struct cal_text scopes = take_word(&line), secret = take_word(&line), prefix = cal_text_of("");
    *token = (struct cal_token){cal_digest_of(secret), .grant.scopes = scopes_of(scopes)};
    size_t n_prefixes = 0;
    for (struct cal_text word; (word = take_word(&line)).size;)
        if (!read_quota(word, token) && n_prefixes++ == 0)
            prefix = word;
    if (secret.size == 0 || n_prefixes > 1)
        return "expected NAME SCOPES SECRET, and perhaps a PREFIX, runs=N and bytes=SIZE";
    if (token->max_runs < 0 || token->max_bytes < 0)
        return "a quota must be a whole number above 0, and a size ends in B, KiB, MiB, GiB or "
               "TiB: "
               "runs=1000 bytes=50GiB";
    if (!cal_token_name_is_sound(name))
        return "the name must be 1 to 64 letters, digits or ._-@";
    if (!token->grant.scopes)
        return "the scopes must be read, write, read,write or admin";
    if (secret.size < LEAST_SECRET_BYTES || secret.size > CAL_MAX_SECRET_BYTES ||
        !is_plain(secret, "._-~+/="))
        return "the secret must be 16 to 1024 letters, digits or ._-~+/=, without quotes; make one "
               "with `openssl rand -hex 24`";
    if (prefix.size &&
        (cal_name_check(prefix, NULL) || strchr("\"'*", prefix.bytes[prefix.size - 1])))
        return "the prefix must be the start of a run's name, without quotes or a closing *";
    memcpy(token->grant.name, name.bytes, name.size);
    memcpy(token->grant.prefix, prefix.bytes, prefix.size);
    return NULL;
}

/* Looks at every token, so that the time says nothing. */
static const struct cal_token *find(const struct cal_token *items, size_t n,
                                    const struct cal_digest *digest)
{
    const struct cal_token *found = NULL;
    for (size_t i = 0; i < n; i++)
        if (CRYPTO_memcmp(&items[i].digest, digest, sizeof *digest) == 0)
            found = &items[i];
    return found;
}

/* Of several lines with one name, the highest quota counts. */
static bool form_teams(struct cal_tokens *tokens, struct cal_token *items, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        if (!(items[i].grant.team = cal_team_add(items[i].grant.name)))
            return false;
        items[i].grant.team->tokens = tokens;
    }
    for (struct cal_team *team = cal_everyone.next; team; team = team->next) {
        int64_t max_runs = 0, max_bytes = 0;
        for (size_t i = 0; i < n; i++) {
            if (items[i].grant.team == team) {
                max_runs = CAL_MAX(max_runs, items[i].max_runs);
                max_bytes = CAL_MAX(max_bytes, items[i].max_bytes);
            }
        }
        team->of[CAL_USE_RUNS].limit = (size_t)max_runs;
        team->of[CAL_USE_BYTES].limit = (size_t)max_bytes;
    }
    return true;
}

int cal_tokens_load(struct cal_tokens *tokens, struct cal_text file, struct cal_error *err)
{
    struct cal_token *items = NULL;
    size_t n = 0, capacity = 0;
    if (file.size && memchr(file.bytes, 0, file.size))
        return CAL_FAIL(err, CAL_EINVALID, "it holds NUL bytes; save it as UTF-8");
    for (size_t number = 1; file.size; number++) {
        struct cal_text line = take_until(&file, '\n'), name = take_word(&line);
        if (name.size == 0)
            continue;
        const char *fault = CAL_RESERVE(items, capacity, n + 1) ? read_token(name, line, &items[n])
                                                                : "out of memory";
        if (!fault && find(items, n, &items[n].digest))
            fault = "an earlier line has the same secret";
        if (fault) {
            free(items);
            return CAL_FAIL(err, CAL_EINVALID, "line %zu: %s", number, fault);
        }
        n++;
    }
    /* A file that is being written is empty for a moment, and must not lock everyone out. */
    if (n == 0)
        return CAL_FAIL(err, CAL_EINVALID, "it holds no token; write NAME SCOPES SECRET on a line");
    if (!form_teams(tokens, items, n)) {
        free(items);
        return CAL_FAIL_NOMEM(err);
    }
    pthread_mutex_lock(&tokens->lock);
    free(tokens->items);
    tokens->items = items;
    tokens->n = n;
    tokens->edition++;
    pthread_mutex_unlock(&tokens->lock);
    return 0;
}

bool cal_tokens_have_one_name(const struct cal_tokens *tokens)
{
    size_t n = 0;
    while (n < tokens->n && tokens->items[n].grant.team == tokens->items[0].grant.team)
        n++;
    return n == tokens->n;
}

void cal_tokens_find(struct cal_tokens *tokens, struct cal_digest digest, struct cal_grant *out)
{
    pthread_mutex_lock(&tokens->lock);
    const struct cal_token *token = find(tokens->items, tokens->n, &digest);
    *out = token ? token->grant : (struct cal_grant){.scopes = tokens->edition ? 0 : CAL_MAY_ALL};
    pthread_mutex_unlock(&tokens->lock);
}

struct cal_write_access cal_tokens_access(const struct cal_team *team, struct cal_text run)
{
    struct cal_write_access access = {0};
    struct cal_tokens *tokens = team ? team->tokens : NULL;
    if (!tokens)
        return access;
    pthread_mutex_lock(&tokens->lock);
    for (size_t i = 0; i < tokens->n; i++) {
        const struct cal_grant *grant = &tokens->items[i].grant;
        bool writes = grant->scopes & CAL_MAY_WRITE && cal_grant_covers(grant, run);
        access.of_team |= writes && grant->team == team;
        access.of_others |= writes && grant->team != team && !cal_grant_is_operator(grant);
    }
    pthread_mutex_unlock(&tokens->lock);
    return access;
}

void cal_tokens_fini(struct cal_tokens *tokens)
{
    free(tokens->items);
}
