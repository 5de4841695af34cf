/* Serves the URLs of sandboxes' ports, for every API dialect. */
#pragma once

#include "core/core.h"
#include "http/exchange.h"

/* False, having done nothing, unless the request's Host names a sandbox's port. */
bool port_proxy_serve(Core *core, HttpExchange *exchange);
