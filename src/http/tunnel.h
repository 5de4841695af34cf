/* A TCP connection inside a WebSocket. Binary messages carry its bytes, and an empty one ends a direction. */
#pragma once

#include "http/stream.h"
#include "http/websocket.h"

#define TUNNEL_MESSAGE_MAX_BYTES (1024 * 1024UL)

/* Relays until both directions have ended, and closes the WebSocket. After a failure the stream, which must
 * be plain, has been aborted. */
bool tunnel_run(WebSocket *socket, Stream *stream, const Ctx *ctx, GError **error);
