/* ingest FORM ADDRESS SECONDS WRITERS DEPTH TENSORS RUNS STEP: each writer, a thread, sends a
 * batch at each step from STEP on, and waits for its acknowledgements after every DEPTH steps.
 * Prints how many tensors were acknowledged a second. The forms are:
 * - ranges: a range for each tensor.
 * - channels: the same ranges, as the channels of one tensor.
 * - histograms: one of 1,024 values for each tensor.
 * - redis: the ranges, in commands that are formatted beforehand, so it pays for no client. */
#include <calibrant.h>
#include <hiredis/hiredis.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { NAME_BYTES = 40, MOST_VARIANTS = 256, VARIANTS_EACH = 16, HISTOGRAM_VALUES = 1024 };

struct command {
    char *bytes;
    int size;
};

/* One batch's data, in the form that is sent. */
struct variant {
    struct cal_range *ranges;
    struct cal_summary summary;
    struct command zadds[2];
};

struct writer {
    pthread_t thread;
    long index;
    uint64_t acknowledged;
};

static const char *form, *address;
static double seconds;
static long n_writers, depth, n_tensors, n_runs, first_step, n_variants;
static char (*names)[NAME_BYTES];
static struct variant variants[MOST_VARIANTS];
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

static void *allocate(long n, size_t size)
{
    void *items = calloc((size_t)n, size);
    require(items, "out of memory");
    return items;
}

static bool is(const char *name)
{
    return strcmp(form, name) == 0;
}

static const struct variant *variant_of(const struct writer *writer, int64_t step)
{
    return &variants[(writer->index * VARIANTS_EACH + step % VARIANTS_EACH) % n_variants];
}

static int add_batch(struct cal_run *run, const uint32_t *ids, long n, int64_t step,
                     const struct variant *variant, struct cal_error *err)
{
    if (is("ranges"))
        return cal_run_add_ranges(run, ids, step, variant->ranges, (size_t)n, err);
    int rc = 0;
    for (long i = 0; i < n && !rc; i++)
        rc = cal_run_add_summary(run, ids[i], step, &variant->summary, err);
    return rc;
}

static void *write_to_calibrant(void *argument)
{
    struct writer *writer = argument;
    struct cal_client *client = NULL;
    struct cal_run *run = NULL;
    struct cal_error err;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "run%ld", writer->index % n_runs);
    require(!cal_client_open(&(struct cal_client_options){.address = address}, &client, &err) &&
                !cal_run_open(client, name, NULL, &run, &err),
            err.message);
    long n = is("channels") ? 1 : n_tensors;
    uint32_t *ids = allocate(n, sizeof *ids);
    for (long i = 0; i < n; i++)
        require(!cal_run_tensor(run, names[i], CAL_ACTIVATION, &ids[i], &err), err.message);
    int64_t step = first_step;
    require(!add_batch(run, ids, n, step++, variants, &err) && !cal_run_flush(run, &err),
            err.message);
    pthread_barrier_wait(&ready);
    for (double end = now() + seconds; now() < end;) {
        for (long i = 0; i < depth; i++, step++)
            require(!add_batch(run, ids, n, step, variant_of(writer, step), &err), err.message);
        require(!cal_run_flush(run, &err), err.message);
    }
    pthread_barrier_wait(&ready);
    /* What the library merged before it sent it does not count, nor does the first batch. */
    writer->acknowledged = (cal_run_progress(run).summaries_stored / n - 1) * n_tensors;
    cal_run_close(run, NULL);
    cal_client_close(client);
    free(ids);
    return NULL;
}

static void send_to_redis(redisContext *redis, const struct writer *writer, int64_t step, long n)
{
    for (long i = 0; i < 2 * n; i++) {
        struct command zadd = variant_of(writer, step + i / 2)->zadds[i % 2];
        redisAppendFormattedCommand(redis, zadd.bytes, (size_t)zadd.size);
    }
    for (long i = 0; i < 2 * n; i++) {
        redisReply *reply = NULL;
        require(redisGetReply(redis, (void **)&reply) == REDIS_OK &&
                    reply->type == REDIS_REPLY_INTEGER,
                "Redis refused a command");
        freeReplyObject(reply);
    }
}

