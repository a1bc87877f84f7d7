/* wait.h: the clock, and waits that end by it. */
#ifndef CAL_WAIT_H
#define CAL_WAIT_H

#include <stdbool.h>
#include <stdint.h>

/* Milliseconds on a clock that never jumps. */
int64_t cal_now_ms(void);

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
