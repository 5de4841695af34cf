#include "http/http1.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

bool http1_read_head(Stream *stream, const Ctx *ctx, Http1Head *head, GError **error)
{
    while (!head->complete) {
        const char *data;
        ssize_t got = stream_peek(stream, ctx, &data, error);
        if (got == 0)
            return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
        ssize_t used = got < 0 ? -1 : http1_head_feed(head, data, (size_t)got, error);
        if (used < 0)
            return false;
        stream_consume(stream, (size_t)used);
    }
    return true;
}

static ssize_t fail_cut_short(GError **error)
{
    fail(error, BERTH_ERROR_CLOSED, "the connection was closed before the end of the body");
    return -1;
}

ssize_t http1_read_body(Stream *stream, const Ctx *ctx, Http1Body *body, void *buffer, size_t capacity,
                        GError **error)
{
    while (body->state != HTTP1_BODY_PAYLOAD) {
        if (body->state == HTTP1_BODY_DONE)
            return 0;
        const char *data;
        ssize_t got = stream_peek(stream, ctx, &data, error);
        if (got == 0)
            return fail_cut_short(error);
        ssize_t used = got < 0 ? -1 : http1_body_take_framing(body, data, (size_t)got, error);
        if (used < 0)
            return -1;
        stream_consume(stream, (size_t)used);
    }

    ssize_t got = stream_read(stream, ctx, buffer, MIN(capacity, body->left), error);
    if (got > 0)
        http1_body_take_payload(body, (size_t)got);
    return got == 0 && body->framing != HTTP1_UNTIL_CLOSE ? fail_cut_short(error) : got;
}

ssize_t http1_read_body_and_trailers(Stream *stream, const Ctx *ctx, Http1Body *body, HttpHeaders *trailers,
                                     void *buffer, size_t capacity, GError **error)
{
    ssize_t got = http1_read_body(stream, ctx, body, buffer, capacity, error);
    if (got != 0 || body->framing != HTTP1_CHUNKED)
        return got;
    http_headers_clear(trailers);
    return http1_body_parse_trailers(body, trailers, error) ? 0 : -1;
}

bool http1_format_request_line(GString *out, const char *method, const char *target, GError **error)
{
    if (!http_is_token(method, strlen(method)) || !http_is_target(target))
        return fail(error, BERTH_ERROR_INVALID, "the method or the path holds characters that HTTP forbids");
    g_string_append_printf(out, "%s %s HTTP/1.1\r\n", method, target);
    return true;
}

void http1_format_status_line(GString *out, int status, const HttpHeaders *headers)
{
    g_string_append_printf(out, "HTTP/1.1 %d %s\r\n", status, http_status_text(status));
    if (!http_headers_get(headers, "Date"))
        g_string_append_printf(out, "Date: %s\r\n", http_date_now().text);
}

bool http1_format_headers(GString *out, const HttpHeaders *headers, GError **error)
{
    for (size_t i = 0; headers && i < headers->count; i++) {
        const char *name = headers->fields[i].name, *value = headers->fields[i].value;
        if (!http_is_token(name, strlen(name)))
            return fail(error, BERTH_ERROR_INVALID, "a header's name holds characters that HTTP forbids");
        if (!http_is_field_value(value, strlen(value)))
            return fail(error, BERTH_ERROR_INVALID,
                        "the %s header holds a line break or another control character", name);
        if (g_ascii_strcasecmp(name, "Content-Length") == 0 ||
            g_ascii_strcasecmp(name, "Transfer-Encoding") == 0)
            continue;
        g_string_append(out, name);
        g_string_append(out, ": ");
        g_string_append(out, value);
        g_string_append(out, "\r\n");
    }
    return true;
}

void http1_format_framing(GString *out, Http1Framing framing, int64_t body_size)
{
    if (framing == HTTP1_SIZED)
        g_string_append_printf(out, "Content-Length: %" PRId64 "\r\n", body_size);
    else if (framing == HTTP1_CHUNKED)
        g_string_append(out, "Transfer-Encoding: chunked\r\n");
}

static struct iovec text_part(const char *text)
{
    return (struct iovec){ (void *)text, strlen(text) };
}

static bool count_piece(Http1Writer *writer, size_t size, bool last, GError **error)
{
    if (writer->failed || writer->ended)
        return fail(error, BERTH_ERROR_CLOSED, "the message can no longer be written to");
    if (writer->framing != HTTP1_SIZED)
        return true;
    writer->left -= (int64_t)size;
    writer->failed = writer->left < 0 || (last && writer->left > 0);
    return !writer->failed || fail(error, BERTH_ERROR_INTERNAL, "the body is %s than its declared size",
                                   writer->left < 0 ? "longer" : "shorter");
}

bool http1_write(Stream *stream, const Ctx *ctx, Http1Writer *writer, const GString *head,
                 const HttpPiece *piece, GError **error)
{
    size_t size = piece->size;
    bool last = piece->last, chunked = writer->framing == HTTP1_CHUNKED;
    g_autoptr(GString) ending = last && chunked ? g_string_new("0\r\n") : NULL;
    if ((ending && !http1_format_headers(ending, piece->trailers, error)) ||
        !count_piece(writer, size, last, error))
        return false;

    char size_line[24];
    struct iovec parts[6];
    size_t count = 0;
    if (head) {
        parts[count++] = (struct iovec){ head->str, head->len };
        parts[count++] = text_part("\r\n");
    }
    if (size > 0 && chunked) {
        g_snprintf(size_line, sizeof size_line, "%zx\r\n", size);
        parts[count++] = text_part(size_line);
    }
    if (size > 0)
        parts[count++] = (struct iovec){ (void *)piece->data, size };
    if (size > 0 && chunked)
        parts[count++] = text_part("\r\n");
    if (ending)
        parts[count++] = text_part(g_string_append(ending, "\r\n")->str);

    writer->failed = !stream_write(stream, ctx, parts, count, error);
    writer->ended = last && !writer->failed;
    return !writer->failed;
}
