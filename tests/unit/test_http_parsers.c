#include "http/http1.h"
#include "http/router.h"
#include "http/url.h"

#include <string.h>

#define GET "GET / HTTP/1.1\r\nHost: h\r\n"
#define POST "POST / HTTP/1.1\r\nHost: h\r\n"

/* Every message is fed whole and byte by byte. */
static const size_t steps[] = { SIZE_MAX, 1 };

/* 0 if the head is accepted, or else the status that refuses it. */
static int feed_head(Http1Head *head, const char *text, size_t size, size_t step)
{
    for (size_t done = 0; !head->complete;) {
        g_assert_cmpuint(done, <, size);
        g_autoptr(GError) error = NULL;
        ssize_t used = http1_head_feed(head, text + done, MIN(step, size - done), &error);
        if (used < 0) {
            g_assert_error(error, BERTH_ERROR, BERTH_ERROR_PROTOCOL);
            return head->refusal_status;
        }
        done += (size_t)used;
    }
    return 0;
}

static void assert_request_status(const char *text, size_t size, int status)
{
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        g_auto(Http1Head) head = { .is_request = true };
        int got = feed_head(&head, text, size, steps[i]);
        if (got != status)
            g_test_fail_printf("%.200s gave %d, not %d", text, got, status);
    }
}

