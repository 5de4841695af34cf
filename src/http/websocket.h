/* WebSocket connections (RFC 6455), with no extensions.
 *
 * One thread receives while any number send. A WebSocket borrows its exchange or client, and must be freed
 * first, once no thread uses it. */
#pragma once

#include "http/client.h"
#include "http/exchange.h"
#include "http/websocket_frame.h"

typedef struct WebSocket WebSocket;

/* The Sec-WebSocket-Accept that answers this Sec-WebSocket-Key. */
char *websocket_handshake_proof(const char *key);
/* Answers the handshake. Fails with INVALID, having sent nothing, if the request is not one. */
WebSocket *websocket_accept(HttpExchange *exchange, const Ctx *ctx, size_t max_message_bytes, GError **error);
/* Makes the handshake. If the server answers with another status, this fails with PROTOCOL and sets
 * *refusal, whose body the client can then read; otherwise *refusal is NULL. `headers` may be NULL. */
WebSocket *websocket_connect(HttpClient *client, const Ctx *ctx, const char *target,
                             const HttpHeaders *headers, size_t max_message_bytes,
                             const HttpResponse **refusal, GError **error);
void websocket_free(WebSocket *socket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebSocket, websocket_free)

/* The next whole message, which lives until the next call. Pings are answered on the way. The peer's CLOSE
 * is answered too, and is the last message. Fails with CLOSED after it or if the connection breaks, and with
 * PROTOCOL or TOO_LARGE, having told the peer why. After the Ctx has ended a wait, it may be called again. */
const WebSocketMessage *websocket_receive(WebSocket *socket, const Ctx *ctx, GError **error);

/* TEXT, which must be UTF-8, or BINARY. Once a send has failed or a close was sent, all fail with CLOSED. */
bool websocket_send(WebSocket *socket, const Ctx *ctx, WebSocketType type, const void *data, size_t size,
                    GError **error);
/* Keeps proxies from closing a quiet connection. */
bool websocket_ping(WebSocket *socket, const Ctx *ctx, GError **error);
/* Sends a close, without waiting for the peer's. `reason` is cut to the 123 bytes that fit. */
bool websocket_close(WebSocket *socket, const Ctx *ctx, int code, const char *reason, GError **error);
