#include "proto/address.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cal_address_parse(const char *text, struct cal_address *out, struct cal_error *err)
{
    const char *colon = strrchr(text, ':'), *host = text, *port = colon ? colon + 1 : "";
    size_t host_size = colon ? (size_t)(colon - text) : 0, port_size = strlen(port);
    bool bracketed = host_size >= 2 && host[0] == '[' && host[host_size - 1] == ']';
    if (bracketed) {
        host++;
        host_size -= 2;
    }
    if (host_size == 0 || host_size >= sizeof out->host ||
        strcspn(host, bracketed ? "/ " : ":/ ") < host_size || port_size == 0 ||
        port_size >= sizeof out->port || strspn(port, "0123456789") != port_size ||
        strtol(port, NULL, 10) > UINT16_MAX)
        return CAL_FAIL(err, CAL_EINVALID,
                        "address \"%s\" is not HOST:PORT, such as %s or [::1]:7341", text,
                        CAL_DEFAULT_ADDRESS);
    *out = (struct cal_address){0};
    memcpy(out->host, host, host_size);
    memcpy(out->port, port, port_size);
    return 0;
}

struct cal_endpoint cal_endpoint_of(const struct sockaddr *address)
{
    struct cal_endpoint endpoint = {"unknown"};
    char host[64], port[8];
    bool is_v6 = address->sa_family == AF_INET6;
    if (getnameinfo(address, is_v6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in), host,
                    sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        (void)snprintf(endpoint.text, sizeof endpoint.text, is_v6 ? "[%s]:%s" : "%s:%s", host,
                       port);
    return endpoint;
}

bool cal_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return address->sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(v6) ||
            (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET));
}
