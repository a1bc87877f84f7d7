/* link.h: a connection to the daemon that never blocks but where it is told to wait, and never
 * raises SIGPIPE. Close it after any failure. */
#ifndef CAL_LINK_H
#define CAL_LINK_H

#include "client/lib/wait.h"
#include "proto/channel.h"
#include "proto/frame.h"
#include "solver/base/buffer.h"

struct cal_link {
    struct cal_channel channel;
    struct cal_buffer output; /* append requests here */
    size_t sent;
    struct cal_buffer input;
    size_t taken;
    struct cal_frame frame;
    pid_t opener;
    bool has_spares; /* other nodes could take this one's place */
};

#define CAL_LINK_CLOSED ((struct cal_link){.channel.fd = -1})

static inline bool cal_link_is_open(const struct cal_link *link)
{
    return link->channel.fd >= 0;
}

void cal_link_close(struct cal_link *link);

/* Sends what it can, and waits until something arrives or more can be sent. */
int cal_link_exchange(struct cal_link *link, struct cal_until until, struct cal_error *err);

/* Gives 1 and the next whole message, good until the next exchange, or 0 if there is none yet. */
int cal_link_receive(struct cal_link *link, struct cal_text *message, struct cal_error *err);

/* Exchanges until a whole message has come. */
int cal_link_await(struct cal_link *link, struct cal_until until, struct cal_text *message,
                   struct cal_error *err);

#endif
