/* The TLS sessions that one gateway may resume upstream, which spares it parsing and checking a chain.
 *
 * A session is kept only after a verified handshake, and is offered only to the same name and port. Safe from
 * any thread. */
#pragma once

#include "http/tls.h"

#include <stdint.h>

typedef struct Tickets Tickets;

/* Collects those of the configuration's connections. It must outlive them. */
Tickets *tickets_new(TlsConfig *config);
/* Before the handshake of a session whose certificate must be for `host`. */
void tickets_offer(Tickets *tickets, TlsSession *session, const char *host, uint16_t port);
