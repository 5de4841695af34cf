/* Server-sent events. */
#pragma once

#include "http/exchange.h"

#define SSE_CONTENT_TYPE "text/event-stream"

typedef struct {
    const char *name; /* NULL when sending leaves it out; a receiver then sees "message" */
    const char *id;   /* or NULL */
    const char *data; /* any kind of line break in it arrives as "\n" */
} SseEvent;

/* Begins a 200 response. End it with http_exchange_end(). */
bool sse_begin(HttpExchange *exchange, const Ctx *ctx, GError **error);
bool sse_send(HttpExchange *exchange, const Ctx *ctx, const SseEvent *event, GError **error);
/* A comment, which keeps proxies from closing a quiet stream. */
bool sse_send_keepalive(HttpExchange *exchange, const Ctx *ctx, GError **error);
/* Appends the bytes that sse_send() sends. Fails with INTERNAL for a line break in the name or the id. */
bool sse_format(GString *out, const SseEvent *event, GError **error);

/* Takes a stream in pieces of any size, and does no I/O. */
typedef struct SseParser SseParser;

SseParser *sse_parser_new(size_t max_event_bytes);
void sse_parser_free(SseParser *parser);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SseParser, sse_parser_free)

/* Fails with TOO_LARGE, or PROTOCOL for a NUL. Take the finished events before feeding it more. */
bool sse_parser_feed(SseParser *parser, const void *data, size_t size, GError **error);
/* The next finished event, which lives until the next call, or NULL if more must be fed first. */
const SseEvent *sse_parser_next(SseParser *parser);
