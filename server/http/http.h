/* http.h: the HTTP port. Each connection has a thread of its own, which may wait for a task, so
 * neither its TLS nor its JSON takes the loop's time. The loop's thread calls all of these. */
#ifndef CAL_HTTP_H
#define CAL_HTTP_H

#include "server/access/certificate.h"
#include "server/net/service.h"

enum { CAL_HTTP_CONNECTIONS = 256 };

struct cal_http;

/* Borrows the listening socket. Serves plain HTTP if the certificate is zeroed. */
int cal_http_open(struct cal_service *service, int listener,
                  const struct cal_certificate *certificate, struct cal_http **out,
                  struct cal_error *err);

/* New connections get this certificate, and those that are open go on. */
int cal_http_renew(struct cal_http *http, const struct cal_certificate *certificate,
                   struct cal_error *err);

/* Ends the connections whose time is up. */
void cal_http_tick(struct cal_http *http);

/* Whether a request is being answered. Closing waits for the tasks of those that are. */
bool cal_http_is_answering(struct cal_http *http);
void cal_http_close(struct cal_http *http);

#endif
