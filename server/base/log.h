/* log.h: one line of JSON on standard error for each event. Any thread may call it. */
#ifndef CAL_LOG_H
#define CAL_LOG_H

#include <stdint.h>

enum cal_level { CAL_INFO, CAL_WARN, CAL_ERROR };

/* `event` is a literal. Keys and values follow in pairs, all strings, and then NULL; a pair whose
 * value is NULL is left out. So that no peer can flood the log, an event that repeats quickly is
 * dropped, and its next line says how often. */
void cal_log(enum cal_level level, const char *event, ...) __attribute__((sentinel));

struct cal_digits {
    char text[24];
};

struct cal_digits cal_digits_of(int64_t number);

/* A number as a value for `cal_log`. */
#define CAL_DIGITS(number) (cal_digits_of((int64_t)(number)).text)

#endif
