/* TCP endpoints. Sockets are non-blocking and close-on-exec, and -1 means failure. */
#pragma once

#include "base/ctx.h"

typedef struct {
    char host[256]; /* a name or an IP address, without brackets */
    uint16_t port;
} Address;

typedef struct {
    char text[272];
} AddressText;

#define ADDRESS_PORT_REQUIRED (-1)

/* HOST:PORT or [IPV6]:PORT, where a port left out is `default_port`. Fails with INVALID. */
bool address_parse(const char *text, int default_port, Address *address, GError **error);
AddressText address_format(const Address *address);
/* True for "localhost" and the loopback addresses. Resolves nothing. */
bool address_is_loopback(const Address *address);

/* Not yet connected, with keep-alives and no delay. Sets errno. */
int address_tcp_socket(int family);
/* `bound` gets the IP address and the port in use; port 0 picks a free one. Fails with CONFLICT if the port
 * is taken, FORBIDDEN if it is privileged, and INVALID if the host is not this machine. */
int address_listen(const Address *address, Address *bound, GError **error);
/* Takes one waiting connection, or returns -1 with errno. */
int address_accept(int listen_fd, Address *peer);
/* Tries each address of the host in turn. Fails with UNAVAILABLE if none answers. Looking a name up obeys
 * the resolver's own deadlines, not the Ctx. */
int address_dial(const Ctx *ctx, const Address *address, GError **error);
