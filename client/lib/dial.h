/* dial.h: from a client's options to a link that is connected, verified and authenticated. */
#ifndef CAL_DIAL_H
#define CAL_DIAL_H

#include "client/lib/link.h"
#include "client/lib/public.h"
#include "proto/address.h"

enum cal_tls_use { CAL_TLS_AUTO, CAL_TLS_ON, CAL_TLS_OFF };

/* How to reach the daemon. The files are read at each connection, so they may be rotated. */
struct cal_dial {
    struct cal_address *addresses;
    unsigned n_addresses;
    enum cal_tls_use tls;
    char *tls_ca, *token, *token_file; /* each may be NULL */
    char *name;     /* the addresses as given, or what else tells this daemon from others */
    char *database; /* of the local daemon, which is looked up anew at each connection; or NULL */
    bool chose_token, chose_tls; /* the options did; variables may be meant for another daemon */
};

/* Takes from the environment what the options leave open. `dial` needs `fini` whatever the result.
 */
int cal_dial_init(struct cal_dial *dial, const struct cal_client_options *options,
                  struct cal_error *err);
void cal_dial_fini(struct cal_dial *dial);

/* Fails unless the node answers soon, and has its database. */
int cal_dial_ping(struct cal_link *link, int stop_fd, struct cal_error *err);

/* Leaves the link closed if it fails. Of several nodes, it tries each once for two seconds at
 * most, whatever the deadline. It starts with the one that `*turn` picks, and leaves that picking
 * the one it took; add 1 to move on. */
int cal_dial_open(const struct cal_dial *dial, unsigned *turn, struct cal_link *link,
                  struct cal_until until, struct cal_error *err);

#endif