static void test_refused_requests(void)
{
    static const struct {
        const char *text;
        int status;
    } cases[] = {
        { POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", 400 },
        { POST "Content-Length: 1\r\ncontent-length: 2\r\n\r\n", 400 },
        { POST "Content-Length: 1, 1\r\n\r\n", 400 },
        { POST "Content-Length: +1\r\n\r\n", 400 },
        { POST "Content-Length: -1\r\n\r\n", 400 },
        { POST "Content-Length: 0x1\r\n\r\n", 400 },
        { POST "Content-Length: 1 2\r\n\r\n", 400 },
        { POST "Content-Length:\r\n\r\n", 400 },
        { POST "Content-Length: 9223372036854775808\r\n\r\n", 400 },
        { POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400 },
        { POST "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", 400 },
        { POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", 400 },
        { POST "Transfer-Encoding : chunked\r\n\r\n", 400 },
        { POST "Transfer-Encoding: gzip, chunked\r\n\r\n", 501 },
        { POST "Transfer-Encoding: xchunked\r\n\r\n", 501 },
        { POST "Transfer-Encoding: \vchunked\r\n\r\n", 400 },
        { "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", 400 },
        { POST "Expect: miracles\r\n\r\n", 417 },
        { GET "A: b\nC: d\r\n\r\n", 400 },
        { GET "A: b\rC: d\r\n\r\n", 400 },
        { GET "A: b\r\n c\r\n\r\n", 400 },
        { GET "A: b\x7f\r\n\r\n", 400 },
        { GET "A B: c\r\n\r\n", 400 },
        { GET ": c\r\n\r\n", 400 },
        { GET "no-colon\r\n\r\n", 400 },
        { GET "\n", 400 },
        { GET "Host: h\r\n\r\n", 400 },
        { "GET / HTTP/1.1\r\n\r\n", 400 },
        { "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400 },
        { "GET / HTTP/1.1\r\n Host: h\r\n\r\n", 400 },
        { "GET  / HTTP/1.1\r\n", 400 },
        { "GET /a b HTTP/1.1\r\n", 400 },
        { "GET /\r\n", 400 },
        { "GET / RTSP/1.0\r\n", 400 },
        { "SSH-2.0-OpenSSH\r\n", 400 },
        { "\x16\x03\x01", 400 },
        { "GET /caf\xc3\xa9 HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "GET /a\tb HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "GET /#part HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "GET relative HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "GET http://other/ HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n", 400 },
        { "BREW / HTTP/1.1\r\nHost: h\r\n\r\n", 501 },
        { "PRI * HTTP/2.0\r\n", 505 },
        { "GET / HTTP/1.2\r\n", 505 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_request_status(cases[i].text, strlen(cases[i].text), cases[i].status);

    static const char with_nul[] = GET "A: b\0c\r\n\r\n";
    assert_request_status(with_nul, sizeof with_nul - 1, 400);
}

static void test_accepted_requests(void)
{
    static const struct {
        const char *text, *method, *target, *header_a;
        int64_t body_size;
        bool keeps_alive;
    } cases[] = {
        { GET "\r\n", "GET", "/", NULL, 0, true },
        { "\r\n" GET "a: \t b  c \t\r\n\r\n", "GET", "/", "b  c", 0, true },
        { GET "A:\r\nB: c\r\n\r\n", "GET", "/", "", 0, true },
        { GET "A:  \r\n\r\n", "GET", "/", "", 0, true },
        { GET "A:caf\xe9\r\nConnection: x, Close\r\n\r\n", "GET", "/", "caf\xe9", 0, false },
        { "DELETE /a:b?c=%20&d[]={} HTTP/1.0\r\n\r\n", "DELETE", "/a:b?c=%20&d[]={}", NULL, 0, false },
        { "GET http://H:1?q HTTP/1.1\r\nHost: h:1\r\n\r\n", "GET", "/?q", NULL, 0, true },
        { POST "content-length: 5000000000\r\n\r\n", "POST", "/", NULL, 5000000000, true },
        { POST "Transfer-Encoding: Chunked\r\n\r\n", "POST", "/", NULL, HTTP_SIZE_UNKNOWN, true },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases) * G_N_ELEMENTS(steps); i++) {
        __auto_type want = &cases[i / G_N_ELEMENTS(steps)];
        g_auto(Http1Head) head = { .is_request = true };
        g_assert_cmpint(feed_head(&head, want->text, strlen(want->text), steps[i % G_N_ELEMENTS(steps)]), ==,
                        0);
        g_assert_cmpstr(head.method, ==, want->method);
        g_assert_cmpstr(head.target, ==, want->target);
        g_assert_cmpstr(http_headers_get(&head.headers, "A"), ==, want->header_a);
        g_assert_cmpint(head.body_size, ==, want->body_size);
        g_assert_cmpint(http1_head_keeps_alive(&head), ==, want->keeps_alive);
    }
}

static void test_head_limits(void)
{
    g_autoptr(GString) many = g_string_new(GET);
    for (int i = 1; i < HTTP_HEADERS_MAX; i++)
        g_string_append(many, "A: b\r\n");
    g_string_append(many, "\r\n");
    assert_request_status(many->str, many->len, 0);
    g_string_insert(many, strlen(GET), "A: b\r\n");
    assert_request_status(many->str, many->len, 431);

    g_autofree char *filler = g_strnfill(HTTP_HEAD_MAX_BYTES - strlen(GET "A: \r\n\r\n"), 'x');
    g_autofree char *full = g_strconcat(GET "A: ", filler, "\r\n\r\n", NULL);
    g_autofree char *over = g_strconcat(GET "A: x", filler, "\r\n\r\n", NULL);
    g_autofree char *long_line = g_strconcat("GET /", filler, filler, NULL);
    assert_request_status(full, strlen(full), 0);
    assert_request_status(over, strlen(over), 431);
    assert_request_status(long_line, strlen(long_line), 414);
}

static void test_responses(void)
{
    static const struct {
        const char *text;
        int status; /* 0 is refused */
        Http1Framing framing;
    } cases[] = {
        { "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 200, HTTP1_SIZED },
        { "HTTP/1.1 404 \r\nTransfer-Encoding: chunked\r\n\r\n", 404, HTTP1_CHUNKED },
        { "HTTP/1.0 500\r\n\r\n", 500, HTTP1_UNTIL_CLOSE },
        { "HTTP/1.1 20 OK\r\n\r\n" },
        { "HTTP/1.1 2000 OK\r\n\r\n" },
        { "HTTP/1.1\r\n\r\n" },
        { "\r\n" },
        { "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Http1Head) head = { 0 };
        g_assert_cmpint(feed_head(&head, cases[i].text, strlen(cases[i].text), 1) == 0, ==,
                        cases[i].status != 0);
        if (!head.complete)
            continue;
        g_assert_cmpint(head.status, ==, cases[i].status);
        g_assert_cmpint(head.framing, ==, cases[i].framing);
    }
}

/* The payload, then "|" and what follows the body; or NULL if it is refused. */
static char *decode_chunks(const char *text, size_t step)
{
    g_autoptr(GString) out = g_string_new(NULL);
    Http1Body body = http1_body_start(HTTP1_CHUNKED, 0);
    while (body.state != HTTP1_BODY_DONE) {
        g_assert_true(*text);
        ssize_t used = (ssize_t)MIN(strlen(text), step);
        if (body.state == HTTP1_BODY_PAYLOAD) {
            used = MIN(used, (ssize_t)body.left);
            g_string_append_len(out, text, used);
            http1_body_take_payload(&body, (size_t)used);
        } else {
            used = http1_body_take_framing(&body, text, (size_t)used, NULL);
        }
        if (used < 0)
            return NULL;
        text += used;
    }
    return g_strconcat(out->str, "|", text, NULL);
}

static void test_chunks(void)
{
    g_autofree char *endless = g_strnfill(HTTP1_FRAMING_MAX_BYTES + 1, '0');
    const struct {
        const char *text, *decoded;
    } cases[] = {
        { "0\r\n\r\nnext", "|next" },
        { "2\r\nab\r\n0A\r\n0123\r\n6789\r\n000\r\n\r\n", "ab0123\r\n6789|" },
        { "1;a=\"b c\"\r\nx\r\n0;z\r\nA: b\r\nC: d\r\n\r\nnext", "x|next" },
        { "\r\n" },
        { "1\nx\r\n" },
        { "1;a\nx\r\n" },
        { "1\rx" },
        { "1 \r\n" },
        { "-1\r\n" },
        { "0x1\r\n" },
        { "1\r\nxy\r\n" },
        { "1\r\nx\n" },
        { "0\r\n\n" },
        { "0\r\n A: b\r\n" },
        { "8000000000000000\r\n" },
        { "10000000000000001\r\n" },
        { endless },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(steps); j++) {
            g_autofree char *decoded = decode_chunks(cases[i].text, steps[j]);
            g_assert_cmpstr(decoded, ==, cases[i].decoded);
        }
    }
}

static void test_outgoing_heads(void)
{
    static const struct {
        const char *name, *value, *line;
    } cases[] = {
        { "A", "b\tc", "A: b\tc\r\n" },
        { "content-length", "5", "" },
        { "Transfer-Encoding", "chunked", "" },
        { "A", "b\r\nC: d" },
        { "A", "b\n" },
        { "A: b\r\nC", "d" },
        { "", "d" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(HttpHeaders) headers = { 0 };
        http_headers_add(&headers, cases[i].name, cases[i].value);
        g_autoptr(GString) out = g_string_new(NULL);
        bool written = http1_format_headers(out, &headers, NULL);
        g_assert_cmpstr(written ? out->str : NULL, ==, cases[i].line);
    }
    g_autoptr(GString) line = g_string_new(NULL);
    g_assert_false(http1_format_request_line(line, "GET", "/a HTTP/1.1\r\nA: b", NULL));
    g_assert_false(http1_format_request_line(line, "GET /", "/", NULL));
}

static void test_addresses(void)
{
    static const struct {
        const char *text;
        bool valid, loopback;
    } cases[] = {
        { "127.0.0.1:7700", true, true },
        { "[::1]:0", true, true },
        { "localhost:1", true, true },
        { "0.0.0.0:65535", true },
        { "[::]:80", true },
        { "127.example.com:80", true },
        { "" },
        { "7700" },
        { ":7700" },
        { "host:" },
        { "host:65536" },
        { "host:-1" },
        { "host:8 0" },
        { "::1:80" },
        { "[::1" },
        { "[::1]80" },
        { "[name]:80" },
        { "a b:80" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Address address;
        g_assert_cmpint(address_parse(cases[i].text, ADDRESS_PORT_REQUIRED, &address, NULL), ==,
                        cases[i].valid);
        if (!cases[i].valid)
            continue;
        AddressText text = address_format(&address);
        g_assert_cmpstr(text.text, ==, cases[i].text);
        g_assert_cmpint(address_is_loopback(&address), ==, cases[i].loopback);
    }
}

static void test_base_urls(void)
{
    static const struct {
        const char *text, *address, *path;
    } cases[] = {
        { "http://example.com", "example.com:80", "" },
        { "HTTPS://example.com/", "example.com:443", "" },
        { "https://[::1]:8/a/b//", "[::1]:8", "/a/b" },
        { "example.com:80" },
        { "ftp://example.com" },
        { "http://" },
        { "http://user@example.com" },
        { "http://example.com/?q" },
        { "http://example.com/a b" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(BaseUrl) url = { 0 };
        bool valid = base_url_parse(cases[i].text, &url, NULL);
        AddressText address = address_format(&url.address);
        g_assert_cmpstr(valid ? address.text : NULL, ==, cases[i].address);
        g_assert_cmpstr(url.path, ==, cases[i].path);
    }
}

static void test_queries(void)
{
    static const struct {
        const char *text;
        bool valid;
        const char *a;
    } cases[] = {
        { "", true },
        { "a", true, "" },
        { "&&b=1&a=x+y%20z%2B=&a=2", true, "x y z+=" },
        { "%61=%ff%2525", true, "\xff%25" },
        { "a=%00" },
        { "a=%" },
        { "a=%4&b" },
        { "%zz=1" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(UrlQuery) query = { 0 };
        g_assert_cmpint(url_query_parse(cases[i].text, &query, NULL), ==, cases[i].valid);
        g_assert_cmpstr(url_query_get(&query, "a"), ==, cases[i].a);
    }

    g_autoptr(GString) target = g_string_new("/p");
    url_append_param(target, "a b", "/+&=?#\xc3\xa9\n");
    g_assert_cmpstr(target->str, ==, "/p?a%20b=%2F%2B%26%3D%3F%23%C3%A9%0A");
    for (int i = 0; i < URL_QUERY_PARAMS_MAX; i++)
        url_append_param(target, "a", "b");
    g_auto(UrlQuery) query = { 0 };
    g_assert_false(url_query_parse(target->str + strlen("/p?"), &query, NULL));
}

static void test_router(void)
{
    g_autoptr(HttpRouter) router = http_router_new();
    http_router_add(router, "GET", "/boxes/{id}", "get");
    http_router_add(router, "DELETE", "/boxes/{id}", "delete");
    http_router_add(router, "POST", "/boxes/{id}:exec", "exec");
    http_router_add(router, "GET", "/boxes/{id}/files:stat", "stat");
    http_router_add(router, "POST", "/boxes/{id_of_box}/jobs/{id}:kill", "kill");

    static const struct {
        const char *method, *path;
        HttpRouteResult result;
        const char *target_or_allow, *id;
    } cases[] = {
        { "GET", "/boxes/a", HTTP_ROUTE_FOUND, "get", "a" },
        { "HEAD", "/boxes/a", HTTP_ROUTE_FOUND, "get", "a" },
        { "DELETE", "/boxes/a%2Fb%3Ac+", HTTP_ROUTE_FOUND, "delete", "a/b:c+" },
        { "POST", "/boxes/a:exec", HTTP_ROUTE_FOUND, "exec", "a" },
        { "GET", "/boxes/a/files:stat", HTTP_ROUTE_FOUND, "stat", "a" },
        { "POST", "/boxes/a/jobs/b:kill", HTTP_ROUTE_FOUND, "kill", "b" },
        { "PUT", "/boxes/a", HTTP_ROUTE_WRONG_METHOD, "GET, HEAD, DELETE" },
        { "GET", "/boxes/a:exec", HTTP_ROUTE_WRONG_METHOD, "POST" },
        { "GET", "/boxes/", HTTP_ROUTE_NO_PATH },
        { "GET", "/boxes/a/", HTTP_ROUTE_NO_PATH },
        { "POST", "/boxes/a:exe", HTTP_ROUTE_NO_PATH },
        { "GET", "/boxes/%00", HTTP_ROUTE_NO_PATH },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(HttpMatch) match = { 0 };
        g_assert_cmpint(http_router_match(router, cases[i].method, cases[i].path, &match), ==,
                        cases[i].result);
        g_assert_cmpstr(match.target ? match.target : match.allow, ==, cases[i].target_or_allow);
        g_assert_cmpstr(match.target ? http_match_param(&match, "id") : NULL, ==, cases[i].id);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/http/head/refused", test_refused_requests);
    g_test_add_func("/http/head/accepted", test_accepted_requests);
    g_test_add_func("/http/head/limits", test_head_limits);
    g_test_add_func("/http/head/responses", test_responses);
    g_test_add_func("/http/head/outgoing", test_outgoing_heads);
    g_test_add_func("/http/chunks", test_chunks);
    g_test_add_func("/http/addresses", test_addresses);
    g_test_add_func("/http/base-urls", test_base_urls);
    g_test_add_func("/http/queries", test_queries);
    g_test_add_func("/http/router", test_router);
    return g_test_run();
}
