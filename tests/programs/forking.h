/* forking.h: fork() beside a run's sending thread. */
#ifndef CAL_TESTS_FORKING_H
#define CAL_TESTS_FORKING_H

#include <calibrant.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static inline size_t count_awake_threads(void)
{
    glob_t files = {0};
    size_t n = 0;
    glob("/proc/self/task/*/stat", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char line[128] = "";
        FILE *file = fopen(files.gl_pathv[i], "r");
        n += file && fgets(line, sizeof line, file) && !strstr(line, ") S ");
        if (file)
            fclose(file);
    }
    globfree(&files);
    return n;
}

/* Unlike glibc's allocator, the sanitizers' can be left locked in a child by another thread. Their
 * builds therefore let the sender come to rest first, and only the plain build races with it. */
static inline pid_t fork_beside(struct cal_run *run)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    if (cal_run_flush(run, NULL))
        return -1;
    while (count_awake_threads() > 1)
        usleep(1000);
#endif
    (void)run;
    return fork();
}

#endif
