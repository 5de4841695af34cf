#include "http/tunnel.h"

#include "base/duplex.h"

#include <sys/socket.h>

#define READ_BYTES (64 * KIB)
#define PING_INTERVAL_MS (30 * MS_PER_SECOND)
#define FAREWELL_TIMEOUT_MS (2 * MS_PER_SECOND)

typedef struct {
    WebSocket *socket;
    Stream *stream;
} Tunnel;

static bool unwrap(void *data, const Ctx *ctx, GError **error)
{
    const Tunnel *tunnel = data;
    for (const WebSocketMessage *message; (message = websocket_receive(tunnel->socket, ctx, error));) {
        if (message->type == WEBSOCKET_CLOSE)
            return fail(error, BERTH_ERROR_CLOSED, "%s", message->size ? message->data : "the tunnel closed");
        if (message->type != WEBSOCKET_BINARY)
            return fail(error, BERTH_ERROR_PROTOCOL, "a tunnel takes only binary messages");
        if (message->size == 0) {
            shutdown(stream_fd(tunnel->stream), SHUT_WR);
            return true;
        }
        if (!stream_write(tunnel->stream, ctx, &(struct iovec){ (void *)message->data, message->size }, 1,
                          error))
            break;
    }
    return false;
}

static bool wrap(void *data, const Ctx *ctx, GError **error)
{
    const Tunnel *tunnel = data;
    g_autofree char *buffer = g_malloc(READ_BYTES);
    for (ssize_t got = -1; got != 0;) {
        Ctx quiet = ctx_with_timeout(ctx, PING_INTERVAL_MS);
        g_autoptr(GError) failure = NULL;
        got = stream_read(tunnel->stream, &quiet, buffer, READ_BYTES, &failure);
        if (got < 0 && (ctx_check(&quiet, NULL) || !ctx_check(ctx, NULL)))
            return fail_with(error, failure);
        if (!(got < 0 ? websocket_ping(tunnel->socket, ctx, error)
                      : websocket_send(tunnel->socket, ctx, WEBSOCKET_BINARY, buffer, (size_t)got, error)))
            return false;
    }
    return true;
}

bool tunnel_run(WebSocket *socket, Stream *stream, const Ctx *ctx, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (duplex_run(ctx, wrap, unwrap, &(Tunnel){ socket, stream }, DUPLEX_UNTIL_BOTH, &failure)) {
        /* The peer's close says that it has delivered all of ours. To hang up sooner would cancel that. */
        if (websocket_close(socket, ctx, WEBSOCKET_CLOSE_NORMAL, "", NULL))
            websocket_receive(socket, ctx, NULL);
        return true;
    }
    stream_abort(stream);
    Ctx brief = ctx_with_timeout(ctx_background(), FAREWELL_TIMEOUT_MS);
    websocket_close(socket, &brief, WEBSOCKET_CLOSE_GOING_AWAY, failure->message, NULL);
    return fail_with(error, failure);
}
