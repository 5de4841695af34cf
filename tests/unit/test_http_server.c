#include "http_site.h"

#include "base/cleanup.h"
#include "http/sse.h"

#include <sys/resource.h>
#include <sys/socket.h>

#define BODY_MAX_BYTES (2 * MIB)
#define SHORT_TIMEOUT_MS 500
#define HEAD(line) line " HTTP/1.1\r\nHost: h\r\n"
#define CLOSE "Connection: close\r\n\r\n"

static void respond_text(HttpExchange *exchange, int status, const char *text)
{
    http_exchange_respond(exchange, http_exchange_ctx(exchange), status, "text/plain", text, strlen(text),
                          NULL);
}

static void respond_error(HttpExchange *exchange, const GError *error)
{
    int status = error_is(error, BERTH_ERROR_TOO_LARGE) ? 413
                 : error_is(error, BERTH_ERROR_TIMEOUT) ? 408
                                                        : 400;
    respond_text(exchange, status, error->message);
}

static void serve_echo(HttpExchange *exchange, const Ctx *ctx)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) body = http_exchange_read_all(exchange, ctx, BODY_MAX_BYTES, &error);
    if (body)
        http_exchange_respond(exchange, ctx, 200, NULL, g_bytes_get_data(body, NULL), g_bytes_get_size(body),
                              NULL);
    else
        respond_error(exchange, error);
}

static void serve_upload(HttpExchange *exchange, const Ctx *ctx)
{
    g_autoptr(GError) error = NULL;
    char buffer[100];
    while (http_exchange_read(exchange, ctx, buffer, sizeof buffer, &error) > 0)
        ;
    if (error)
        respond_error(exchange, error);
    else
        respond_text(exchange, 204, "");
}

/* Sends one event. "/events" then ends, "/abort" does not, and "/wait" reports what ended its Ctx. */
static void serve_events(HttpExchange *exchange, const Ctx *ctx, Latch *ended)
{
    if (!sse_begin(exchange, ctx, NULL) || !sse_send(exchange, ctx, &(SseEvent){ .data = "x" }, NULL))
        return;
    if (g_str_equal(http_exchange_path(exchange), "/events"))
        http_exchange_end(exchange, ctx, NULL);
    g_autoptr(GError) cause = NULL;
    if (g_str_equal(http_exchange_path(exchange), "/wait") && !ctx_sleep(ctx, MS_PER_HOUR, &cause) && ended)
        latch_fire(ended, cause);
}

static void serve_header(HttpExchange *exchange, const Ctx *ctx)
{
    http_headers_add(http_exchange_response_headers(exchange), "A",
                     url_query_get(http_exchange_query(exchange), "a"));
    if (!http_exchange_respond(exchange, ctx, 200, NULL, NULL, 0, NULL))
        respond_text(exchange, 500, "unsendable");
}

static void handle(HttpExchange *exchange, void *data)
{
    const Ctx *ctx = http_exchange_ctx(exchange);
    const char *path = http_exchange_path(exchange);
    if (g_str_equal(path, "/"))
        respond_text(exchange, 200, "hello");
    else if (g_str_equal(path, "/peer"))
        respond_text(exchange, 200, address_format(http_exchange_peer(exchange)).text);
    else if (g_str_equal(path, "/echo"))
        serve_echo(exchange, ctx);
    else if (g_str_equal(path, "/upload"))
        serve_upload(exchange, ctx);
    else if (g_str_equal(path, "/header"))
        serve_header(exchange, ctx);
    else
        serve_events(exchange, ctx, data);
}

static void send_text(Site *site, int fd, const char *text)
{
    g_assert_true(io_write_all(&site->ctx, fd, text, strlen(text), NULL));
}

static int dial_and_send(Site *site, const char *text)
{
    int fd = address_dial(&site->ctx, http_server_address(site->server), NULL);
    g_assert_cmpint(fd, >=, 0);
    send_text(site, fd, text);
    return fd;
}

/* Reads until what has come matches the glob, or with `to_close` until the server closes. */
static void expect_text(Site *site, int fd, const char *glob, bool to_close)
{
    g_autoptr(GString) text = g_string_new(NULL);
    while (to_close || !g_pattern_match_simple(glob, text->str)) {
        char buffer[1000];
        ssize_t got = io_read_some(&site->ctx, fd, buffer, sizeof buffer, NULL);
        g_assert_cmpint(got, >=, 0);
        if (got == 0)
            break;
        g_string_append_len(text, buffer, got);
    }
    if (!g_pattern_match_simple(glob, text->str))
        g_assert_cmpstr(text->str, ==, glob);
}

