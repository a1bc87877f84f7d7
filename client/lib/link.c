#include "client/lib/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/tls.h"
#include "solver/base/array.h"

enum { READ_BYTES = 64 << 10 };

void cal_link_close(struct cal_link *link)
{
    /* Forked children hold copies of the descriptor, so closing alone would not hang up. A child
     * must not do that on its parent's behalf. */
    if (link->opener != getpid())
        link->channel.fd = -1;
    if (link->channel.fd >= 0)
        shutdown(link->channel.fd, SHUT_RDWR);
    cal_tls_enter();
    cal_channel_close(&link->channel);
    cal_tls_leave();
    cal_buffer_fini(&link->output);
    cal_buffer_fini(&link->input);
    *link = CAL_LINK_CLOSED;
}

static int lost(struct cal_error *err)
{
    return CAL_FAIL_AT(err, CAL_EUNAVAILABLE, "the connection to the daemon was lost");
}

static int send_some(struct cal_link *link, struct cal_error *err)
{
    struct cal_buffer *output = &link->output;
    if (output->failed || link->sent == output->size)
        return cal_buffer_check(output, err);
    cal_tls_enter();
    ssize_t size = cal_channel_send(
        &link->channel, (struct cal_text){output->bytes + link->sent, output->size - link->sent},
        err);
    cal_tls_leave();
    link->sent += (size_t)CAL_MAX(size, 0);
    if (link->sent >= output->size / 2) {
        cal_buffer_consume(output, link->sent);
        link->sent = 0;
    }
    return size < 0 ? lost(err) : 0;
}

static int receive_some(struct cal_link *link, struct cal_error *err)
{
    cal_buffer_consume(&link->input, link->taken);
    link->taken = 0;
    char *room = cal_buffer_extend(&link->input, READ_BYTES);
    if (!room)
        return CAL_FAIL_NOMEM(err);
    cal_tls_enter();
    ssize_t size = cal_channel_receive(&link->channel, room, READ_BYTES, err);
    cal_tls_leave();
    link->input.size -= READ_BYTES - (size_t)CAL_MAX(size, 0);
    if (size == 0 && link->channel.ended)
        size = CAL_FAIL(err, CAL_EUNAVAILABLE, "it hung up");
    return size < 0 ? lost(err) : 0;
}

int cal_link_exchange(struct cal_link *link, struct cal_until until, struct cal_error *err)
{
    int rc = send_some(link, err);
    short events = link->sent < link->output.size ? POLLIN | POLLOUT : POLLIN;
    return rc || !cal_wait_for(link->channel.fd, events, until) ? rc : receive_some(link, err);
}

int cal_link_receive(struct cal_link *link, struct cal_text *message, struct cal_error *err)
{
    if (link->taken == link->input.size)
        return 0;
    struct cal_text rest = {link->input.bytes + link->taken, link->input.size - link->taken};
    link->frame.is_answer = true;
    int whole = cal_frame_scan(&link->frame, rest, err);
    if (whole < 0)
        return CAL_FAIL_AT(err, whole, "the daemon's answer");
    if (whole) {
        *message = (struct cal_text){rest.bytes, link->frame.size};
        link->taken += link->frame.size;
        link->frame = (struct cal_frame){0};
    }
    return whole;
}

int cal_link_await(struct cal_link *link, struct cal_until until, struct cal_text *message,
                   struct cal_error *err)
{
    int64_t start_ms = cal_now_ms();
    for (int64_t ask_ms = start_ms + CAL_ASK_MS;;) {
        struct cal_until soon = {CAL_MIN(until.deadline_ms, ask_ms), until.fd};
        int rc = cal_link_exchange(link, soon, err);
        if (rc || (rc = cal_link_receive(link, message, err)))
            return CAL_MIN(rc, 0);
        int64_t now_ms = cal_now_ms();
        if (now_ms >= until.deadline_ms ||
            (until.fd >= 0 ? cal_wait_for(until.fd, POLLIN, (struct cal_until){0, -1})
                           : now_ms >= ask_ms && cal_is_interrupted()))
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "the daemon has not answered in %d ms",
                            (int)(until.deadline_ms - start_ms));
        ask_ms = now_ms >= ask_ms ? now_ms + CAL_ASK_MS : ask_ms;
    }
}
