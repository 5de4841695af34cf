/* E2B's control plane. Like the native API it only translates, and both reach the same sandboxes. */
#pragma once

#include "core/core.h"
#include "http/exchange.h"

typedef struct E2bApi E2bApi;

/* The core must outlive it. */
E2bApi *e2b_api_new(Core *core);
void e2b_api_free(E2bApi *api);

/* False, having done nothing, unless the request's path is one of this dialect's. */
bool e2b_api_serve(const E2bApi *api, HttpExchange *http);