static char *fetch(Site *site, HttpClient *client, const char *target, int status)
{
    g_autoptr(GError) error = NULL;
    const HttpResponse *response =
        http_client_request(client, &site->ctx, &(HttpRequest){ "GET", target }, NULL, &error);
    g_assert_no_error(error);
    g_assert_cmpint(response->status, ==, status);
    g_autoptr(GBytes) body = http_client_read_all(client, &site->ctx, BODY_MAX_BYTES, &error);
    g_assert_no_error(error);
    return g_strdup(g_bytes_get_data(body, NULL));
}

static void test_wire(void)
{
    static const struct {
        const char *request, *answer;
    } cases[] = {
        { HEAD("GET /") CLOSE,
          "HTTP/1.1 200 OK\r\nDate: * GMT\r\nConnection: close\r\n*Length: 5\r\n*\r\n\r\nhello" },
        { HEAD("HEAD /") CLOSE, "HTTP/1.1 200 *Content-Length: 5\r\n*\r\n\r\n" },
        { HEAD("HEAD /wait") "\r\n" HEAD("GET /") CLOSE, "*event-stream\r\n\r\nHTTP/1.1 200 *hello" },
        { HEAD("GET /events") CLOSE,
          "*Transfer-Encoding: chunked\r\n*\r\n\r\n9\r\ndata: x\n\n\r\n0\r\n\r\n" },
        { HEAD("GET /abort") "\r\n", "*\r\n\r\n9\r\ndata: x\n\n\r\n" },
        { "GET /events HTTP/1.0\r\n\r\n", "*Connection: close\r\n*\r\n\r\ndata: x\n\n" },
        { HEAD("PUT /upload") CLOSE,
          "HTTP/1.1 204 *GMT\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n" },
        { HEAD("POST /echo") "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n" HEAD("GET /")
              CLOSE,
          "*\r\n\r\nabHTTP/1.1 200 *hello" },
        /* A body that the handler ignores is not taken for a request. */
        { HEAD("POST /") "Content-Length: 5\r\n\r\nJUNK\n" HEAD("GET /") CLOSE, "*helloHTTP/1.1 200 *hello" },
        { HEAD("POST /") "Content-Length: 5\r\nExpect: 100-continue\r\n\r\n",
          "HTTP/1.1 200 *Connection: close*hello" },
        { HEAD("POST /echo") "Content-Length: 9999999\r\nExpect: 100-continue\r\n\r\n",
          "HTTP/1.1 413 *bytes" },
        { HEAD("POST /echo") "Transfer-Encoding: chunked\r\n\r\nzz\r\n" HEAD("GET /") "\r\n",
          "HTTP/1.1 400 *and CR LF" },
        { HEAD("GET /%zz") "\r\n", "HTTP/1.1 400 *two hex digits*" },
        { HEAD("GET /?a=%00") "\r\n", "HTTP/1.1 400 *two hex digits*" },
        { HEAD("GET /header?a=b+c") CLOSE, "HTTP/1.1 200 *\r\nA: b c\r\n\r\n" },
        { HEAD("GET /header?a=b%0D%0AC:d") CLOSE, "HTTP/1.1 500 *unsendable" },
        { "GET / HTTP/1.1\r\n\r\n" HEAD("GET /") "\r\n", "HTTP/1.1 400 *one Host header\n" },
    };
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle }, false);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_fd int fd = dial_and_send(site, cases[i].request);
        expect_text(site, fd, cases[i].answer, true);
    }

    auto_fd int fd =
        dial_and_send(site, HEAD("POST /echo") "Content-Length: 2\r\nExpect: 100-continue\r\n" CLOSE);
    expect_text(site, fd, "HTTP/1.1 100 Continue\r\n\r\n", false);
    send_text(site, fd, "ab");
    expect_text(site, fd, "HTTP/1.1 200 *\r\n\r\nab", true);
}

static const HttpResponse *post(Site *site, const uint8_t *body, size_t size, bool chunked)
{
    HttpRequest request = { "POST", "/echo", NULL, chunked ? HTTP_SIZE_UNKNOWN : (int64_t)size };
    if (!chunked)
        return http_client_request(site->client, &site->ctx, &request, body, NULL);
    g_assert_true(http_client_begin(site->client, &site->ctx, &request, NULL));
    g_autoptr(GError) error = NULL;
    if (!http_client_write(site->client, &site->ctx, body, size, &error))
        g_assert_error(error, BERTH_ERROR, BERTH_ERROR_CLOSED);
    return http_client_finish(site->client, &site->ctx, NULL);
}

