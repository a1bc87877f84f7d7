#include "server/base/log.h"

#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

enum { MOST_EVENTS = 64, LINES_A_MINUTE = 30 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct quota {
    const char *event;
    time_t minute;
    int64_t n_lines, n_dropped;
} quotas[MOST_EVENTS];

/* Gives how many lines of the event were dropped since its last, or -1 to drop this one too. */
static int64_t take_quota(const char *event, time_t now)
{
    pthread_mutex_lock(&lock);
    struct quota *quota = quotas;
    while (quota < quotas + MOST_EVENTS - 1 && quota->event && strcmp(quota->event, event) != 0)
        quota++;
    if (quota->minute != now / 60)
        *quota = (struct quota){event, now / 60, 0, quota->n_dropped};
    int64_t n_dropped = ++quota->n_lines > LINES_A_MINUTE ? -1 : quota->n_dropped;
    quota->n_dropped = n_dropped < 0 ? quota->n_dropped + 1 : 0;
    pthread_mutex_unlock(&lock);
    return n_dropped;
}

/* A path need not be UTF-8, but JSON must. */
static json_t *json_of_text(const char *text)
{
    json_t *json = json_string(text);
    char *ascii = json ? NULL : strdup(text);
    for (char *c = ascii; c && *c; c++)
        if (*c & 0x80)
            *c = '?';
    json = json ? json : json_string(ascii);
    free(ascii);
    return json;
}

void cal_log(enum cal_level level, const char *event, ...)
{
    static const char *const levels[] = {"info", "warn", "error"};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t n_dropped = take_quota(event, now.tv_sec);
    if (n_dropped < 0)
        return;
    struct tm utc;
    char seconds[32];
    (void)strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    json_t *line =
        json_pack("{so ss ss}", "time", json_sprintf("%s.%03ldZ", seconds, now.tv_nsec / 1000000),
                  "level", levels[level], "event", event);
    va_list pairs;
    va_start(pairs, event);
    for (const char *key; (key = va_arg(pairs, const char *));) {
        const char *value = va_arg(pairs, const char *);
        if (value)
            json_object_set_new(line, key, json_of_text(value));
    }
    va_end(pairs);
    if (n_dropped)
        json_object_set_new(line, "dropped", json_integer(n_dropped));
    char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (text)
        (void)fprintf(stderr, "%s\n", text);
    else
        (void)fprintf(stderr, "{\"level\":\"%s\",\"event\":\"%s\"}\n", levels[level], event);
    free(text);
    json_decref(line);
}

struct cal_digits cal_digits_of(int64_t number)
{
    struct cal_digits digits;
    (void)snprintf(digits.text, sizeof digits.text, "%" PRId64, number);
    return digits;
}
