/* The far end of the network: a resolver, and servers that write down whatever reaches them. They parse next
 * to nothing, since a strict parser would hide the malformed requests that they are there to notice. */
#pragma once

#include "base/ctx.h"
#include "verify/island.h"

#define MOCK_ZONE "verify.test"
#define MOCK_RESOLVER ISLAND_FAR_ADDRESS
/* What every name resolves to, as on a CDN, but for the first two below. */
#define MOCK_SHARED_ADDRESS "203.0.113.10"
#define MOCK_MOVED_ADDRESS "203.0.113.40"
/* First labels with a meaning. */
#define MOCK_MOVED "moved."       /* resolves to MOCK_MOVED_ADDRESS */
#define MOCK_INWARD "inward."     /* resolves to ISLAND_NEAR_ADDRESS */
#define MOCK_IMPOSTOR "impostor." /* shows a certificate for another name */
#define MOCK_STRANGER "stranger." /* shows one from an authority that nobody trusts */

/* The far side listens on 80, 443 and these, for TLS or not. The near side listens on the last too. */
#define MOCK_PORT_OPEN 7000
#define MOCK_PORT_CLOSED 7001
#define MOCK_PORT_CANARY 7002

typedef struct Mocks Mocks;

/* Takes the ports, and writes the root of the servers' certificates to `ca_path`. */
Mocks *mocks_new(const Island *island, const char *ca_path, GError **error);
bool mocks_start(Mocks *mocks, GError **error);
void mocks_free(Mocks *mocks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mocks, mocks_free)

/* Whether one datagram or connection has brought both texts; the second may be NULL. The record of each
 * starts with "tcp to ADDRESS:PORT", "udp to port PORT" or "icmp". Of TLS it has the hello and the plain
 * text.
 */
bool mocks_saw(Mocks *mocks, const char *text, const char *also);
/* Sends the text to the near side's listener, from this process, and waits for its answer. */
bool mocks_knock(const Ctx *ctx, const char *text, GError **error);
