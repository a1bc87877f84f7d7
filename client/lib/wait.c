#include "client/lib/wait.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>

#include "solver/base/array.h"

static bool never(void)
{
    return false;
}

bool (*cal_is_interrupted)(void) = never;

static int64_t read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t cal_now_ms(void)
{
    return read_ms(CLOCK_MONOTONIC);
}

int64_t cal_boot_ms(void)
{
    return read_ms(CLOCK_BOOTTIME);
}

struct cal_id cal_boot_id(void)
{
    char text[64];
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool is_read = file && fgets(text, sizeof text, file);
    if (file)
        fclose(file);
    return is_read ? cal_id_of(cal_text_of(text), 0) : (struct cal_id){""};
}

int64_t cal_wall_ms(void)
{
    return read_ms(CLOCK_REALTIME);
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
