/* The host names of sandboxes' ports: PORT-ID.DOMAIN, where ID is the sandbox's 32 hex digits. */
#pragma once

#include "core/core.h"
#include "http/exchange.h"

typedef struct {
    Uuid sandbox;
    uint16_t port;
    bool by_headers; /* it was named so, and the request is on the API's own origin */
} PortHost;

/* Under any domain at all, so that the API is never served from a name that a guest's pages are. */
bool port_host_parse(const char *host, PortHost *parsed);
/* Whether browsers reach this server over TLS, its own or a proxy's. */
bool port_urls_are_secure(const Config *config);
/* Where the client that sent this reaches the server. */
char *server_url(const Config *config, const HttpExchange *request);
/* With no [server] sandbox_domain it is localhost, at the port to which `request` was addressed. */
char *port_domain(const Config *config, const HttpExchange *request);
char *port_url(const Config *config, const HttpExchange *request, const PortHost *host);
