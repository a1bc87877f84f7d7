/* api.h: the RPC's methods that only read, with JSON in and out. */
#ifndef CAL_API_H
#define CAL_API_H

#include "server/http/message.h"

/* Calls a method with the request's query or body as its params, and waits. */
void cal_api_call(const struct cal_http_request *request, const char *method,
                  const struct cal_grant *grant, struct cal_response *response);

/* Replaces the response with the error's status and its JSON. */
void cal_response_fail(struct cal_response *response, const struct cal_error *error);

#endif