static void test_bodies(const void *secure)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle }, secure);
    g_autofree uint8_t *body = g_malloc0(32 * BODY_MAX_BYTES);
    for (size_t i = 0; i < BODY_MAX_BYTES; i++)
        body[i] = (uint8_t)(i % 251);

    g_autofree char *first_peer = fetch(site, site->client, "/peer", 200);
    static const size_t sizes[] = { 0, 1, 16 * KIB, 300 * KIB, BODY_MAX_BYTES };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(sizes); i++) {
        g_assert_cmpint(post(site, body, sizes[i / 2], i % 2)->status, ==, 200);
        g_autoptr(GBytes) echo = http_client_read_all(site->client, &site->ctx, BODY_MAX_BYTES, NULL);
        g_assert_cmpmem(g_bytes_get_data(echo, NULL), g_bytes_get_size(echo), body, sizes[i / 2]);
    }
    g_autofree char *last_peer = fetch(site, site->client, "/peer", 200);
    g_assert_cmpstr(first_peer, ==, last_peer);

    for (int chunked = 0; chunked < 2; chunked++) {
        g_assert_cmpint(post(site, body, 32 * BODY_MAX_BYTES, chunked)->status, ==, 413);
        g_assert_cmpint(post(site, body, BODY_MAX_BYTES + 1, chunked)->status, ==, 413);
    }
}

static void test_cut_short(const void *secure)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle }, secure);
    g_assert_nonnull(
        http_client_request(site->client, &site->ctx, &(HttpRequest){ "GET", "/abort" }, NULL, NULL));
    g_autoptr(GError) error = NULL;
    g_assert_null(http_client_read_all(site->client, &site->ctx, BODY_MAX_BYTES, &error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_CLOSED);

    g_autofree char *events = fetch(site, site->client, "/events", 200);
    g_assert_cmpstr(events, ==, "data: x\n\n");
}

static void start_waiting(Site *site, HttpClient *client)
{
    char event[100];
    g_assert_nonnull(http_client_request(client, &site->ctx, &(HttpRequest){ "GET", "/wait" }, NULL, NULL));
    g_assert_cmpint(http_client_read(client, &site->ctx, event, sizeof event, NULL), ==,
                    strlen("data: x\n\n"));
}

static void test_hang_up(const void *secure)
{
    g_autoptr(Latch) ended = latch_new();
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle, .data = ended }, secure);
    start_waiting(site, site->client);
    g_clear_pointer(&site->client, http_client_free);
    g_assert_true(ctx_wait_latch(&site->ctx, ended, NULL));
    g_assert_error(latch_cause(ended), BERTH_ERROR, BERTH_ERROR_CANCELLED);
}

static void test_stop(const void *secure)
{
    g_autoptr(Latch) ended = latch_new();
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle, .data = ended }, secure);
    auto_fd int silent = dial_and_send(site, "");
    g_autoptr(HttpClient) idle = http_client_new(site->url, NULL);
    g_free(fetch(site, idle, "/", 200));
    start_waiting(site, site->client);

    g_clear_pointer(&site->server, http_server_free);
    g_assert_error(latch_cause(ended), BERTH_ERROR, BERTH_ERROR_UNAVAILABLE);
    expect_text(site, silent, "", true);
    g_autoptr(GError) error = NULL;
    g_assert_null(http_client_request(idle, &site->ctx, &(HttpRequest){ "GET", "/" }, NULL, &error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_UNAVAILABLE);
}

static void test_slow_clients(void)
{
    static const struct {
        const char *start;
        bool trickles;
        const char *answer;
    } cases[] = {
        { "", false, "" },
        { HEAD("GET /") "\r\n", false, "*hello" },
        { HEAD("GET /") "A: ", true, "HTTP/1.1 408 *head did not arrive within 0.5s\n" },
        { HEAD("PUT /upload") "Content-Length: 30\r\n\r\n", false, "HTTP/1.1 408 *body stalled for 0.5s" },
        { HEAD("PUT /upload") "Content-Length: 30\r\n\r\n", true, "HTTP/1.1 204 *" },
        { HEAD("PUT /echo") "Content-Length: 30\r\n\r\n", true,
          "HTTP/1.1 408 *body did not arrive within 0.5s" },
    };
    HttpServerSpec spec = { .handle = handle,
                            .client_timeout_ms = SHORT_TIMEOUT_MS,
                            .idle_timeout_ms = SHORT_TIMEOUT_MS };
    g_autoptr(Site) site = site_new(spec, false);
    int fds[G_N_ELEMENTS(cases)];
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        fds[i] = dial_and_send(site, cases[i].start);

    for (int round = 0; round < 30; round++) {
        ctx_sleep(&site->ctx, SHORT_TIMEOUT_MS / 20, NULL);
        for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
            if (cases[i].trickles)
                io_write_all(&site->ctx, fds[i], "x", 1, NULL);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        expect_text(site, fds[i], cases[i].answer, true);
        close(fds[i]);
    }
}

