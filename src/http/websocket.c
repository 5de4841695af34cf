#include "http/websocket.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/io.h"

#include <string.h>

/* From RFC 6455. */
#define HANDSHAKE_GUID "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define HANDSHAKE_KEY_BYTES 16
#define PROTOCOL_VERSION "13"

#define INPUT_BYTES (16 * KIB)
#define FAREWELL_WAIT_MS 1000

struct WebSocket {
    HttpExchange *exchange; /* one of these two */
    HttpClient *client;

    /* The receiving thread's own. */
    WebSocketParser *parser;
    char *input;
    size_t input_start, input_end;
    bool input_ended;

    pthread_mutex_t lock;
    Latch *sending; /* fires when the thread that is sending is done; waiting for it obeys a Ctx */
    GBytes *owed_pong;
    bool output_ended;
};

static WebSocket *websocket_new(HttpExchange *exchange, HttpClient *client, size_t max_message_bytes)
{
    WebSocket *socket = g_new(WebSocket, 1);
    *socket = (WebSocket){
        .exchange = exchange,
        .client = client,
        .parser = websocket_parser_new(exchange != NULL, max_message_bytes),
        .input = g_malloc(INPUT_BYTES),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return socket;
}

void websocket_free(WebSocket *socket)
{
    websocket_parser_free(socket->parser);
    g_free(socket->input);
    g_bytes_unref(socket->owed_pong);
    pthread_mutex_destroy(&socket->lock);
    g_free(socket);
}

char *websocket_handshake_proof(const char *key)
{
    g_autoptr(GChecksum) sha1 = g_checksum_new(G_CHECKSUM_SHA1);
    g_checksum_update(sha1, (const guchar *)key, -1);
    g_checksum_update(sha1, (const guchar *)HANDSHAKE_GUID, -1);
    guint8 digest[20];
    gsize size = sizeof digest;
    g_checksum_get_digest(sha1, digest, &size);
    return g_base64_encode(digest, size);
}

static bool is_handshake_key(const char *key)
{
    gsize size = 0;
    g_free(key ? g_base64_decode(key, &size) : NULL);
    return size == HANDSHAKE_KEY_BYTES;
}

WebSocket *websocket_accept(HttpExchange *exchange, const Ctx *ctx, size_t max_message_bytes, GError **error)
{
    HttpHeaders *headers = http_exchange_response_headers(exchange);
    if (strcmp(http_exchange_request(exchange)->method, "GET") != 0 ||
        !http_exchange_wants_upgrade(exchange, "websocket"))
        return fail_null(error, BERTH_ERROR_INVALID,
                         "this is a WebSocket endpoint; connect with a WebSocket client");
    if (g_strcmp0(http_exchange_header(exchange, "Sec-WebSocket-Version"), PROTOCOL_VERSION) != 0) {
        http_headers_add(headers, "Sec-WebSocket-Version", PROTOCOL_VERSION);
        return fail_null(error, BERTH_ERROR_INVALID, "Sec-WebSocket-Version must be " PROTOCOL_VERSION);
    }
    const char *key = http_exchange_header(exchange, "Sec-WebSocket-Key");
    if (!is_handshake_key(key))
        return fail_null(error, BERTH_ERROR_INVALID, "Sec-WebSocket-Key must be 16 bytes in base64");

    g_autofree char *proof = websocket_handshake_proof(key);
    http_headers_add(headers, "Sec-WebSocket-Accept", proof);
    if (!http_exchange_upgrade(exchange, ctx, "websocket", error))
        return NULL;
    return websocket_new(exchange, NULL, max_message_bytes);
}

WebSocket *websocket_connect(HttpClient *client, const Ctx *ctx, const char *target,
                             const HttpHeaders *headers, size_t max_message_bytes,
                             const HttpResponse **refusal, GError **error)
{
    *refusal = NULL;
    uint8_t nonce[HANDSHAKE_KEY_BYTES];
    crypto_random(nonce, sizeof nonce);
    g_autofree char *key = g_base64_encode(nonce, sizeof nonce);
    g_auto(HttpHeaders) all = { 0 };
    http_headers_add_all(&all, headers);
    http_headers_add(&all, "Connection", "Upgrade");
    http_headers_add(&all, "Upgrade", "websocket");
    http_headers_add(&all, "Sec-WebSocket-Version", PROTOCOL_VERSION);
    http_headers_add(&all, "Sec-WebSocket-Key", key);

    const HttpRequest request = { "GET", target, &all };
    const HttpResponse *response = http_client_request(client, ctx, &request, NULL, error);
    if (!response)
        return NULL;
    if (response->status != 101) {
        *refusal = response;
        return fail_null(error, BERTH_ERROR_PROTOCOL, "the server refused the WebSocket with status %d",
                         response->status);
    }
    g_autofree char *proof = websocket_handshake_proof(key);
    if (!http_headers_lists(response->headers, "Upgrade", "websocket") ||
        g_strcmp0(http_headers_get(response->headers, "Sec-WebSocket-Accept"), proof) != 0 ||
        http_headers_get(response->headers, "Sec-WebSocket-Extensions"))
        return fail_null(error, BERTH_ERROR_PROTOCOL, "the server's WebSocket handshake is wrong");
    return websocket_new(NULL, client, max_message_bytes);
}

static bool write_frame(WebSocket *socket, const Ctx *ctx, WebSocketType type, const void *data, size_t size,
                        GError **error)
{
    uint8_t mask[4];
    if (socket->client)
        crypto_random(mask, sizeof mask);
    g_autoptr(GString) frame = g_string_sized_new(size + 16);
    websocket_frame_format(frame, type, data, size, socket->client ? mask : NULL);
    return socket->client ? http_client_write(socket->client, ctx, frame->str, frame->len, error)
                          : http_exchange_write(socket->exchange, ctx, frame->str, frame->len, error);
}

static bool take_turn(WebSocket *socket, const Ctx *ctx, GError **error)
{
    for (;;) {
        g_autoptr(Latch) other = NULL;
        {
            hold_lock(&socket->lock);
            if (socket->output_ended)
                return fail(error, BERTH_ERROR_CLOSED, "the WebSocket is closed");
            if (!socket->sending) {
                socket->sending = latch_new();
                return true;
            }
            other = latch_ref(socket->sending);
        }
        if (!ctx_wait_latch(ctx, other, error))
            return false;
    }
}

/* First sends the pong that is owed, if any. */
static void end_turn(WebSocket *socket, const Ctx *ctx, bool may_go_on)
{
    for (;;) {
        g_autoptr(GBytes) pong = NULL;
        {
            hold_lock(&socket->lock);
            pong = g_steal_pointer(&socket->owed_pong);
            if (!pong || !may_go_on) {
                socket->output_ended = !may_go_on;
                latch_fire(socket->sending, NULL);
                g_clear_pointer(&socket->sending, latch_unref);
                return;
            }
        }
        may_go_on = write_frame(socket, ctx, WEBSOCKET_PONG, g_bytes_get_data(pong, NULL),
                                g_bytes_get_size(pong), NULL);
    }
}

bool websocket_send(WebSocket *socket, const Ctx *ctx, WebSocketType type, const void *data, size_t size,
                    GError **error)
{
    if (!take_turn(socket, ctx, error))
        return false;
    bool sent = write_frame(socket, ctx, type, data, size, error);
    end_turn(socket, ctx, sent && type != WEBSOCKET_CLOSE);
    return sent;
}

bool websocket_ping(WebSocket *socket, const Ctx *ctx, GError **error)
{
    return websocket_send(socket, ctx, WEBSOCKET_PING, "", 0, error);
}

bool websocket_close(WebSocket *socket, const Ctx *ctx, int code, const char *reason, GError **error)
{
    const char *start = reason ? reason : "", *end;
    g_utf8_validate_len(start, strnlen(start, WEBSOCKET_CONTROL_MAX_BYTES - 2), &end);
    uint8_t payload[WEBSOCKET_CONTROL_MAX_BYTES] = { (uint8_t)(code >> 8), (uint8_t)code };
    memcpy(payload + 2, start, (size_t)(end - start));
    size_t size = code == WEBSOCKET_CLOSE_NO_CODE ? 0 : 2 + (size_t)(end - start);
    return websocket_send(socket, ctx, WEBSOCKET_CLOSE, payload, size, error);
}

/* A thread that is sending is left to do it, so that a peer that reads slowly does not stop our receiving. */
static void answer_ping(WebSocket *socket, const Ctx *ctx, const WebSocketMessage *ping)
{
    {
        hold_lock(&socket->lock);
        g_bytes_unref(socket->owed_pong);
        socket->owed_pong = g_bytes_new(ping->data, ping->size);
        if (socket->sending || socket->output_ended)
            return;
        socket->sending = latch_new();
    }
    end_turn(socket, ctx, true);
}

static void end_input(WebSocket *socket, const Ctx *ctx, int code, const char *reason)
{
    socket->input_ended = true;
    Ctx brief = ctx_with_timeout(ctx, FAREWELL_WAIT_MS);
    websocket_close(socket, &brief, code, reason, NULL);
}

static bool fill_input(WebSocket *socket, const Ctx *ctx, GError **error)
{
    ssize_t got = socket->client
                      ? http_client_read(socket->client, ctx, socket->input, INPUT_BYTES, error)
                      : http_exchange_read(socket->exchange, ctx, socket->input, INPUT_BYTES, error);
    socket->input_start = 0;
    socket->input_end = (size_t)MAX(got, 0);
    if (got == 0)
        return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
    return got > 0;
}

/* Of any type. */
static const WebSocketMessage *next_message(WebSocket *socket, const Ctx *ctx, GError **error)
{
    const WebSocketMessage *message = NULL;
    while (!message) {
        if (socket->input_start == socket->input_end && !fill_input(socket, ctx, error))
            return NULL;
        g_autoptr(GError) fault = NULL;
        ssize_t used = websocket_parser_feed(socket->parser, socket->input + socket->input_start,
                                             socket->input_end - socket->input_start, &message, &fault);
        if (used < 0) {
            end_input(socket, ctx, websocket_parser_close_code(socket->parser), fault->message);
            fail_with(error, fault);
            return NULL;
        }
        socket->input_start += (size_t)used;
    }
    return message;
}

const WebSocketMessage *websocket_receive(WebSocket *socket, const Ctx *ctx, GError **error)
{
    if (socket->input_ended)
        return fail_null(error, BERTH_ERROR_CLOSED, "the WebSocket is closed");
    for (;;) {
        const WebSocketMessage *message = next_message(socket, ctx, error);
        if (!message)
            return NULL;
        if (message->type == WEBSOCKET_PING)
            answer_ping(socket, ctx, message);
        else if (message->type == WEBSOCKET_CLOSE)
            end_input(socket, ctx, message->close_code, NULL);
        if (message->type != WEBSOCKET_PING && message->type != WEBSOCKET_PONG)
            return message;
    }
}
