/* routes.h: from an HTTP request to its response. A new path is a row in routes.c. */
#ifndef CAL_ROUTES_H
#define CAL_ROUTES_H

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

/* May wait for the workers. Gives the team that the response counts for. */
struct cal_team *cal_route(const struct cal_http_request *request, struct cal_response *response);

#endif
