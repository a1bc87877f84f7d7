#include "client/lib/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "client/lib/unsent.h"

enum { HASH_DIGITS = 12, PATIENCE_MS = 30000 };

struct header {
    int64_t sent;
    char checksum[40];
};

struct name {
    char text[NAME_MAX];
};

/* How the names of a daemon's files start, or those of one of its runs. */
static struct name prefix_of(const struct cal_dial *dial, struct cal_text run)
{
    struct name name;
    (void)snprintf(name.text, sizeof name.text, "%.*s-%.*s", HASH_DIGITS,
                   cal_id_of(cal_text_of(dial->name), 0).text, run.bytes ? HASH_DIGITS : 0,
                   cal_id_of(run, 0).text);
    return name;
}

static int fail_at(const char *path, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_EIO, "%s: %s", path, strerror(errno));
}

static int join_path(const struct cal_path *folder, const char *dot, const char *name,
                     struct cal_path *out, struct cal_error *err)
{
    if (snprintf(out->text, sizeof out->text, "%s/%s%s", folder->text, dot, name) < PATH_MAX)
        return 0;
    errno = ENAMETOOLONG;
    return fail_at(folder->text, err);
}

static void make_folders(struct cal_path folder)
{
    for (char *slash = folder.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        (void)mkdir(folder.text, S_IRWXU);
    }
    (void)mkdir(folder.text, S_IRWXU);
}

static int write_file(const char *path, struct cal_text body, struct cal_error *err)
{
    struct header header = {0};
    memcpy(header.checksum, cal_id_of(body, 0).text, sizeof(struct cal_id));
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "wb");
    bool is_written = file && fwrite(&header, sizeof header, 1, file) == 1 &&
                      fwrite(body.bytes, body.size, 1, file) == 1 && fflush(file) == 0 &&
                      fsync(fd) == 0;
    int rc = is_written ? 0 : fail_at(path, err);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return rc;
}

static void sync_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        (void)fsync(fd);
        close(fd);
    }
}

/* Makes or replaces the file at `path`, whole or not at all. */
static int put_file(const char *path, const char *daemon, const struct cal_run_queue *queue,
                    const struct cal_run_writer *writer, struct cal_error *err)
{
    struct cal_path folder, partial;
    struct cal_id id;
    (void)snprintf(folder.text, sizeof folder.text, "%.*s", (int)(strrchr(path, '/') - path), path);
    int rc = cal_id_draw(&id, err);
    if (rc || (rc = join_path(&folder, ".", id.text, &partial, err)))
        return rc;
    make_folders(folder);
    struct cal_buffer body = {0};
    cal_unsent_pack(daemon, queue, writer, &body);
    if (!(rc = cal_buffer_check(&body, err)) &&
        !(rc = write_file(partial.text, cal_buffer_text(&body), err)) &&
        rename(partial.text, path) != 0)
        rc = fail_at(path, err);
    if (rc)
        (void)unlink(partial.text);
    else
        sync_folder(folder.text);
    cal_buffer_fini(&body);
    return rc;
}

int cal_spool_write(const struct cal_dial *dial, const struct cal_run_queue *queue,
                    const struct cal_run_writer *writer, struct cal_path *out,
                    struct cal_error *err)
{
    struct cal_path folder;
    char name[2 * NAME_MAX];
    (void)snprintf(name, sizeof name, "%s-%012" PRIx64 "-%s",
                   prefix_of(dial, cal_text_of(queue->identity.run)).text, cal_wall_ms(),
                   writer->id.text);
    int rc = cal_local_path("CALIBRANT_SPOOL", "spool", &folder, err);
    if (rc || (rc = join_path(&folder, "", name, out, err)))
        return rc;
    return put_file(out->text, dial->name, queue, writer, err);
}

/* Waits for any other process that is sending the file. Gives 1 if that has deleted it. */
static int claim(const char *path, int *fd, struct stat *status, struct cal_error *err)
{
    int64_t deadline_ms = cal_now_ms() + PATIENCE_MS;
    for (;;) {
        struct stat named;
        if ((*fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW)) < 0)
            return errno == ENOENT ? 1 : fail_at(path, err);
        /* Where there are no locks, two may send it at once, and it still counts once. */
        bool is_taken = flock(*fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (stat(path, &named) != 0 || fstat(*fd, status) != 0)
            return errno == ENOENT ? 1 : fail_at(path, err);
        /* The other may have put what was refused in its place. */
        if (!is_taken && named.st_ino == status->st_ino)
            break;
        if (cal_now_ms() >= deadline_ms || cal_is_interrupted())
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "another process is still sending it");
        close(*fd);
        cal_wait((struct cal_until){cal_now_ms() + CAL_ASK_MS, -1});
    }
    /* In a shared folder, another user could have it sent with this one's token. */
    if (status->st_mode & (status->st_uid == geteuid() ? S_IWOTH : S_IWOTH | S_IWGRP))
        return CAL_FAIL(err, CAL_EIO, "others may write to it; if it is yours, make it private");
    return 0;
}

