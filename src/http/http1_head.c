#include "http/http1_head.h"

#include "http/http1_tokens.h"

#include <string.h>

#define VERSION_BYTES (sizeof "HTTP/1.1" - 1)
#define TLS_HANDSHAKE_BYTE 0x16

#define refuse(head, status, error, ...)                                                                     \
    ((head)->refusal_status = (status), fail(error, BERTH_ERROR_PROTOCOL, __VA_ARGS__))

static bool refuse_first_line(Http1Head *head, GError **error)
{
    return refuse(head, 400, error, "the first line is not of the form \"%s\"",
                  head->is_request ? "GET /percent-encoded/path HTTP/1.1" : "HTTP/1.1 200 OK");
}

static bool refuse_field(Http1Head *head, GError **error)
{
    return refuse(head, 400, error, "a header is not of the form \"Name: value\"");
}

static bool refuse_framing(Http1Head *head, GError **error)
{
    return refuse(head, 400, error,
                  "the body's size is unclear; send either one Content-Length, in digits, or one "
                  "\"Transfer-Encoding: chunked\"");
}

static bool take_version(Http1Head *head, const char *version, GError **error)
{
    if (!g_str_has_prefix(version, "HTTP/") || !g_ascii_isdigit(version[5]) || version[6] != '.' ||
        !g_ascii_isdigit(version[7]))
        return refuse_first_line(head, error);
    if (version[5] != '1' || version[7] > '1')
        return refuse(head, 505, error, "%.8s is not supported; use HTTP/1.1", version);
    head->is_1_0 = version[7] == '0';
    return true;
}

/* Run as soon as the line is there, so that what is not HTTP gets its answer without a wait. */
static bool check_first_line(Http1Head *head, GError **error)
{
    const char *line = head->text->str, *end = line + head->text->len - 2;
    if (!head->is_request) {
        const char *status = line + VERSION_BYTES + 1;
        bool sound =
            strcspn(line, " ") == VERSION_BYTES && strspn(status, "0123456789") == 3 && status[0] != '0';
        return sound ? take_version(head, line, error) : refuse_first_line(head, error);
    }
    const char *first = strchr(line, ' '), *second = first ? strchr(first + 1, ' ') : NULL;
    if (!second || second + 1 + VERSION_BYTES != end || !http_is_token(line, (size_t)(first - line)))
        return refuse_first_line(head, error);
    return take_version(head, second + 1, error);
}

/* Adds to the text, which must stay lines of printable bytes that end in CRLF. */
static bool append(Http1Head *head, const char *data, size_t size, GError **error)
{
    GString *text = head->text;
    if (text->len + size > HTTP_HEAD_MAX_BYTES)
        return refuse(head, head->line_count ? 431 : 414, error, "the %s longer than the limit of %lu bytes",
                      head->line_count ? "headers are" : "first line is", HTTP_HEAD_MAX_BYTES);
    if (text->len == 0 && data[0] == TLS_HANDSHAKE_BYTE)
        return refuse(head, 400, error, "this port speaks plain HTTP; use http:// in place of https://");

    for (size_t i = 0; i < size; i++) {
        int previous = text->len ? text->str[text->len - 1] : 0;
        char c = data[i];
        if ((previous == '\r') != (c == '\n'))
            return refuse(head, 400, error, "lines must end with CR LF, and hold neither alone");
        if (previous == '\n' && (c == ' ' || c == '\t'))
            return refuse(head, 400, error, "a header must not be folded over several lines");
        if (c != '\r' && c != '\n' && !http_is_field_value(&c, 1))
            return refuse(head, 400, error, "the head holds the control byte 0x%02x", c);
        g_string_append_c(text, c);
    }
    return true;
}

/* Ends the span in place. */
static char *span_text(Http1Span span)
{
    if (!span.data)
        return NULL;
    span.data[span.size] = '\0';
    return span.data;
}

static bool take_fields(Http1Head *head, const Http1Tokens *tokens, GError **error)
{
    if (tokens->field_count != head->line_count - 1)
        return refuse_field(head, error);
    for (size_t i = 0; i < tokens->field_count; i++) {
        Http1Span name = tokens->fields[i].name;
        if (!http_is_token(name.data, name.size) || name.data[name.size] != ':')
            return refuse_field(head, error);
        char *value = span_text(tokens->fields[i].value);
        http_headers_add(&head->headers, span_text(name), value ? g_strstrip(value) : "");
    }
    return true;
}