static char *word_refusal(int status, const char *message, HttpHeaders *headers, void *data)
{
    return g_strdup_printf("<%d: %s>", status, message);
}

static void test_connection_cap(const void *secure)
{
    HttpServerSpec spec = { .handle = handle, .max_connections = 2, .word_refusal = word_refusal };
    g_autoptr(Site) site = site_new(spec, secure);
    g_autoptr(HttpClient) idle = http_client_new(site->url, NULL);
    g_autoptr(HttpClient) newcomer = http_client_new(site->url, NULL);
    start_waiting(site, site->client);
    g_free(fetch(site, idle, "/", 200));

    /* The server marks a connection idle just after it has answered. */
    const HttpRequest wait = { "GET", "/wait" };
    while (http_client_request(newcomer, &site->ctx, &wait, NULL, NULL)->status == 503)
        ;
    g_autoptr(HttpClient) late = http_client_new(site->url, NULL);
    g_autofree char *refusal = fetch(site, late, "/", 503);
    g_assert_cmpstr(refusal, ==, "<503: the server is at its limit of 2 connections; try again shortly>");
}

static void test_out_of_descriptors(void)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle }, false);
    auto_fd int idle = dial_and_send(site, HEAD("GET /") "\r\n");
    expect_text(site, idle, "*hello", false);

    /* Leave one descriptor, for our end of the next connection. */
    int last = dup(idle);
    close(last);
    struct rlimit usual;
    g_assert_no_errno(getrlimit(RLIMIT_NOFILE, &usual));
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)last + 1, usual.rlim_max }));
    auto_fd int next = dial_and_send(site, HEAD("GET /") "\r\n");
    expect_text(site, next, "*hello", false);
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &usual));
    expect_text(site, idle, "", true);
}

static void assert_request_fails(Site *site, const char *origin, BerthError code, const char *glob)
{
    g_autofree char *url = g_strdup_printf("%s:%u", origin, http_server_address(site->server)->port);
    g_autoptr(HttpClient) client = http_client_new(url, NULL);
    g_autoptr(GError) error = NULL;
    g_assert_null(http_client_request(client, &site->ctx, &(HttpRequest){ "GET", "/" }, NULL, &error));
    g_assert_error(error, BERTH_ERROR, (int)code);
    if (!g_pattern_match_simple(glob, error->message))
        g_assert_cmpstr(error->message, ==, glob);
}

static void test_tls_mistakes(void)
{
    g_autoptr(Site) secure = site_new((HttpServerSpec){ .handle = handle }, true);
    assert_request_fails(secure, "https://localhost", BERTH_ERROR_PROTOCOL,
                         "*not trusted: hostname mismatch*");
    g_unsetenv("SSL_CERT_FILE");
    assert_request_fails(secure, "https://127.0.0.1", BERTH_ERROR_PROTOCOL, "*not trusted: self-signed*");
    auto_fd int fd = dial_and_send(secure, HEAD("GET /") "\r\n");
    expect_text(secure, fd, "HTTP/1.1 400 *use https://*", true);

    g_autoptr(Site) plain = site_new((HttpServerSpec){ .handle = handle }, false);
    assert_request_fails(plain, "https://127.0.0.1", BERTH_ERROR_PROTOCOL, "*does not speak TLS*");

    g_autofree char *cert = g_build_filename(secure->directory, "cert.pem", NULL);
    g_autoptr(GError) error = NULL;
    g_assert_null(tls_config_new_server(cert, cert, &error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_INVALID);
}

static void test_port_in_use(void)
{
    g_autoptr(Site) site = site_new((HttpServerSpec){ .handle = handle }, false);
    Address bound;
    g_autoptr(GError) error = NULL;
    g_assert_cmpint(address_listen(http_server_address(site->server), &bound, &error), ==, -1);
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_CONFLICT);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/server/wire", test_wire);
    site_test_both_ways("/server/bodies", test_bodies);
    site_test_both_ways("/server/cut-short", test_cut_short);
    site_test_both_ways("/server/hang-up", test_hang_up);
    site_test_both_ways("/server/stop", test_stop);
    site_test_both_ways("/server/connection-cap", test_connection_cap);
    g_test_add_func("/server/slow-clients", test_slow_clients);
    g_test_add_func("/server/out-of-descriptors", test_out_of_descriptors);
    g_test_add_func("/server/tls-mistakes", test_tls_mistakes);
    g_test_add_func("/server/port-in-use", test_port_in_use);
    return g_test_run();
}
