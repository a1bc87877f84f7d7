#include "client/lib/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "solver/base/array.h"

static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool prepared;

void cal_tls_enter(void)
{
    pthread_rwlock_rdlock(&gate);
}

void cal_tls_leave(void)
{
    pthread_rwlock_unlock(&gate);
}

static void close_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

/* The child's thread has another id, so it cannot simply unlock. */
static void renew_gate(void)
{
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

/* Runs are flushed at exit(), when OpenSSL must not have cleaned itself away yet. */
static void prepare(void)
{
    prepared = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) &&
               pthread_atfork(close_gate, cal_tls_leave, renew_gate) == 0;
}

int cal_tls_prepare(struct cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    return prepared ? 0 : CAL_FAIL_NOMEM(err);
}

static bool expect_host(SSL *tls, const char *host)
{
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host))
        return true;
    return SSL_set1_host(tls, host) && SSL_set_tlsext_host_name(tls, host);
}

/* The wheel brings Debian's OpenSSL to systems that keep their authorities elsewhere. */
static bool trust_system(SSL_CTX *context)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    if (!SSL_CTX_set_default_verify_paths(context))
        return false;
    if (getenv(X509_get_default_cert_file_env()) || access(X509_get_default_cert_dir(), F_OK) == 0)
        return true;
    for (size_t i = 0; i < CAL_COUNT(bundles); i++) {
        if (access(bundles[i], F_OK) == 0)
            return SSL_CTX_load_verify_file(context, bundles[i]);
    }
    return true;
}

static int start(struct cal_channel *channel, const char *host, const char *ca,
                 struct cal_error *err)
{
    ERR_clear_error();
    SSL_CTX *context = cal_tls_context_new(TLS_client_method());
    if (!context)
        return CAL_FAIL_NOMEM(err);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* What the user names is trusted as it is, even if it is no root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    int rc = 0;
    if (!(ca ? SSL_CTX_load_verify_file(context, ca) : trust_system(context)))
        rc = CAL_FAIL(err, CAL_EUNAUTHENTICATED, "cannot read the PEM certificates %s: %s",
                      ca ? ca : "of the system", cal_tls_reason());
    else if (!(rc = cal_channel_secure(channel, context, err)) && !expect_host(channel->tls, host))
        rc = CAL_FAIL(err, CAL_ENOMEM, "%s", cal_tls_reason());
    if (!rc)
        SSL_set_connect_state(channel->tls);
    SSL_CTX_free(context);
    return rc;
}

static int explain_refusal(const SSL *tls, struct cal_error *err)
{
    long verdict = SSL_get_verify_result(tls);
    if (verdict == X509_V_OK)
        return CAL_FAIL_AT(
            err, CAL_EUNAUTHENTICATED,
            "the handshake failed (for a daemon without TLS, set CALIBRANT_TLS=off)");
    return CAL_FAIL(err, CAL_EUNAUTHENTICATED,
                    "its certificate is not trusted: %s; it must be for that host, and signed by "
                    "an authority of the system or in the file CALIBRANT_TLS_CA",
                    X509_verify_cert_error_string(verdict));
}

int cal_tls_connect(struct cal_channel *channel, const char *host, const char *ca,
                    struct cal_until until, struct cal_error *err)
{
    cal_tls_enter();
    int rc = start(channel, host, ca, err);
    cal_tls_leave();
    while (!rc) {
        cal_tls_enter();
        int wanted = cal_channel_shake_hands(channel, err);
        cal_tls_leave();
        if (wanted <= 0)
            return wanted == CAL_EUNAUTHENTICATED ? explain_refusal(channel->tls, err) : wanted;
        if (!cal_wait_for(channel->fd, (short)wanted, until))
            rc = CAL_FAIL(err, CAL_EUNAVAILABLE, "the handshake timed out");
    }
    return rc;
}
