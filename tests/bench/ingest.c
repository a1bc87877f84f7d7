/* ingest calibrant|redis ADDRESS DEPTH SECONDS: 16 writers send a range for each of 1,000 tensors
 * at each step, and wait for the acknowledgements after every DEPTH steps. Prints the acknowledged
 * ranges a second. Redis's commands are formatted beforehand, so that it pays for no client. */
#include <calibrant.h>
#include <hiredis/hiredis.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WRITERS = 16, TENSORS = 1000, VARIANTS = 16, NAME_BYTES = 32 };

struct writer {
    pthread_t thread;
    struct cal_range ranges[VARIANTS][TENSORS];
    uint64_t acknowledged;
};

static char names[TENSORS][NAME_BYTES];
static const char *address;
static long depth;
static double seconds;
static pthread_barrier_t ready;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise);
        _Exit(1);
    }
}

static void *write_to_calibrant(void *argument)
{
    struct writer *writer = argument;
    struct cal_client *client = NULL;
    struct cal_run *run = NULL;
    struct cal_error err;
    uint32_t ids[TENSORS];
    require(!cal_client_open(&(struct cal_client_options){.address = address}, &client, &err) &&
                !cal_run_open(client, "bench", NULL, &run, &err),
            err.message);
    for (int i = 0; i < TENSORS; i++)
        require(!cal_run_tensor(run, names[i], CAL_ACTIVATION, &ids[i], &err), err.message);
    pthread_barrier_wait(&ready);
    double end = now() + seconds;
    for (int64_t step = 0; now() < end;) {
        for (long i = 0; i < depth; i++, step++)
            require(
                !cal_run_add_ranges(run, ids, step, writer->ranges[step % VARIANTS], TENSORS, &err),
                err.message);
        require(!cal_run_flush(run, &err), err.message);
    }
    /* Ranges that the library merged before it sent them do not count. */
    writer->acknowledged = cal_run_progress(run).summaries_stored;
    cal_run_close(run, NULL);
    cal_client_close(client);
    return NULL;
}

struct command {
    char *bytes;
    int size;
};

static struct command format_zadd(const struct cal_range *ranges, bool of_max)
{
    const char *words[3 + 2 * TENSORS] = {"ZADD", of_max ? "max" : "min", of_max ? "GT" : "LT"};
    char scores[TENSORS][NAME_BYTES];
    for (int i = 0; i < TENSORS; i++) {
        snprintf(scores[i], NAME_BYTES, "%.9g", of_max ? ranges[i].max : ranges[i].min);
        words[3 + 2 * i] = scores[i];
        words[4 + 2 * i] = names[i];
    }
    struct command command;
    command.size = redisFormatCommandArgv(&command.bytes, 3 + 2 * TENSORS, words, NULL);
    return command;
}

static void *write_to_redis(void *argument)
{
    struct writer *writer = argument;
    redisContext *redis =
        redisConnect("127.0.0.1", (int)strtol(strrchr(address, ':') + 1, NULL, 10));
    require(redis && !redis->err, "cannot reach Redis");
    struct command commands[2 * VARIANTS];
    for (int i = 0; i < 2 * VARIANTS; i++)
        commands[i] = format_zadd(writer->ranges[i / 2], i % 2);
    pthread_barrier_wait(&ready);
    double end = now() + seconds;
    for (int64_t sent = 0; now() < end; writer->acknowledged += (uint64_t)depth * TENSORS) {
        for (long i = 0; i < 2 * depth; i++) {
            struct command command = commands[sent++ % (2 * VARIANTS)];
            redisAppendFormattedCommand(redis, command.bytes, (size_t)command.size);
        }
        for (long i = 0; i < 2 * depth; i++) {
            redisReply *reply = NULL;
            require(redisGetReply(redis, (void **)&reply) == REDIS_OK &&
                        reply->type == REDIS_REPLY_INTEGER,
                    "Redis refused a command");
            freeReplyObject(reply);
        }
    }
    for (int i = 0; i < 2 * VARIANTS; i++)
        redisFreeCommand(commands[i].bytes);
    redisFree(redis);
    return NULL;
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: ingest calibrant|redis ADDRESS DEPTH SECONDS");
    address = argv[2];
    depth = strtol(argv[3], NULL, 10);
    seconds = strtod(argv[4], NULL);
    for (int i = 0; i < TENSORS; i++)
        snprintf(names[i], NAME_BYTES, "layers.%d.output", i);
    static struct writer writers[WRITERS];
    unsigned seed = 1;
    pthread_barrier_init(&ready, NULL, WRITERS + 1);
    for (struct writer *writer = writers; writer < writers + WRITERS; writer++) {
        for (int i = 0; i < VARIANTS * TENSORS; i++)
            writer->ranges[i / TENSORS][i % TENSORS] =
                (struct cal_range){(float)rand_r(&seed) * -1e-9F, (float)rand_r(&seed) * 1e-9F};
        require(pthread_create(&writer->thread, NULL,
                               strcmp(argv[1], "redis") ? write_to_calibrant : write_to_redis,
                               writer) == 0,
                "cannot start a thread");
    }
    pthread_barrier_wait(&ready);
    double start = now();
    uint64_t total = 0;
    for (struct writer *writer = writers; writer < writers + WRITERS; writer++) {
        pthread_join(writer->thread, NULL);
        total += writer->acknowledged;
    }
    printf("%.0f\n", (double)total / (now() - start));
    return 0;
}
