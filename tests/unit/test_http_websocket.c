#include "http_site.h"

#include "base/thread.h"
#include "http/websocket.h"

#define MESSAGE_MAX_BYTES (100 * KIB)
#define SENDERS 4
#define MESSAGES_EACH 50

static void echo(HttpExchange *exchange, void *data)
{
    const Ctx *ctx = http_exchange_ctx(exchange);
    g_autoptr(GError) error = NULL;
    g_autoptr(WebSocket) socket = NULL;
    if (g_str_equal(http_exchange_path(exchange), "/"))
        socket = websocket_accept(exchange, ctx, MESSAGE_MAX_BYTES, &error);
    if (!socket) {
        http_exchange_respond(exchange, ctx, error ? 400 : 404, NULL, "no", 2, NULL);
        return;
    }
    for (;;) {
        const WebSocketMessage *message = websocket_receive(socket, ctx, NULL);
        if (!message || !websocket_send(socket, ctx, message->type, message->data, message->size, NULL))
            return;
    }
}

static WebSocket *connect_to(Site *site)
{
    const HttpResponse *refusal;
    g_autoptr(GError) error = NULL;
    WebSocket *socket =
        websocket_connect(site->client, &site->ctx, "/", NULL, MESSAGE_MAX_BYTES, &refusal, &error);
    g_assert_no_error(error);
    return socket;
}

static void expect_close(Site *site, WebSocket *socket, int code)
{
    const WebSocketMessage *message = websocket_receive(socket, &site->ctx, NULL);
    g_assert_nonnull(message);
    g_assert_cmpint(message->type, ==, WEBSOCKET_CLOSE);
    g_assert_cmpint(message->close_code, ==, code);
    g_assert_null(websocket_receive(socket, &site->ctx, NULL));
    g_assert_false(websocket_send(socket, &site->ctx, WEBSOCKET_TEXT, "", 0, NULL));
}

typedef struct {
    const Ctx *ctx;
    WebSocket *socket;
    char letter;
} Sender;

static void send_many(void *data)
{
    const Sender *sender = data;
    g_autofree char *text = g_strnfill(MESSAGE_MAX_BYTES, sender->letter);
    for (size_t i = 0; i < MESSAGES_EACH; i++) {
        g_assert_true(
            websocket_send(sender->socket, sender->ctx, WEBSOCKET_TEXT, text, MESSAGE_MAX_BYTES - i, NULL));
        g_assert_true(websocket_ping(sender->socket, sender->ctx, NULL));
    }
}

/* More is sent than the sockets can buffer, so reads and writes really overlap. */
static void test_many_senders(const void *secure)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = echo }, secure);
    g_autoptr(WebSocket) socket = connect_to(site);
    Sender senders[SENDERS];
    ThreadGroup *group = thread_group_new();
    for (int i = 0; i < SENDERS; i++) {
        senders[i] = (Sender){ &site->ctx, socket, (char)('a' + i) };
        g_assert_true(thread_start(group, "sender", send_many, &senders[i], NULL));
    }

    size_t seen[SENDERS] = { 0 };
    for (int i = 0; i < SENDERS * MESSAGES_EACH; i++) {
        const WebSocketMessage *message = websocket_receive(socket, &site->ctx, NULL);
        g_assert_nonnull(message);
        const char letter[] = { message->data[0], '\0' };
        g_assert_cmpuint(strspn(message->data, letter), ==, message->size);
        g_assert_cmpuint(message->size, ==, MESSAGE_MAX_BYTES - seen[letter[0] - 'a']++);
    }
    thread_group_join(group);

    /* The reason is cut inside a character unless care is taken. */
    g_autoptr(GString) reason = g_string_new(NULL);
    for (int i = 0; i < 100; i++)
        g_string_append(reason, "\xc3\xa9");
    g_assert_true(websocket_close(socket, &site->ctx, 4000, reason->str, NULL));
    expect_close(site, socket, 4000);
}

static void test_faults_are_told(void)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = echo }, false);
    g_autofree char *large = g_strnfill(MESSAGE_MAX_BYTES + 1, 'x');
    const struct {
        const char *text;
        int code;
    } cases[] = { { large, WEBSOCKET_CLOSE_TOO_LARGE }, { "\xff", WEBSOCKET_CLOSE_BAD_DATA } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(WebSocket) socket = connect_to(site);
        Ctx brief = ctx_with_timeout(&site->ctx, 1);
        g_assert_null(websocket_receive(socket, &brief, NULL));
        g_assert_true(
            websocket_send(socket, &site->ctx, WEBSOCKET_TEXT, cases[i].text, strlen(cases[i].text), NULL));
        expect_close(site, socket, cases[i].code);
    }
}

static const HttpResponse *shake_hands(Site *site, const char *upgrade, const char *version, const char *key)
{
    g_auto(HttpHeaders) headers = { 0 };
    http_headers_add(&headers, "Connection", "keep-alive, Upgrade");
    http_headers_add(&headers, "Upgrade", upgrade);
    http_headers_add(&headers, "Sec-WebSocket-Version", version);
    http_headers_add(&headers, "Sec-WebSocket-Key", key);
    return http_client_request(site->client, &site->ctx, &(HttpRequest){ "GET", "/", &headers }, NULL, NULL);
}

static void test_handshake(void)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = echo }, false);
    const HttpResponse *response;
    g_assert_null(websocket_connect(site->client, &site->ctx, "/other", NULL, 1, &response, NULL));
    g_assert_cmpint(response->status, ==, 404);

    /* The key and its answer are the example in RFC 6455. */
    const char *key = "dGhlIHNhbXBsZSBub25jZQ==";
    g_assert_cmpint(shake_hands(site, "h2c", "13", key)->status, ==, 400);
    g_assert_cmpint(shake_hands(site, "websocket", "8", key)->status, ==, 400);
    g_assert_cmpint(shake_hands(site, "websocket", "13", "")->status, ==, 400);
    response = shake_hands(site, "WebSocket", "13", key);
    g_assert_cmpstr(http_headers_get(response->headers, "Sec-WebSocket-Accept"), ==,
                    "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");

    char pong[10];
    g_assert_true(http_client_write(site->client, &site->ctx, "\x89\x81\0\0\0\0p", 7, NULL));
    ssize_t size = http_client_read(site->client, &site->ctx, pong, sizeof pong, NULL);
    g_assert_cmpmem(pong, size, "\x8a\x01p", 3);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    site_test_both_ways("/websocket/many-senders", test_many_senders);
    g_test_add_func("/websocket/faults", test_faults_are_told);
    g_test_add_func("/websocket/handshake", test_handshake);
    return g_test_run();
}
