/* A company's HTTP proxy, through which connections leave by CONNECT. */
#pragma once

#include "http/address.h"

typedef struct {
    Address address;     /* its port is 0 if there is no proxy */
    char *authorization; /* or NULL */
} Proxy;

/* http://[USER:PASSWORD@]HOST:PORT, or "". Fails with INVALID, and does not quote the password. */
bool proxy_init(Proxy *proxy, const char *url, GError **error);
void proxy_clear(Proxy *proxy);

/* Makes a new connection to the proxy lead to the target, and reads nothing beyond the proxy's answer. Fails
 * with FORBIDDEN if the proxy answers 403, and otherwise with UNAVAILABLE. */
bool proxy_open_tunnel(const Proxy *proxy, const Ctx *ctx, int fd, const Address *target, GError **error);
