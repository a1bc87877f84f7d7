/* listener.h: a listening socket, for the RPC or for HTTP. */
#ifndef CAL_LISTENER_H
#define CAL_LISTENER_H

#include "proto/address.h"

struct cal_listener {
    int fd; /* -1 while closed */
    struct cal_endpoint bound;
};

/* Fails with CAL_EDENIED for an address beyond loopback unless `may_be_public`, and with
 * CAL_ECONFLICT for one that is in use. */
int cal_listener_open(struct cal_listener *listener, const char *address, bool may_be_public,
                      struct cal_error *err);
void cal_listener_close(struct cal_listener *listener);

#endif
