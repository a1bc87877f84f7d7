#include "server/handlers/answers.h"

#include <pthread.h>
#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* They are outside the memory budget. */
enum { MOST_BYTES = 64 << 20 };

struct entry {
    UT_hash_handle hh;
    struct cal_error verdict;
    struct cal_moment began;
    size_t key_size, answer_size;
    char bytes[]; /* the key, then the answer */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *entries; /* in the order of their last use */
static size_t total_bytes;

static size_t bytes_of(const struct entry *entry)
{
    return sizeof *entry + entry->key_size + entry->answer_size;
}

static struct entry *take_out(struct cal_text key)
{
    struct entry *entry;
    HASH_FIND(hh, entries, key.bytes, key.size, entry);
    if (entry) {
        HASH_DELETE(hh, entries, entry);
        total_bytes -= bytes_of(entry);
    }
    return entry;
}

static void put_last(struct entry *entry)
{
    while (entries && total_bytes + bytes_of(entry) > MOST_BYTES)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see uthash's invariants. */
        free(take_out((struct cal_text){entries->bytes, entries->key_size}));
    HASH_ADD_KEYPTR(hh, entries, entry->bytes, entry->key_size, entry);
    if (entry->hh.tbl)
        total_bytes += bytes_of(entry);
    else
        free(entry);
}

bool cal_answers_recall(struct cal_text key, struct cal_moment asked, struct cal_buffer *out,
                        struct cal_error *verdict)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = take_out(key);
    bool known =
        entry && (entry->began.stamp == asked.stamp || entry->began.time_ns > asked.time_ns);
    if (known) {
        cal_buffer_append(out, entry->bytes + entry->key_size, entry->answer_size);
        *verdict = entry->verdict;
    }
    if (entry)
        put_last(entry);
    pthread_mutex_unlock(&lock);
    return known;
}

void cal_answers_keep(struct cal_text key, struct cal_moment began, struct cal_text answer,
                      const struct cal_error *verdict)
{
    size_t size = sizeof(struct entry) + key.size + answer.size;
    struct entry *entry = size <= MOST_BYTES ? malloc(size) : NULL;
    if (!entry)
        return;
    *entry = (struct entry){
        .verdict = *verdict, .began = began, .key_size = key.size, .answer_size = answer.size};
    memcpy(entry->bytes, key.bytes, key.size);
    if (answer.size)
        memcpy(entry->bytes + key.size, answer.bytes, answer.size);
    pthread_mutex_lock(&lock);
    free(take_out(key));
    put_last(entry);
    pthread_mutex_unlock(&lock);
}
