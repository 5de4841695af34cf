/* Serves a block map to a VMM over the NBD protocol: the fixed newstyle handshake, with simple replies. */
#pragma once

#include "keeper/block_map.h"

/* The longest read or write. The handshake tells the client. */
#define NBD_PAYLOAD_MAX_BYTES (1024 * 1024UL)

/* Serves one connected, non-blocking socket, under any export name, and does not close it. True once the peer
 * has left. Fails with PROTOCOL if the peer breaks the protocol, or when the Ctx ends. A request that the map
 * fails is answered with an error, and the connection goes on.
 *
 * A flush does nothing: the map ends with this process, whatever the host's disk holds. */
bool nbd_serve(const Ctx *ctx, int socket_fd, BlockMap *map, bool read_only, GError **error);