static int read_file(int fd, size_t size, struct header *header, struct cal_buffer *body,
                     struct cal_error *err)
{
    if (size > sizeof *header && !cal_buffer_extend(body, size - sizeof *header))
        return CAL_FAIL_NOMEM(err);
    if (read(fd, header, sizeof *header) != sizeof *header ||
        read(fd, body->bytes, body->size) != (ssize_t)body->size ||
        memcmp(header->checksum, cal_id_of(cal_buffer_text(body), 0).text, sizeof(struct cal_id)) !=
            0)
        return CAL_FAIL(err, CAL_EIO, "it is damaged");
    return 0;
}

/* What was refused may pass once a limit is raised, so it stays, for a new writer to send. A batch
 * that has never been sent before `first_sent` surely is not stored, and starts with no age. */
static int keep_refused(const char *path, struct cal_unsent *unsent, int64_t first_sent,
                        struct cal_error *err)
{
    struct cal_run_queue *queue = &unsent->queue;
    struct cal_run_writer *writer = &unsent->writer;
    cal_run_writer_retry(writer);
    writer->names_attempt |= *queue->identity.attempt != 0;
    for (struct cal_run_writer_batch *batch = writer->batches; batch; batch = batch->next)
        batch->sent = batch->sent == first_sent ? 0 : batch->sent;
    /* Failing that the file stays as it was, and its refused batches are refused again. */
    int rc = put_file(path, unsent->daemon, queue, writer, err);
    return rc ? rc
              : CAL_FAIL(err, queue->refusal.code, "%s; the file keeps what was refused",
                         queue->refusal.message);
}

/* The time goes into the file first, as a batch must be the same in each resend. */
static int send_file(const struct cal_dial *dial, const char *path, int fd, int64_t sent,
                     struct cal_unsent *unsent, struct cal_error *err)
{
    int64_t first_sent = sent ? 0 : time(NULL);
    if (!sent && (sent = first_sent, pwrite(fd, &sent, sizeof sent, 0) < 0 || fsync(fd) != 0))
        return fail_at(path, err);
    for (struct cal_run_writer_batch *batch = unsent->writer.batches; batch; batch = batch->next)
        batch->sent = batch->sent ? batch->sent : sent;
    struct cal_run_queue *queue = &unsent->queue;
    struct cal_sender *sender = NULL;
    int64_t revision = queue->revision;
    pthread_mutex_lock(&queue->lock);
    int rc = cal_sender_start(dial, queue, &unsent->writer, &sender, err);
    if (!rc)
        rc = cal_run_queue_await(queue, PATIENCE_MS, err);
    pthread_mutex_unlock(&queue->lock);
    cal_sender_stop(sender, &unsent->writer);
    if (rc)
        return rc;
    queue->is_graph_due = queue->revision != revision; /* it was refused */
    queue->revision = revision;
    /* Nothing brings back an attempt that the run has dropped. */
    if (queue->refusal.code && queue->refusal.code != CAL_ECONFLICT)
        return keep_refused(path, unsent, first_sent, err);
    if (unlink(path) != 0 && errno != ENOENT)
        return fail_at(path, err);
    return queue->refusal.code ? CAL_FAIL(err, CAL_ECONFLICT, "%s", queue->refusal.message) : 0;
}

/* The end of a job alone would pass for a whole run. */
static int redirect(struct cal_unsent *unsent, const char *run, struct cal_error *err)
{
    struct cal_identity *identity = &unsent->queue.identity;
    if (unsent->writer.first_seq > 1)
        return CAL_FAIL(err, CAL_EINVALID,
                        "its job has stored earlier batches in run \"%s\", so it can go only there",
                        identity->run);
    (void)snprintf(identity->run, sizeof identity->run, "%s", run);
    unsent->queue.is_graph_due |= unsent->queue.graph.size > 0;
    return 0;
}

