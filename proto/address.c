#include "proto/address.h"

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
