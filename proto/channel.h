/* channel.h: bytes over a non-blocking socket, plain or in TLS, for the daemon and its clients.
 * No call blocks or raises SIGPIPE. After a failure, close it. */
#ifndef CAL_CHANNEL_H
#define CAL_CHANNEL_H

#include <openssl/ssl.h>
#include <sys/types.h>

#include "solver/base/error.h"
#include "solver/base/text.h"

/* The least room for a receive: a whole TLS record, so that no bytes stay behind in OpenSSL,
 * where polling the socket would miss them. */
enum { CAL_RECORD_BYTES = 16 << 10 };

struct cal_channel {
    int fd;     /* -1 while closed */
    SSL *tls;   /* NULL for plain TCP */
    bool ended; /* the peer has closed its side */
};

/* The settings that both ends share, or NULL without memory. */
SSL_CTX *cal_tls_context_new(const SSL_METHOD *method);

/* Why OpenSSL last failed on this thread. Clears its errors, which the host program shares. */
const char *cal_tls_reason(void);

/* Puts TLS on the socket. The caller then sets `tls` to connect or to accept. */
int cal_channel_secure(struct cal_channel *channel, SSL_CTX *context, struct cal_error *err);

/* Gives 0 once the handshake is done, or else POLLIN or POLLOUT to wait for. Fails with
 * CAL_EUNAUTHENTICATED if the two ends disagree, and CAL_EUNAVAILABLE if the connection broke. */
int cal_channel_shake_hands(struct cal_channel *channel, struct cal_error *err);

/* Each gives how many bytes it moved, perhaps 0, or fails with CAL_EUNAVAILABLE. Bytes that were
 * not sent must be offered again. */
ssize_t cal_channel_send(struct cal_channel *channel, struct cal_text bytes, struct cal_error *err);
ssize_t cal_channel_receive(struct cal_channel *channel, char *room, size_t size,
                            struct cal_error *err);

/* Tells the peer that no more bytes follow. */
void cal_channel_shut(struct cal_channel *channel);
void cal_channel_close(struct cal_channel *channel);

#endif