static void visit_file(const struct cal_dial *dial, struct cal_spooled file,
                       const struct cal_spool_visitor *visitor)
{
    struct cal_error err;
    struct cal_buffer body = {0};
    struct cal_unsent unsent = {0};
    struct header header = {0};
    struct stat status = {0};
    cal_run_queue_init(&unsent.queue);
    int fd = -1, rc = claim(file.path, &fd, &status, &err);
    if (!rc && !(rc = read_file(fd, (size_t)status.st_size, &header, &body, &err)) &&
        !(rc = cal_unsent_read(cal_buffer_text(&body), &unsent, &err))) {
        file.run = unsent.queue.identity.run;
        file.daemon = unsent.daemon;
        file.has_reached_daemon = unsent.has_reached_daemon;
        file.n_observations = unsent.n_observations;
        rc = !visitor->wants(visitor->context, &file);
        if (!rc && visitor->as)
            rc = redirect(&unsent, visitor->as, &err);
        if (!rc)
            rc = send_file(dial, file.path, fd, header.sent, &unsent, &err);
    }
    if (rc <= 0)
        visitor->report(visitor->context, &file, rc ? &err : NULL);
    if (fd >= 0)
        close(fd);
    cal_unsent_fini(&unsent);
    cal_buffer_fini(&body);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Of any daemon, and of `run` unless that is absent. */
static bool is_of_run(const char *name, const struct cal_dial *dial, struct cal_text run)
{
    return *name != '.' && (!run.bytes || (strlen(name) > HASH_DIGITS &&
                                           starts_with(name + HASH_DIGITS,
                                                       prefix_of(dial, run).text + HASH_DIGITS)));
}

/* A run's files go in the order in which their jobs ended. */
static int visit_files(const struct cal_dial *dial, struct cal_text run, bool takes_others,
                       const struct cal_spool_visitor *visitor, struct cal_error *err)
{
    struct cal_path folder, path;
    if (cal_local_path("CALIBRANT_SPOOL", "spool", &folder, NULL))
        return 0;
    struct dirent **entries = NULL;
    int n = scandir(folder.text, &entries, NULL, alphasort);
    /* A folder that this user cannot enter holds nothing that this user left. */
    if (n < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES ? 0
                                                                      : fail_at(folder.text, err);
    for (int i = 0; i < n; i++) {
        const char *name = entries[i]->d_name;
        bool is_ours = starts_with(name, prefix_of(dial, cal_text_of(NULL)).text);
        if ((is_ours || takes_others) && is_of_run(name, dial, run) &&
            !join_path(&folder, "", name, &path, NULL))
            visit_file(dial, (struct cal_spooled){path.text, "", "", .is_for_this_daemon = is_ours},
                       visitor);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

int cal_spool_visit(const struct cal_dial *dial, const struct cal_spool_visitor *visitor,
                    struct cal_error *err)
{
    return visit_files(dial, cal_text_of(NULL), true, visitor, err);
}

/* Another address may be this daemon's too, or a mistake for it. Only the user can tell. */
static bool is_to_send(void *first_failure, const struct cal_spooled *file)
{
    if (!file->is_for_this_daemon)
        (void)fprintf(stderr,
                      "calibrant: this answer lacks a job of run \"%s\" that waits in %s for %s; "
                      "`calibrant sync RUN` sends it to this daemon\n",
                      file->run, file->path, file->daemon);
    return file->is_for_this_daemon &&
           ((struct cal_error *)first_failure)->code != CAL_EUNAVAILABLE;
}

static void keep_failure(void *first_failure, const struct cal_spooled *file,
                         const struct cal_error *failure)
{
    struct cal_error *first = first_failure;
    if (!file->is_for_this_daemon)
        return;
    if (failure && access(file->path, F_OK) != 0)
        (void)fprintf(stderr, "calibrant: what run \"%s\" had left unsent is lost: %s\n", file->run,
                      failure->message);
    else if (failure && !first->code)
        cal_error_set(
            first, failure->code,
            "a job of this run left statistics in %s, which must be sent or deleted first: %s",
            file->path, failure->message);
}

int cal_spool_send(const struct cal_dial *dial, struct cal_text run, struct cal_error *err)
{
    struct cal_error first = {0};
    const struct cal_spool_visitor visitor = {is_to_send, keep_failure, &first, NULL};
    int rc = visit_files(dial, run, run.bytes != NULL, &visitor, err);
    return rc || !first.code ? rc : CAL_FAIL(err, first.code, "%s", first.message);
}
