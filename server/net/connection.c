#include "server/net/connection.h"

#include <stdlib.h>
#include <utlist.h>

#include "proto/frame.h"

/* libuv queues without limit, so a connection is not read while it has this much under way. */
enum { BUSY_BYTES = 16 << 20, BUSY_JOBS = 1024, KEEPALIVE_SECONDS = 60 };

struct cal_connection {
    uv_tcp_t socket;
    uv_shutdown_t shutdown;
    struct cal_connections *all;
    struct cal_connection *prev, *next;
    struct cal_session session;

    struct cal_buffer input;
    struct cal_frame frame;
    struct cal_job *jobs; /* the first `n_running` are with the workers */
    struct cal_job *first_waiting;
    size_t n_jobs, n_running, job_bytes;
    struct cal_buffer output;

    bool reading;
    bool deaf;        /* it takes no more requests */
    bool input_ended; /* and need not wait for the client to stop sending */
    bool shut, flushed, closed;
};

struct write {
    uv_write_t request;
    struct cal_buffer bytes;
};

static void advance(struct cal_connection *connection);

static uv_stream_t *stream_of(struct cal_connection *connection)
{
    return (uv_stream_t *)&connection->socket;
}

static void drop_first_job(struct cal_connection *connection)
{
    struct cal_job *job = connection->jobs;
    DL_DELETE2(connection->jobs, job, prev_owned, next_owned);
    connection->n_jobs--;
    connection->job_bytes -= job->size;
    cal_job_free(job);
}

static void free_if_done(struct cal_connection *connection)
{
    if (!connection->closed || connection->n_running > 0)
        return;
    struct cal_connections *all = connection->all;
    while (connection->jobs)
        drop_first_job(connection);
    DL_DELETE(all->list, connection);
    cal_session_fini(&connection->session);
    cal_buffer_fini(&connection->input);
    cal_buffer_fini(&connection->output);
    free(connection);
    if (!all->list && all->emptied)
        all->emptied(all);
}

static void on_closed(uv_handle_t *socket)
{
    struct cal_connection *connection = socket->data;
    connection->closed = true;
    free_if_done(connection);
}

static bool is_stopped(struct cal_connection *connection)
{
    return uv_is_closing((uv_handle_t *)&connection->socket);
}

/* Every end of a connection comes here, perhaps twice. */
static void stop(struct cal_connection *connection)
{
    if (!is_stopped(connection))
        uv_close((uv_handle_t *)&connection->socket, on_closed);
}

static void on_written(uv_write_t *request, int status)
{
    struct cal_connection *connection = request->handle->data;
    struct write *write = request->data;
    cal_buffer_fini(&write->bytes);
    free(write);
    if (status < 0)
        stop(connection);
    advance(connection);
}

static void send_output(struct cal_connection *connection)
{
    if (connection->output.size == 0 && !connection->output.failed)
        return;
    struct write *write = connection->output.failed ? NULL : malloc(sizeof *write);
    uv_buf_t bytes = {.base = connection->output.bytes, .len = connection->output.size};
    if (!write || uv_write(&write->request, stream_of(connection), &bytes, 1, on_written) != 0) {
        free(write);
        stop(connection);
        return;
    }
    write->request.data = write;
    write->bytes = connection->output;
    connection->output = (struct cal_buffer){0};
}

static void reply_to_first(struct cal_connection *connection)
{
    cal_job_pack_reply(connection->jobs, &connection->output);
    drop_first_job(connection);
}

static void on_job_finished(struct cal_job *job)
{
    struct cal_connection *connection = job->owner;
    /* The replies that one commit gives a connection go out in one write. */
    bool more_follow = job->next && job->next->owner == connection;
    connection->n_running--;
    reply_to_first(connection);
    if (!more_follow) {
        advance(connection);
        free_if_done(connection);
    }
}

static void add_job(struct cal_connection *connection, struct cal_job *job)
{
    if (!job) {
        stop(connection);
        return;
    }
    job->owner = connection;
    job->finish = on_job_finished;
    job->call.session = &connection->session;
    DL_APPEND2(connection->jobs, job, prev_owned, next_owned);
    if (!connection->first_waiting)
        connection->first_waiting = job;
    connection->n_jobs++;
    connection->job_bytes += job->size;
}

/* After a broken frame there is no telling where the next one starts. */
static void give_up_input(struct cal_connection *connection, const struct cal_error *error)
{
    add_job(connection, cal_job_new_failed(error));
    connection->deaf = true;
}

static bool is_busy(struct cal_connection *connection)
{
    return connection->n_jobs >= BUSY_JOBS || connection->job_bytes >= BUSY_BYTES;
}