static void *write_to_redis(void *argument)
{
    struct writer *writer = argument;
    redisContext *redis =
        redisConnect("127.0.0.1", (int)strtol(strrchr(address, ':') + 1, NULL, 10));
    require(redis && !redis->err, "cannot reach Redis");
    freeReplyObject(redisCommand(redis, "SELECT %ld", writer->index % n_runs));
    send_to_redis(redis, writer, 0, 1);
    pthread_barrier_wait(&ready);
    int64_t n_sent = 0;
    for (double end = now() + seconds; now() < end; n_sent += depth)
        send_to_redis(redis, writer, 1 + n_sent, depth);
    pthread_barrier_wait(&ready);
    writer->acknowledged = (uint64_t)(n_sent * n_tensors);
    redisFree(redis);
    return NULL;
}

static struct command format_zadd(const struct cal_range *ranges, bool of_max)
{
    const char **words = allocate(3 + 2 * n_tensors, sizeof *words);
    char(*scores)[NAME_BYTES] = allocate(n_tensors, NAME_BYTES);
    words[0] = "ZADD";
    words[1] = of_max ? "max" : "min";
    words[2] = of_max ? "GT" : "LT";
    for (long i = 0; i < n_tensors; i++) {
        snprintf(scores[i], NAME_BYTES, "%.9g", of_max ? ranges[i].max : ranges[i].min);
        words[3 + 2 * i] = scores[i];
        words[4 + 2 * i] = names[i];
    }
    struct command command;
    command.size = redisFormatCommandArgv(&command.bytes, (int)(3 + 2 * n_tensors), words, NULL);
    free(scores);
    free(words);
    return command;
}

static void make_variant(struct variant *variant, unsigned *seed)
{
    long n = is("histograms") ? HISTOGRAM_VALUES / 2 : n_tensors;
    variant->ranges = allocate(n, sizeof *variant->ranges);
    for (long i = 0; i < n; i++)
        variant->ranges[i] =
            (struct cal_range){(float)rand_r(seed) * -1e-9F, (float)rand_r(seed) * 1e-9F};
    for (int of_max = 0; of_max < 2 && is("redis"); of_max++)
        variant->zadds[of_max] = format_zadd(variant->ranges, of_max);
    const struct cal_tensor ends = {variant->ranges, CAL_F32, 2, (int64_t[]){n, 2}, NULL};
    struct cal_observe_options options = {.histogram = is("histograms"),
                                          .per_axis = is("channels")};
    cal_summary_init(&variant->summary);
    require(!cal_summary_add(&variant->summary, &ends, &options, NULL), "cannot summarize");
}

int main(int argc, char **argv)
{
    require(argc == 9, "usage: ingest FORM ADDRESS SECONDS WRITERS DEPTH TENSORS RUNS STEP");
    form = argv[1];
    address = argv[2];
    seconds = strtod(argv[3], NULL);
    long *const numbers[] = {&n_writers, &depth, &n_tensors, &n_runs, &first_step};
    for (int i = 4; i < argc; i++)
        *numbers[i - 4] = strtol(argv[i], NULL, 10);
    names = allocate(n_tensors, NAME_BYTES);
    for (long i = 0; i < n_tensors; i++)
        snprintf(names[i], NAME_BYTES, "layers.%ld.output", i);
    n_variants = n_tensors <= 1000 ? MOST_VARIANTS : 4;
    unsigned seed = 1;
    for (long i = 0; i < n_variants; i++)
        make_variant(&variants[i], &seed);

    struct writer *writers = allocate(n_writers, sizeof *writers);
    pthread_barrier_init(&ready, NULL, (unsigned)n_writers + 1);
    for (long i = 0; i < n_writers; i++) {
        writers[i].index = i;
        require(pthread_create(&writers[i].thread, NULL,
                               is("redis") ? write_to_redis : write_to_calibrant, &writers[i]) == 0,
                "cannot start a thread");
    }
    pthread_barrier_wait(&ready);
    double start = now();
    pthread_barrier_wait(&ready);
    double elapsed = now() - start;
    uint64_t total = 0;
    for (long i = 0; i < n_writers; i++) {
        pthread_join(writers[i].thread, NULL);
        total += writers[i].acknowledged;
    }
    printf("%.0f\n", (double)total / elapsed);
    free(writers);
    return 0;
}