static bool take_framing(Http1Head *head, GError **error)
{
    const HttpHeaders *headers = &head->headers;
    if (http_headers_count(headers, "Content-Length") + http_headers_count(headers, "Transfer-Encoding") > 1)
        return refuse_framing(head, error);

    const char *length = http_headers_get(headers, "Content-Length");
    const char *coding = http_headers_get(headers, "Transfer-Encoding");
    guint64 size = 0;
    if ((coding && head->is_1_0) ||
        (length && !g_ascii_string_to_unsigned(length, 10, 0, INT64_MAX, &size, NULL)))
        return refuse_framing(head, error);
    if (coding && g_ascii_strcasecmp(coding, "chunked") != 0)
        return refuse(head, 501, error, "the only Transfer-Encoding supported is \"chunked\"");

    head->framing = coding ? HTTP1_CHUNKED : length || head->is_request ? HTTP1_SIZED : HTTP1_UNTIL_CLOSE;
    head->body_size = head->framing == HTTP1_SIZED ? (int64_t)size : HTTP_SIZE_UNKNOWN;
    return true;
}

static bool check_host(Http1Head *head, GError **error)
{
    size_t count = http_headers_count(&head->headers, "Host");
    if (count > 1 || (count == 0 && !head->is_1_0))
        return refuse(head, 400, error, "a request needs exactly one Host header");
    for (const char *c = http_headers_get(&head->headers, "Host"); c && *c; c++)
        if (!g_ascii_isalnum(*c) && !strchr("-._:[]%", *c))
            return refuse(head, 400, error, "the Host header is not of the form HOST or HOST:PORT");
    return true;
}

/* A whole URL may stand for its path, as long as it names the same host as the Host header. */
static bool take_target(Http1Head *head, const char *target, GError **error)
{
    const char *slash = "";
    if (target && (g_str_has_prefix(target, "http://") || g_str_has_prefix(target, "https://"))) {
        const char *authority = strchr(target, '/') + 2, *host = http_headers_get(&head->headers, "Host");
        size_t size = strcspn(authority, "/?");
        if (!host || strlen(host) != size || g_ascii_strncasecmp(host, authority, size) != 0)
            return refuse(head, 400, error, "the URL and the Host header name different hosts");
        target = authority + size;
        slash = *target == '/' ? "" : "/";
    }
    head->target = g_strconcat(slash, target, NULL);
    return http_is_target(head->target) || refuse_first_line(head, error);
}

static bool take_expectation(Http1Head *head, GError **error)
{
    const char *expect = http_headers_get(&head->headers, "Expect");
    if (expect && g_ascii_strcasecmp(expect, "100-continue") != 0)
        return refuse(head, 417, error, "the only Expect supported is \"100-continue\"");
    head->expects_continue = expect && !head->is_1_0 && head->body_size != 0;
    return true;
}

static bool parse(Http1Head *head, GError **error)
{
    Http1Tokens tokens;
    switch (http1_split(head->is_request, head->text->str, head->text->len - 2, &tokens)) {
    case HTTP1_SPLIT_UNKNOWN_METHOD:
        return refuse(head, 501, error, "the method is unknown");
    case HTTP1_SPLIT_BAD_FIRST_LINE:
        return refuse_first_line(head, error);
    case HTTP1_SPLIT_BAD_FIELD:
        return refuse_field(head, error);
    case HTTP1_SPLIT_BAD_FRAMING:
        return refuse_framing(head, error);
    case HTTP1_SPLIT_OK:
        break;
    }
    head->method = tokens.method;
    head->status = tokens.status;
    if (!take_fields(head, &tokens, error) || !take_framing(head, error))
        return false;
    return !head->is_request ||
           (check_host(head, error) && take_target(head, span_text(tokens.target), error) &&
            take_expectation(head, error));
}

static bool end_line(Http1Head *head, GError **error)
{
    GString *text = head->text;
    /* Some clients send an empty line after a body. */
    if (text->len == 2 && head->is_request) {
        g_string_truncate(text, 0);
        return true;
    }
    if (head->line_count > 0 && text->str[text->len - 3] == '\n') {
        head->complete = parse(head, error);
        g_string_free(g_steal_pointer(&head->text), TRUE);
        return head->complete;
    }
    if (head->line_count++ == 0)
        return check_first_line(head, error);
    return head->line_count <= 1 + HTTP_HEADERS_MAX ||
           refuse(head, 431, error, "there are more than %d headers", HTTP_HEADERS_MAX);
}

ssize_t http1_head_feed(Http1Head *head, const char *data, size_t size, GError **error)
{
    g_assert(!head->complete);
    if (!head->text)
        head->text = g_string_sized_new(500);

    size_t used = 0;
    while (used < size && !head->complete) {
        const char *start = data + used, *line_feed = memchr(start, '\n', size - used);
        size_t part = line_feed ? (size_t)(line_feed + 1 - start) : size - used;
        if (!append(head, start, part, error) || (line_feed && !end_line(head, error)))
            return -1;
        used += part;
    }
    return (ssize_t)used;
}

bool http1_head_keeps_alive(const Http1Head *head)
{
    return !head->is_1_0 && !http_headers_lists(&head->headers, "Connection", "close");
}

void http1_head_clear(Http1Head *head)
{
    if (head->text)
        g_string_free(head->text, TRUE);
    g_free(head->target);
    http_headers_clear(&head->headers);
    *head = (Http1Head){ .is_request = head->is_request };
}
