#include "client/lib/wait.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <time.h>

#include "solver/base/array.h"

static bool never(void)
{
    return false;
}

bool (*cal_is_interrupted)(void) = never;

int64_t cal_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bool cal_wait_for(int fd, short events, struct cal_until until)
{
    struct pollfd fds[] = {{fd, events, 0}, {until.fd, POLLIN, 0}};
    for (;;) {
        int64_t left_ms = CAL_MAX(until.deadline_ms - cal_now_ms(), 0);
        if (poll(fds, CAL_COUNT(fds), (int)CAL_MIN(left_ms, INT_MAX)) >= 0 || errno != EINTR)
            return fds[0].revents != 0;
    }
}

void cal_wait(struct cal_until until)
{
    cal_wait_for(-1, 0, until);
}
