/* HTTP/1 messages on a stream, for both the server and the client. */
#pragma once

#include "http/http1_head.h"
#include "http/stream.h"

/* Reads until the head is complete. Fails with PROTOCOL, or CLOSED if the stream ends first. */
bool http1_read_head(Stream *stream, const Ctx *ctx, Http1Head *head, GError **error);
/* At least one byte of payload, 0 at the body's end, or -1. Fails as above. */
ssize_t http1_read_body(Stream *stream, const Ctx *ctx, Http1Body *body, void *buffer, size_t capacity,
                        GError **error);

/* The same, and at the end fills in `trailers`. The body must have been lent its `trailer_lines`. */
ssize_t http1_read_body_and_trailers(Stream *stream, const Ctx *ctx, Http1Body *body, HttpHeaders *trailers,
                                     void *buffer, size_t capacity, GError **error);

/* A head is always written afresh from its parts. Each of these appends some of its lines, and fails with
 * INVALID for a part that would change the message's structure. */
bool http1_format_request_line(GString *out, const char *method, const char *target, GError **error);
/* With the Date, unless `headers` has one. */
void http1_format_status_line(GString *out, int status, const HttpHeaders *headers);
/* Leaves out Content-Length and Transfer-Encoding. */
bool http1_format_headers(GString *out, const HttpHeaders *headers, GError **error);
void http1_format_framing(GString *out, Http1Framing framing, int64_t body_size);

typedef struct {
    Http1Framing framing;
    int64_t left; /* of a sized body */
    bool ended, failed;
} Http1Writer;

/* In one write: `head` unless it is NULL, with the empty line added; then a piece of the body; then, if it is
 * the `last`, the body's end. Fails with INTERNAL if the pieces do not add up to the declared size. */
bool http1_write(Stream *stream, const Ctx *ctx, Http1Writer *writer, const GString *head,
                 const HttpPiece *piece, GError **error);
