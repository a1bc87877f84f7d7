#include "proto/channel.h"

#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static BIO_METHOD *quiet_socket;

/* OpenSSL's own socket writes with write(), whose SIGPIPE would kill the host program. */
static int write_quietly(BIO *bio, const char *bytes, int size)
{
    int sent = (int)send((int)BIO_get_fd(bio, NULL), bytes, (size_t)size, MSG_NOSIGNAL);
    BIO_clear_retry_flags(bio);
    if (BIO_sock_should_retry(sent))
        BIO_set_retry_write(bio);
    return sent;
}

static void define_quiet_socket(void)
{
    const BIO_METHOD *usual = BIO_s_socket();
    if (!(quiet_socket = BIO_meth_new(BIO_TYPE_SOCKET, "quiet socket")))
        return;
    BIO_meth_set_write(quiet_socket, write_quietly);
    BIO_meth_set_read(quiet_socket, BIO_meth_get_read(usual));
    BIO_meth_set_ctrl(quiet_socket, BIO_meth_get_ctrl(usual));
    BIO_meth_set_create(quiet_socket, BIO_meth_get_create(usual));
    BIO_meth_set_destroy(quiet_socket, BIO_meth_get_destroy(usual));
}

SSL_CTX *cal_tls_context_new(const SSL_METHOD *method)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, define_quiet_socket);
    SSL_CTX *context = quiet_socket ? SSL_CTX_new(method) : NULL;
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* A message knows its own end, so a connection that is cut short is noticed without TLS. */
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

const char *cal_tls_reason(void)
{
    unsigned long first = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);
    return reason ? reason : "an unknown fault in TLS";
}

int cal_channel_secure(struct cal_channel *channel, SSL_CTX *context, struct cal_error *err)
{
    BIO *socket = (channel->tls = SSL_new(context)) ? BIO_new(quiet_socket) : NULL;
    if (!socket)
        return CAL_FAIL(err, CAL_ENOMEM, "%s", cal_tls_reason());
    BIO_set_fd(socket, channel->fd, BIO_NOCLOSE);
    SSL_set_bio(channel->tls, socket, socket);
    return 0;
}

static int fail_on_errno(struct cal_error *err)
{
    return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s", errno ? strerror(errno) : "it hung up");
}

int cal_channel_shake_hands(struct cal_channel *channel, struct cal_error *err)
{
    ERR_clear_error();
    errno = 0;
    switch (SSL_get_error(channel->tls, SSL_do_handshake(channel->tls))) {
    case SSL_ERROR_NONE:
        return 0;
    case SSL_ERROR_WANT_READ:
        return POLLIN;
    case SSL_ERROR_WANT_WRITE:
        return POLLOUT;
    case SSL_ERROR_SSL:
        return CAL_FAIL(err, CAL_EUNAUTHENTICATED, "%s", cal_tls_reason());
    default:
        ERR_clear_error();
        return fail_on_errno(err);
    }
}

/* Moves as many records as it can. A reset after some bytes shows again at the next call. */
static ssize_t move_records(struct cal_channel *channel, const char *from, char *to, size_t size,
                            struct cal_error *err)
{
    size_t done = 0, n = 0, least = to ? CAL_RECORD_BYTES : 1;
    int status = 1;
    ERR_clear_error();
    errno = 0;
    while (size - done >= least &&
           (status = to ? SSL_read_ex(channel->tls, to + done, size - done, &n)
                        : SSL_write_ex(channel->tls, from + done, size - done, &n)) == 1)
        done += n;
    int problem = SSL_get_error(channel->tls, status);
    channel->ended |= to && problem == SSL_ERROR_ZERO_RETURN;
    if (problem == SSL_ERROR_SSL)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s", cal_tls_reason());
    bool broken = problem == SSL_ERROR_SYSCALL || (from && problem == SSL_ERROR_ZERO_RETURN);
    return broken && !done ? fail_on_errno(err) : (ssize_t)done;
}

static ssize_t check_plain(ssize_t size, struct cal_error *err)
{
    return size >= 0 ? size : errno == EAGAIN || errno == EINTR ? 0 : fail_on_errno(err);
}

ssize_t cal_channel_send(struct cal_channel *channel, struct cal_text bytes, struct cal_error *err)
{
    if (channel->tls)
        return move_records(channel, bytes.bytes, NULL, bytes.size, err);
    return check_plain(send(channel->fd, bytes.bytes, bytes.size, MSG_NOSIGNAL), err);
}

ssize_t cal_channel_receive(struct cal_channel *channel, char *room, size_t size,
                            struct cal_error *err)
{
    if (channel->tls)
        return move_records(channel, NULL, room, size, err);
    ssize_t received = recv(channel->fd, room, size, 0);
    channel->ended |= received == 0;
    return check_plain(received, err);
}

void cal_channel_shut(struct cal_channel *channel)
{
    if (channel->tls && SSL_shutdown(channel->tls) < 0)
        ERR_clear_error();
    shutdown(channel->fd, SHUT_WR);
}

void cal_channel_close(struct cal_channel *channel)
{
    SSL_free(channel->tls);
    if (channel->fd >= 0)
        close(channel->fd);
    *channel = (struct cal_channel){.fd = -1};
}
