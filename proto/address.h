/* address.h: HOST:PORT, as the daemon and its clients both take it. */
#ifndef CAL_ADDRESS_H
#define CAL_ADDRESS_H

#include <sys/socket.h>

#include "solver/base/error.h"

#define CAL_DEFAULT_ADDRESS "127.0.0.1:7341"

struct cal_address {
    char host[256], port[6];
};

/* An IPv6 address stands in brackets. */
int cal_address_parse(const char *text, struct cal_address *out, struct cal_error *err);

/* A socket's address as HOST:PORT, in digits. */
struct cal_endpoint {
    char text[80];
};

struct cal_endpoint cal_endpoint_of(const struct sockaddr *address);

bool cal_is_loopback(const struct sockaddr *address);

#endif
