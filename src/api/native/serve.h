/* What happens to a request between its routing and its handler. */
#pragma once

#include "api/native/routes.h"
#include "http/router.h"

/* Authenticates, parses the ids and the body, applies any Idempotency-Key, and runs the matched Route's
 * handler. `target` is the request's, less the prefix. `error` must not be NULL. */
bool route_serve(Request *request, const HttpMatch *match, const char *target, GError **error);
