#include "http/sse.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool sse_begin(HttpExchange *exchange, const Ctx *ctx, GError **error)
{
    HttpHeaders *headers = http_exchange_response_headers(exchange);
    if (!http_headers_get(headers, "Cache-Control"))
        http_headers_add(headers, "Cache-Control", "no-store");
    /* nginx would otherwise hold events back until its buffer is full. */
    http_headers_add(headers, "X-Accel-Buffering", "no");
    return http_exchange_begin(exchange, ctx, 200, SSE_CONTENT_TYPE, HTTP_SIZE_UNKNOWN, error);
}

bool sse_format(GString *out, const SseEvent *event, GError **error)
{
    if ((event->name && strpbrk(event->name, "\r\n")) || (event->id && strpbrk(event->id, "\r\n")))
        return fail(error, BERTH_ERROR_INTERNAL, "an event's name or id holds a line break");
    if (event->name)
        g_string_append_printf(out, "event: %s\n", event->name);
    if (event->id)
        g_string_append_printf(out, "id: %s\n", event->id);

    for (const char *line = event->data;;) {
        const char *end = line + strcspn(line, "\r\n");
        g_string_append(out, "data: ");
        g_string_append_len(out, line, end - line);
        g_string_append_c(out, '\n');
        if (!*end)
            break;
        line = end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
    }
    g_string_append_c(out, '\n');
    return true;
}

bool sse_send(HttpExchange *exchange, const Ctx *ctx, const SseEvent *event, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    return sse_format(text, event, error) && http_exchange_write(exchange, ctx, text->str, text->len, error);
}

bool sse_send_keepalive(HttpExchange *exchange, const Ctx *ctx, GError **error)
{
    static const char comment[] = ": keepalive\n\n";
    return http_exchange_write(exchange, ctx, comment, sizeof comment - 1, error);
}

typedef struct {
    SseEvent view;
    char *name, *id;
    GString *data; /* NULL until the first data line */
} Event;

struct SseParser {
    size_t max_event_bytes;
    bool past_first_line, after_cr;
    GString *line;
    size_t event_bytes; /* of the lines that went into `building` */
    Event *building, *lent;
    GQueue finished;
};

static void event_free(void *data)
{
    Event *event = data;
    g_free(event->name);
    g_free(event->id);
    if (event->data)
        g_string_free(event->data, TRUE);
    g_free(event);
}

SseParser *sse_parser_new(size_t max_event_bytes)
{
    SseParser *parser = g_new0(SseParser, 1);
    parser->max_event_bytes = max_event_bytes;
    parser->line = g_string_new(NULL);
    parser->building = g_new0(Event, 1);
    return parser;
}

void sse_parser_free(SseParser *parser)
{
    g_string_free(parser->line, TRUE);
    event_free(parser->building);
    g_clear_pointer(&parser->lent, event_free);
    g_queue_clear_full(&parser->finished, event_free);
    g_free(parser);
}

static void end_event(SseParser *parser)
{
    Event *event = parser->building;
    parser->building = g_new0(Event, 1);
    parser->event_bytes = 0;
    if (!event->data) {
        event_free(event);
        return;
    }
    event->view =
        (SseEvent){ event->name && *event->name ? event->name : "message", event->id, event->data->str };
    g_queue_push_tail(&parser->finished, event);
}

static void take_field(Event *event, const char *name, const char *value)
{
    if (strcmp(name, "event") == 0) {
        g_free(event->name);
        event->name = g_strdup(value);
    } else if (strcmp(name, "id") == 0) {
        g_free(event->id);
        event->id = g_strdup(value);
    } else if (strcmp(name, "data") == 0) {
        event->data = event->data ? g_string_append_c(event->data, '\n') : g_string_new(NULL);
        g_string_append(event->data, value);
    }
}

static void end_line(SseParser *parser)
{
    char *line = parser->line->str;
    if (!parser->past_first_line && g_str_has_prefix(line, BYTE_ORDER_MARK))
        line += strlen(BYTE_ORDER_MARK);
    parser->past_first_line = true;

    if (!*line) {
        end_event(parser);
    } else if (*line != ':') {
        parser->event_bytes += parser->line->len;
        char *value = strchrnul(line, ':');
        if (*value)
            *value++ = '\0';
        take_field(parser->building, line, value + (*value == ' '));
    }
    g_string_truncate(parser->line, 0);
}

bool sse_parser_feed(SseParser *parser, const void *data, size_t size, GError **error)
{
    for (const char *at = data; size > 0;) {
        size_t run = 0;
        while (run < size && at[run] && at[run] != '\r' && at[run] != '\n')
            run++;
        if (parser->event_bytes + parser->line->len + run > parser->max_event_bytes)
            return fail(error, BERTH_ERROR_TOO_LARGE, "an event is larger than the limit of %zu bytes",
                        parser->max_event_bytes);
        g_string_append_len(parser->line, at, (gssize)run);
        bool completes_crlf = parser->after_cr && *at == '\n';
        parser->after_cr = run < size && at[run] == '\r';
        if (run == size)
            break;
        if (!at[run])
            return fail(error, BERTH_ERROR_PROTOCOL, "the event stream holds a NUL");
        if (!completes_crlf)
            end_line(parser);
        at += run + 1;
        size -= run + 1;
    }
    return true;
}

const SseEvent *sse_parser_next(SseParser *parser)
{
    g_clear_pointer(&parser->lent, event_free);
    parser->lent = g_queue_pop_head(&parser->finished);
    return parser->lent ? &parser->lent->view : NULL;
}
