#include "server/access/certificate.h"

#include <time.h>

#include "proto/channel.h"
#include "proto/secret.h"

int cal_certificate_load(struct cal_certificate *out, const char *chain_path, const char *key_path,
                         struct cal_error *err)
{
    SSL_CTX *context = cal_tls_context_new(TLS_server_method());
    *out = (struct cal_certificate){.context = context};
    if (!context)
        return CAL_FAIL_NOMEM(err);
    /* Without a passphrase, OpenSSL would wait for one at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    int rc = cal_secret_read(chain_path, &out->chain, err);
    if (!rc && SSL_CTX_use_certificate_chain_file(context, chain_path) != 1)
        rc = CAL_FAIL(err, CAL_EINVALID, "it is no usable PEM certificate: %s", cal_tls_reason());
    if (rc)
        return CAL_FAIL_AT(err, rc, "--tls-cert %s", chain_path);
    rc = cal_secret_read(key_path, &out->key, err);
    if (!rc && (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
                SSL_CTX_check_private_key(context) != 1))
        rc = CAL_FAIL(err, CAL_EINVALID, "it is not the certificate's key, in unencrypted PEM: %s",
                      cal_tls_reason());
    if (rc)
        return CAL_FAIL_AT(err, rc, "--tls-key %s", key_path);
    struct tm expiry;
    if (ASN1_TIME_to_tm(X509_get0_notAfter(SSL_CTX_get0_certificate(context)), &expiry))
        out->expiry = timegm(&expiry);
    return 0;
}

void cal_certificate_fini(struct cal_certificate *certificate)
{
    SSL_CTX_free(certificate->context);
    cal_buffer_fini(&certificate->chain);
    cal_buffer_fini(&certificate->key);
    *certificate = (struct cal_certificate){0};
}
