/* Carries one request to a service in a guest, and its response back. Both are streamed, and written afresh.
 */
#pragma once

#include "core/ports.h"
#include "http/exchange.h"

/* `target` and `headers` stand in for the request's own. A failure may come before or after the response has
 * begun. */
bool forward_exchange(HttpExchange *exchange, const char *target, const HttpHeaders *headers,
                      PortConnection *service, GError **error);
