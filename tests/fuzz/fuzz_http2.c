/* Each side of HTTP/2 is given the input as all that its peer sends. Whatever reaches a handler can be
 * written as HTTP/1, and the budget comes back whole. */
#include "base/cleanup.h"
#include "fuzz.h"
#include "http/call.h"
#include "http/http1.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#define INPUT_MAX_BYTES (64 * KIB)
#define BODY_MAX_BYTES MIB

static void echo(HttpExchange *exchange, void *data)
{
    const HttpRequest *request = http_exchange_request(exchange);
    g_autoptr(GString) head = g_string_new(NULL);
    g_assert(http1_format_request_line(head, request->method, request->target, NULL) &&
             http1_format_headers(head, request->headers, NULL) &&
             http_headers_count(request->headers, "Host") == 1 &&
             !http_headers_get(request->headers, "Transfer-Encoding"));
    const Ctx *ctx = http_exchange_ctx(exchange);
    g_autoptr(GBytes) body = http_exchange_read_all(exchange, ctx, BODY_MAX_BYTES, NULL);
    if (!body)
        return;
    HttpPiece piece = { g_bytes_get_data(body, NULL), g_bytes_get_size(body), true,
                        http_exchange_trailers(exchange) };
    g_assert(request->body_size == HTTP_SIZE_UNKNOWN || (size_t)request->body_size == piece.size);
    http_exchange_begin_with(exchange, ctx, 200, HTTP_SIZE_UNKNOWN, &piece, NULL);
}

static void speak(int peer, const char *preface, const uint8_t *data, size_t size)
{
    g_assert(io_write_all(ctx_background(), peer, preface, strlen(preface), NULL) &&
             io_write_all(ctx_background(), peer, data, MIN(size, INPUT_MAX_BYTES), NULL));
    shutdown(peer, SHUT_WR);
}

static void try_server(const uint8_t *data, size_t size, Http2Budget *budget)
{
    static const HttpServerSpec spec = { .client_timeout_ms = MS_PER_MINUTE,
                                         .is_proxy = true,
                                         .handle = echo };
    int fd;
    auto_fd int peer = -1;
    g_assert(io_socket_pair(&fd, &peer, NULL));
    g_autoptr(Stream) stream = stream_new(fd);
    speak(peer, HTTP2_PREFACE, data, size);
    http2_serve(&(HttpConnection){ &spec, ctx_background(), stream }, budget);
}

static void try_client(const uint8_t *data, size_t size, Http2Budget *budget)
{
    const Ctx *ctx = ctx_background();
    int fd;
    auto_fd int peer = -1;
    g_assert(io_socket_pair(&fd, &peer, NULL));
    Http2Client *client = http2_client_new(stream_new(fd), true, budget, NULL);
    HttpCall *call = http2_call_new(client);
    http2_client_unref(client);
    g_auto(HttpHeaders) headers = { 0 };
    http_headers_add(&headers, "Host", "a.test");
    g_assert(call->ops->send(call, ctx, &(HttpRequest){ "GET", "/", &headers }, &(HttpPiece){ .last = true },
                             NULL));

    speak(peer, "", data, size);
    while (call->response.status < 200 && call->ops->receive(call, ctx, NULL))
        continue;
    char buffer[1000];
    while (call->response.status >= 200 && call->ops->read(call, ctx, buffer, sizeof buffer, NULL) > 0)
        continue;
    call->ops->finish(call);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    (void)signal(SIGPIPE, SIG_IGN);
    Http2Budget budget = { 4, 16 * MIB };
    try_server(data, size, &budget);
    try_client(data, size, &budget);
    g_assert(budget.handlers == 4 && budget.window_bytes == 16 * MIB);
    return 0;
}
