/* certificate.h: what the daemon proves itself with. Zero it for none. */
#ifndef CAL_CERTIFICATE_H
#define CAL_CERTIFICATE_H

#include <openssl/types.h>

#include "solver/base/buffer.h"

struct cal_certificate {
    SSL_CTX *context;             /* for the RPC; its connections outlive it safely */
    struct cal_buffer chain, key; /* the PEM texts, for the HTTP library */
    int64_t expiry;               /* in seconds since 1970 */
};

/* Checks that the key belongs to the certificate. `out` needs `fini` whatever the result. */
int cal_certificate_load(struct cal_certificate *out, const char *chain_path, const char *key_path,
                         struct cal_error *err);
void cal_certificate_fini(struct cal_certificate *certificate);

#endif