static void parse_input(struct cal_connection *connection)
{
    struct cal_buffer *input = &connection->input;
    size_t used = 0;
    while (!connection->deaf && used < input->size && !is_busy(connection) &&
           !is_stopped(connection)) {
        struct cal_text rest = {input->bytes + used, input->size - used};
        struct cal_error error;
        int whole = cal_frame_scan(&connection->frame, rest, &error);
        if (whole == 0 && connection->input_ended)
            whole = CAL_FAIL(&error, CAL_EINVALID, "broken msgpack: the message is cut short");
        if (whole < 0)
            give_up_input(connection, &error);
        if (whole <= 0)
            break;
        add_job(connection, cal_job_new((struct cal_text){rest.bytes, connection->frame.size}));
        used += connection->frame.size;
        connection->frame = (struct cal_frame){0};
    }
    cal_buffer_consume(input, used);
    if (connection->deaf || input->size == 0)
        cal_buffer_fini(input);
}

static bool only_writes(const struct cal_job *job)
{
    return job->handler && !job->handler->query;
}

static bool reader_lags(struct cal_connection *connection)
{
    return uv_stream_get_write_queue_size(stream_of(connection)) + connection->output.size >=
           BUSY_BYTES;
}

/* Returns whether it answered any job, which makes room for more. */
static bool start_jobs(struct cal_connection *connection)
{
    bool answered = false;
    for (struct cal_job *job; (job = connection->first_waiting) && !reader_lags(connection);) {
        if (connection->n_running > 0 && !(only_writes(job) && only_writes(connection->jobs)))
            break;
        connection->first_waiting = job->next_owned;
        if (job->handler) {
            connection->n_running++;
            cal_workers_submit(connection->all->workers, job);
        } else {
            reply_to_first(connection);
            answered = true;
        }
    }
    return answered;
}

static void lend_scratch(uv_handle_t *socket, size_t suggested, uv_buf_t *bytes)
{
    (void)suggested;
    struct cal_connection *connection = socket->data;
    *bytes = uv_buf_init(connection->all->scratch, sizeof connection->all->scratch);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *bytes)
{
    struct cal_connection *connection = socket->data;
    if (size > 0 && !connection->deaf)
        cal_buffer_append(&connection->input, bytes->base, (size_t)size);
    if (size == UV_EOF)
        connection->input_ended = true;
    else if (size < 0 || connection->input.failed)
        stop(connection);
    advance(connection);
}

static void on_shut(uv_shutdown_t *request, int status)
{
    struct cal_connection *connection = request->handle->data;
    connection->flushed = true;
    if (status < 0 || connection->input_ended)
        stop(connection);
}

/* Closing with bytes unread resets the connection, which can destroy the last replies. So a
 * client that has been refused is still read, into the void, until it closes its end. */
static void end_if_answered(struct cal_connection *connection)
{
    bool more_may_come = !connection->deaf && (!connection->input_ended || connection->input.size);
    if (more_may_come || connection->jobs)
        return;
    if (!connection->shut && uv_shutdown(&connection->shutdown, stream_of(connection), on_shut))
        stop(connection);
    connection->shut = true;
    if (connection->flushed && connection->input_ended)
        stop(connection);
}

static void advance(struct cal_connection *connection)
{
    if (is_stopped(connection))
        return;
    do
        parse_input(connection);
    while (start_jobs(connection));
    send_output(connection);
    if (is_stopped(connection))
        return;
    bool wants_input = !connection->input_ended && !is_busy(connection);
    if (wants_input != connection->reading &&
        (wants_input ? uv_read_start(stream_of(connection), lend_scratch, on_read)
                     : uv_read_stop(stream_of(connection))) != 0)
        stop(connection);
    connection->reading = wants_input;
    end_if_answered(connection);
}

void cal_connections_accept(struct cal_connections *all, uv_stream_t *listener)
{
    struct cal_connection *connection = calloc(1, sizeof *connection);
    if (!connection || uv_tcp_init(listener->loop, &connection->socket) != 0) {
        free(connection);
        return;
    }
    connection->socket.data = connection;
    connection->all = all;
    DL_APPEND(all->list, connection);
    if (uv_accept(listener, stream_of(connection)) != 0 ||
        uv_tcp_nodelay(&connection->socket, 1) != 0 ||
        uv_tcp_keepalive(&connection->socket, 1, KEEPALIVE_SECONDS) != 0)
        stop(connection);
    advance(connection);
}

void cal_connections_drain(struct cal_connections *all)
{
    for (struct cal_connection *connection = all->list; connection; connection = connection->next) {
        connection->deaf = connection->input_ended = true;
        advance(connection);
    }
}

void cal_connections_close(struct cal_connections *all)
{
    for (struct cal_connection *connection = all->list; connection; connection = connection->next)
        stop(connection);
}
