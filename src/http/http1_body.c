#include "http/http1_body.h"

#include <string.h>

Http1Body http1_body_start(Http1Framing framing, int64_t size)
{
    if (framing == HTTP1_CHUNKED)
        return (Http1Body){ .framing = framing, .state = HTTP1_BODY_SIZE_START };
    uint64_t left = framing == HTTP1_SIZED ? (uint64_t)size : UINT64_MAX;
    return (
        Http1Body){ .framing = framing, .state = left ? HTTP1_BODY_PAYLOAD : HTTP1_BODY_DONE, .left = left };
}

static bool move_to(Http1Body *body, Http1BodyState state)
{
    body->state = state;
    return true;
}

/* Accepts the CR of a line's end, after which comes `next`. */
static bool ends_line(Http1Body *body, char c, Http1BodyState next)
{
    body->after_line = next;
    return c == '\r' && move_to(body, HTTP1_BODY_LINE_FEED);
}

static bool adds_digit(Http1Body *body, char c)
{
    if (!g_ascii_isxdigit(c) || body->left > INT64_MAX / 16)
        return false;
    body->left = body->left * 16 + (uint64_t)g_ascii_xdigit_value(c);
    return move_to(body, HTTP1_BODY_SIZE);
}

static bool accepts(Http1Body *body, char c)
{
    Http1BodyState after_size = body->left ? HTTP1_BODY_PAYLOAD : HTTP1_BODY_TRAILER_START;
    switch (body->state) {
    case HTTP1_BODY_PAYLOAD_END:
        return ends_line(body, c, HTTP1_BODY_SIZE_START);
    case HTTP1_BODY_SIZE_START:
        return adds_digit(body, c);
    case HTTP1_BODY_SIZE:
        return adds_digit(body, c) || (c == ';' && move_to(body, HTTP1_BODY_EXTENSION)) ||
               ends_line(body, c, after_size);
    case HTTP1_BODY_EXTENSION:
        return http_is_field_value(&c, 1) || ends_line(body, c, after_size);
    case HTTP1_BODY_TRAILER_START:
        return (http_is_token(&c, 1) && move_to(body, HTTP1_BODY_TRAILER)) ||
               ends_line(body, c, HTTP1_BODY_DONE);
    case HTTP1_BODY_TRAILER:
        return http_is_field_value(&c, 1) || ends_line(body, c, HTTP1_BODY_TRAILER_START);
    case HTTP1_BODY_LINE_FEED:
        return c == '\n' && move_to(body, body->after_line);
    default:
        g_assert_not_reached();
    }
}

ssize_t http1_body_take_framing(Http1Body *body, const char *data, size_t size, GError **error)
{
    size_t used = 0;
    while (used < size && body->state != HTTP1_BODY_PAYLOAD && body->state != HTTP1_BODY_DONE) {
        if (++body->framing_bytes > HTTP1_FRAMING_MAX_BYTES) {
            fail(error, BERTH_ERROR_PROTOCOL,
                 "a chunk's extensions, or the trailers, are longer than %d bytes", HTTP1_FRAMING_MAX_BYTES);
            return -1;
        }
        if (!accepts(body, data[used++])) {
            fail(error, BERTH_ERROR_PROTOCOL,
                 "the chunked body is malformed; a chunk is its size in hex, CR LF, that many bytes, and CR "
                 "LF");
            return -1;
        }
        bool ends_trailer =
            body->state == HTTP1_BODY_TRAILER_START && body->trailer_lines && body->trailer_lines->len > 0;
        if (body->trailer_lines && (body->state == HTTP1_BODY_TRAILER || ends_trailer))
            g_string_append_c(body->trailer_lines, data[used - 1]);
    }
    return (ssize_t)used;
}

void http1_body_take_payload(Http1Body *body, size_t size)
{
    g_assert(body->state == HTTP1_BODY_PAYLOAD && size <= body->left);
    body->left -= size;
    body->framing_bytes = 0;
    if (body->left == 0)
        body->state = body->framing == HTTP1_CHUNKED ? HTTP1_BODY_PAYLOAD_END : HTTP1_BODY_DONE;
}

bool http1_body_parse_trailers(const Http1Body *body, HttpHeaders *trailers, GError **error)
{
    g_autofree char *lines = g_strdup(body->trailer_lines->str);
    char *rest = NULL;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *colon = strchr(line, ':');
        if (!colon || !http_is_token(line, (size_t)(colon - line)))
            return fail(error, BERTH_ERROR_PROTOCOL, "a trailer is not of the form \"Name: value\"");
        *colon = '\0';
        http_headers_add(trailers, line, g_strstrip(colon + 1));
    }
    return true;
}
