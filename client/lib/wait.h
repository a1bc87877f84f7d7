/* wait.h: clocks, and waits that end by them. */
#ifndef CAL_WAIT_H
#define CAL_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "client/lib/id.h"

/* Milliseconds on a clock that never jumps. */
int64_t cal_now_ms(void);

/* Milliseconds since the machine started, with any sleep; and what tells that start from others. */
int64_t cal_boot_ms(void);
struct cal_id cal_boot_id(void);

/* Milliseconds since 1970, by a clock that may be wrong. */
int64_t cal_wall_ms(void);

/* What ends a wait: the clock, or `fd` becoming readable unless it is -1. */
struct cal_until {
    int64_t deadline_ms;
    int fd;
};

/* Sleeps until then. */
void cal_wait(struct cal_until until);

/* Gives whether `fd` became ready first. */
bool cal_wait_for(int fd, short events, struct cal_until until);

/* A host whose signal handlers only set a flag, as Python's do, may set this before it opens a
 * client. Calls that wait on the host's threads ask it every CAL_ASK_MS, and fail once it is true.
 */
extern bool (*cal_is_interrupted)(void);
enum { CAL_ASK_MS = 50 };

#endif
