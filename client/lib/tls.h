/* tls.h: the client's side of TLS, in a host program that forks and exits when it likes. */
#ifndef CAL_CLIENT_TLS_H
#define CAL_CLIENT_TLS_H

#include "client/lib/wait.h"
#include "proto/channel.h"

/* Call it before any of the others. */
int cal_tls_prepare(struct cal_error *err);

/* These enclose each use of OpenSSL. A fork waits until no thread is between them, since the
 * child would inherit any lock that OpenSSL holds. */
void cal_tls_enter(void);
void cal_tls_leave(void);

/* Shakes hands, and verifies that the peer is `host` by the certificates in the file `ca`, or by
 * the system's if that is NULL. */
int cal_tls_connect(struct cal_channel *channel, const char *host, const char *ca,
                    struct cal_until until, struct cal_error *err);

#endif
