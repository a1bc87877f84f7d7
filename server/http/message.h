/* message.h: an HTTP request and its response. */
#ifndef CAL_HTTP_MESSAGE_H
#define CAL_HTTP_MESSAGE_H

#include <microhttpd.h>

#include "server/net/service.h"

struct cal_http_request {
    struct cal_service *service;
    struct MHD_Connection *connection; /* NULL for a call that the daemon makes itself */
    const char *method, *path;
    struct cal_text body;
};

struct cal_response {
    unsigned status;
    const char *type;
    struct cal_buffer body;
};

#endif
