/* routes.h: from an HTTP request to its response. A new path is a row in routes.c. */
#ifndef CAL_ROUTES_H
#define CAL_ROUTES_H

#include "server/http/message.h"

/* May wait for the workers. Gives the team that the response counts for. */
struct cal_team *cal_route(const struct cal_http_request *request, struct cal_response *response);

#endif
